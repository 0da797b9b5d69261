"""`briskrl check`: what an environment looks like to the trainer, and what is wrong with it."""

import warnings
from collections.abc import Sequence
from contextlib import closing
from statistics import fmean, pstdev
from time import perf_counter
from typing import Any

from briskrl.core.errors import InputError
from briskrl.core.protocols import Environment
from briskrl.core.specs import PolicySpec
from briskrl.envs.checks import step_cost
from briskrl.envs.checks.contract import Inspector
from briskrl.envs.checks.interference import DISTURBED, disturb_each_other
from briskrl.envs.checks.random_play import RandomPlay
from briskrl.envs.checks.step_cost import StepCost
from briskrl.envs.probe import EnvProbe
from briskrl.envs.spaces.codecs import Codec
from briskrl.envs.task import Task
from briskrl.run.display import pairs
from briskrl.settings.resolve import Request

_SECONDS, _STEPS, _EPISODES = 3.0, 5000, 100


def check(name: str, arguments: dict[str, Any], wrappers: Sequence[str] = ()) -> bool:
    """Prints the findings. Returns whether the environment keeps its contract."""
    with closing(EnvProbe(name, arguments, wrappers=wrappers)) as probe:
        settings = Request([]).resolve(probe.name, probe.traits)
        task = probe.task(settings.env, settings.atari)
        codec = Codec(task.interface)
        spec = PolicySpec(parts=codec.parts, actions=codec.actions)
        print(f"Environment: {name}")
        if probe.is_atari:
            print(f"Atari protocol: {pairs(task.protocol() or {})}")
        print(f"Observation space: {probe.observation_space}")
        print(f"Action space: {probe.action_space}")
        seen = " and ".join(f"{part.dtype} {part.shape}" for part in codec.parts)
        print(f"The network sees: {seen}", flush=True)

        if task.is_doom:
            print(f"Game variables: {', '.join(task.interface.variables or ['none'])}")
        if probe.warning:
            print(f"Warning: {probe.warning}")
        breaches = [] if probe.is_game else _inspect(probe, task)
        try:
            cost = _play(task.make(probe.env), spec)
            breaches += [] if probe.is_stock else _try_a_second(probe, task, spec, cost)
        except Exception:
            if not breaches:
                raise
            print("Random play can't be scored until the problems below are mended.")
    for breach in breaches:
        print(f"Problem: {breach}")
    print(f"{len(breaches)} problem(s) found." if breaches else "No problems found.")
    return not breaches


def _inspect(probe: EnvProbe, task: Task) -> list[str]:
    inspector, started = Inspector(probe.env, task.interface), perf_counter()
    with warnings.catch_warnings(action="ignore"):
        for step, _ in enumerate(inspector.play(0)):
            if step >= _STEPS or perf_counter() > started + _SECONDS:
                break
        if not probe.warning:  # running statistics would make two plays of one seed differ
            inspector.check_seeding()
    inspector.ask_gymnasium()
    for note in inspector.notes:
        print(f"Note: {note}")
    return list(inspector.breaches.values())


def _try_a_second(probe: EnvProbe, task: Task, spec: PolicySpec, cost: StepCost) -> list[str]:
    try:
        second = task.make(seed=1)
    except InputError as error:
        print(f"Note: a second instance can't be opened ({error}). Train with --set num_envs=1.")
        return []
    with closing(second):
        first = task.make(probe.env)
        if disturb_each_other(first, second, spec, task.name, cost.seconds, longest=None):
            fix = "Keep each one's state to itself, or train with --set num_envs=1."
            return [f"{DISTURBED}.\n    Fix: {fix}"]
    return []


def _play(env: Environment, spec: PolicySpec) -> StepCost:
    cost = step_cost.measure(env, spec, "the environment")
    scores: list[float] = []
    steps, finished_steps, score, deadline = 0, 0, 0.0, perf_counter() + _SECONDS
    env.seed(0)
    for move in RandomPlay(env, spec):
        steps, score = steps + bool(move.episode_step), score + move.reward
        if move.last:
            scores.append(score)
            score, finished_steps = 0.0, steps
        if len(scores) == _EPISODES or perf_counter() > deadline:
            break
    print(f"Speed: {1 / cost.seconds:,.0f} steps per second, for one environment")
    if scores:
        print(
            f"Random policy: mean score {fmean(scores):.2f}, deviation {pstdev(scores):.2f}, over "
            f"{len(scores)} episodes of {finished_steps / len(scores):.0f} steps on average"
        )
    else:
        print(
            f"Random policy: score {score:g} in {steps:,} steps, and the episode had not ended. "
            "If it never does, set max_episode_steps."
        )
    return cost
