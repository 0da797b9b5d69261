"""Scoring a saved run."""

import os
from collections.abc import Mapping, Sequence
from contextlib import closing, nullcontext, suppress
from pathlib import Path
from statistics import pstdev
from time import perf_counter
from typing import Any

import msgspec

from briskrl.commands.video import Video
from briskrl.core import secrets
from briskrl.core.distribution import Steerable
from briskrl.core.errors import InputError, warn
from briskrl.core.ranges import Count, Natural
from briskrl.core.results import Run
from briskrl.envs import sources
from briskrl.envs.checks.info_keys import try_sums
from briskrl.envs.probe import EnvProbe
from briskrl.envs.wrappers import WrapperLike, listed
from briskrl.insight.score import Score, shown
from briskrl.insight.statistics import mean_interval
from briskrl.run import display
from briskrl.run.checkpoint.policies import read_policies, steered
from briskrl.run.evaluate import baseline as baselines
from briskrl.run.naming import code_names, eval_command
from briskrl.run.plan.evaluation import RANDOM, plan_evaluation
from briskrl.run.plan.networks import EncoderFactory, can_compile
from briskrl.run.train.workers import one_thread
from briskrl.settings import files, resolve
from briskrl.settings.algorithms import SHARED
from briskrl.settings.layers import Test
from briskrl.settings.resolve import Request
from briskrl.settings.schema import STEP_TIMEOUT
from briskrl.settings.values import convert
from briskrl.storage.folder import RunFolder
from briskrl.system import process_state
from briskrl.system.watchdog import watchdog

_EPISODES, _PAIRED_EPISODES = 10, 100


def overrides(seed: object, max_steps: object, info_sums: object = None) -> dict[str, Any]:
    """The `changes` that the user has asked for, if any."""
    asked = (
        ("seed", "--seed", seed, Natural),
        ("eval_max_steps", "--max-steps", max_steps, Count),
        ("info_sums", "--info-sums", info_sums, SHARED["info_sums"]),
    )
    return {
        key: convert(flag, value, kind) for key, flag, value, kind in asked if value is not None
    }


@secrets.without_causes()
def evaluate(
    folder: RunFolder,
    episodes: object,
    *,
    env: sources.EnvLike | None = None,
    env_args: Mapping[str, Any] | None = None,
    wrappers: Sequence[WrapperLike] | None = None,
    changes: Mapping[str, Any] | None = None,
    encoder: EncoderFactory | None = None,
    checkpoint: str = "best",
    greedy: bool = True,
    goal: Mapping[str, float] | None = None,
    video: Video | None = None,
    opponent: str | os.PathLike[str] | None = None,
    baseline: object = None,
) -> dict[str, Any]:
    """`changes` are checked settings that replace the run's own."""
    usual = _EPISODES if baseline is None else _PAIRED_EPISODES
    count = convert("--episodes", usual if episodes is None else episodes, Count)
    rule = None if baseline is None else baselines.Rule(baseline)
    saved = folder.policy(checkpoint)
    request = resolve.for_evaluation(files.read(folder.config).layer)
    request.values |= changes or {}
    trained_on = str(request.env)
    is_code = sources.names_code(trained_on)
    _require_named(folder, request, names_env=env is not None, names_wrappers=wrappers is not None)
    if wrappers is not None:
        request.wrappers = listed(wrappers)
    # Arguments meant for one registered id would be wrong for another.
    keeps_arguments = is_code or env in (None, trained_on)
    arguments = (request.env_args if keeps_arguments else {}) | dict(env_args or {})
    secrets.remember(arguments)
    files.require_saved(arguments)

    policies = read_policies(*saved, encoder)
    spec = steered(policies.players[0].selector.spec, goal)
    is_steerable = isinstance(spec.distribution, Steerable)
    if crash := folder.how_it_crashed():
        warn(f"when this run was last trained, {crash}")
    seed = request.values.get("seed", 0)
    with (
        process_state.borrowed(seed),
        watchdog(request.values.get("step_timeout", STEP_TIMEOUT)),
        closing(EnvProbe(env or trained_on, arguments, seed, request.wrappers)) as probe,
    ):
        if probe.warning:
            warn(probe.warning)
        plan = plan_evaluation(request, probe, policies, spec, opponent, encoder)
        task, settings = plan.task, plan.settings
        if task.rules.summed.keys:
            try_sums(plan.env, task)
        by_rule = rule and plan.following(rule)
        engine = "compiled" if can_compile(spec) else "torch"
        vitals = None
        with suppress(InputError):  # it can be scored without them
            vitals = folder.read_vitals()
        cap = settings.evaluation.most_steps(vitals.longest_episode if vitals else 0)
        with (
            one_thread(engine),
            video.of(probe, plan.env) if video else nullcontext() as watch,
        ):
            result = plan.evaluator.play(count, cap, greedy, watch=watch)
        compared = {}
        if rule and by_rule:
            compared["baseline"] = baselines.compare(result, by_rule.play(count, cap), rule.name)
    return (
        result.as_json()
        | compared
        | {
            "interval": mean_interval(result.scores),
            "seed": settings.run.seed,
            "max_steps": min(cap, settings.env.max_episode_steps or cap),
            "env": task.name,
            "raw_scores": not task.altered_scores,
            "checkpoint": checkpoint,
            "has_agents": plan.has_agents,
            "opponent": plan.opponent,
            "protocol": task.protocol(),
            "goal": spec.distribution.goal_weights() if is_steerable else None,
        }
    )


def _require_named(folder: RunFolder, run: Request, names_env: bool, names_wrappers: bool) -> None:
    """Refuses a run that was trained on code, unless the user has named that code again."""
    needed = code_names(str(run.env), run.wrappers)
    if (needed["--env"] and not names_env) or (needed["--wrapper"] and not names_wrappers):
        keywords = " and ".join(
            ["env=..."] * len(needed["--env"]) + ["wrappers=[...]"] * bool(needed["--wrapper"])
        )
        raise InputError(
            f"a run folder never makes code run by itself. Name it, by {keywords} or as in: "
            + eval_command(folder.path, needed)
        )


def describe(result: dict[str, Any]) -> str:
    scores = result["scores"]
    lines = [f"Atari protocol: {display.pairs(result['protocol'])}"] if result["protocol"] else []
    for index, score in enumerate(() if "baseline" in result else scores):
        note = " (capped: see --max-steps)" if result["capped"][index] else ""
        note = " (stalled, and cut short)" if result["stalled"][index] else note
        lines.append(
            f"Episode {index + 1}: score {score:g}, {result['lengths'][index]} steps{note}"
        )
    success = "" if (rate := result["success_rate"]) is None else f" Success rate {rate:.0%}."
    lines.append(
        f"Mean {shown(result['mean'])}, deviation {pstdev(scores):.2f}, in {len(scores)} episodes "
        f"of {result['env']}: {result['action_mode']} actions, {result['checkpoint']} checkpoint."
        + success
    )
    lines += msgspec.convert(result, Score).reservations()
    lines += _describe_matches(result)
    if result["interval"]:
        lines.append("The mean's 95% interval is {:.2f} to {:.2f}.".format(*result["interval"]))
    else:
        lines.append("One episode gives the mean no interval.")
    lines.append(
        f"Protocol: {'raw ' * result['raw_scores']}scores of episodes of "
        f"up to {result['max_steps']:,} steps, from seed {result['seed']}."
    )
    if result["goal"]:
        lines.append(f"Goal: {display.pairs(result['goal'])}.")
    if result["final"]:
        lines.append(f"Mean final values: {display.pairs(result['final'])}.")
    if result["info_sums"]:
        lines.append(f"Mean sums over an episode: {display.pairs(result['info_sums'])}.")
    return "\n".join(lines + (baselines.describe(result) if "baseline" in result else []))


def _describe_matches(result: dict[str, Any]) -> list[str]:
    def record(counts: dict[str, int]) -> str:
        games = sum(counts[key] for key in ("wins", "draws", "losses"))
        shares = (f"{counts[k]} {k} ({counts[k] / games:.1%})" for k in ("wins", "draws", "losses"))
        return ", ".join(shares)

    if "seats" not in result:
        return ["A score is the mean of the agents' returns."] * result["has_agents"]
    lines = [f"Against {result['opponent']}: {record(result)}."]
    lines += [f"  As {seat}: {record(counts)}." for seat, counts in result["seats"].items()]
    games = set(zip(result["scores"], result["lengths"], strict=True))
    if result["opponent"] != RANDOM and len(games) <= len(result["seats"]) < len(result["scores"]):
        lines.append("The games from each seat were all alike. For varied ones, add --sample.")
    return [*lines, "A score is the mean return of the policy's own side."]


def run_test(
    test: Test,
    request: Request,
    usual: RunFolder,
    encoder: EncoderFactory | None,
    output: display.Display,
) -> Run:
    """A config file's test mode. `usual` is where its train mode would have written."""
    started = perf_counter()
    named = [RunFolder(Path(parent, test.run)) for parent in ("", "tasks", "runs") if test.run]
    folder = next((f for f in (*named, usual) if f.config.is_file()), None)
    if folder is None:
        places = ", ".join(str(f.path) for f in (*named, usual))
        raise InputError(
            f"mode is test, but there is no run to load (load_path). Looked in: {places}."
        )
    missed = f"There is no run at load_path, {test.run}. " if named and folder is usual else ""
    output.say(f"{missed}Testing the run in {folder.path}")
    changes = {key: request.values.get(key) for key in ("seed", "max_episode_steps")}
    if changes["max_episode_steps"]:
        changes["eval_max_steps"] = changes["max_episode_steps"]
    result = evaluate(
        folder,
        test.episodes,
        env=request.env,
        env_args=request.env_args,
        wrappers=request.wrappers or None,
        changes=changes,
        encoder=encoder,
    )
    output.say(describe(result))
    totals = {"steps": sum(result["lengths"]), "seconds": perf_counter() - started}
    return Run(folder.path, result | totals | {"stopped_by": "episodes"})
