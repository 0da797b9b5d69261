"""Everything that can be checked or chosen before a run writes anything."""

import functools
import os
from collections.abc import Iterable, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace

import msgspec

from briskrl.core import secrets
from briskrl.core.errors import InputError, warn
from briskrl.core.protocols import Goals
from briskrl.core.seeds import draw_seed, generator
from briskrl.engines import accelerators
from briskrl.envs.adapters.agents.environment import MultiAgentEnv
from briskrl.envs.adapters.agents.ids import short_name
from briskrl.envs.adapters.agents.trial import try_agents
from briskrl.envs.adapters.atari.ids import Game
from briskrl.envs.checks import influence
from briskrl.envs.checks.rewards import RewardTrial, try_rewards
from briskrl.envs.goals import GoalRewards
from briskrl.envs.probe import EnvProbe
from briskrl.envs.rivalry import Sides
from briskrl.envs.spaces.codecs import Codec, spec_without_network
from briskrl.envs.task import AnyEnv, Task
from briskrl.envs.wrappers import WrapperLike
from briskrl.pools.joining import joined
from briskrl.run import display
from briskrl.run.checkpoint.resume import Record
from briskrl.run.plan import devices, env_kinds, layout, memory, networks
from briskrl.run.plan.evaluation import as_evaluated, for_evaluation
from briskrl.run.plan.instances import Instances, try_instances
from briskrl.run.plan.spec import RunSpec
from briskrl.settings import files
from briskrl.settings.resolve import Request
from briskrl.settings.schema import STEP_TIMEOUT, Settings
from briskrl.storage.folder import RunFolder, Vitals, default_path
from briskrl.system import process_state
from briskrl.system.machine import usable_cores, usable_memory
from briskrl.system.watchdog import watchdog

_SLOWEST_TRIED = 5e-3  # seconds a step, beyond which a trial of its actions would hold the start up
_WIDEST_TRIED = 256  # copies in a batch, beyond which a trial of its rewards would


@dataclass(frozen=True)
class Plan:
    run_spec: RunSpec
    layout: layout.Layout
    folder: RunFolder
    env: AnyEnv  # the one that was measured, which goes on to serve evaluation
    instance: object  # the user's own object, which `env` plays
    memory: str  # what the run will need, in words
    record: Record
    vitals: Vitals
    instances: Instances
    goals: Goals | None  # for hindsight

    def describe(self) -> str:
        settings, task = self.run_spec.settings, self.run_spec.task
        lines = display.opening(settings, self.folder.path) + display.choices(settings)
        if settings.env_args:
            lines.append(
                f"Environment arguments: {display.pairs(secrets.shown(settings.env_args)):.300}"
            )
        if protocol := task.protocol():
            if "Deterministic" in task.name or "-ram" in task.name:
                lines.append(f"ale-py no longer registers {task.name}; it is played as it was:")
            elif "NoFrameskip" in task.name:
                lines.append(
                    f"{task.name} leaves frame skipping to the trainer, which does it once:"
                )
            lines.append(f"Atari protocol: {display.pairs(protocol)}")
            if isinstance(task.source, Game) and task.source.is_deterministic:
                frames = as_evaluated(task).atari.noop_max
                lines.append(
                    f"The game has no chance in it, so it is scored from varied starts: up to "
                    f"{frames} idle frames."
                )
        for leaf in task.interface.leaves:
            if leaf.kind == "image" and len(leaf.shape) > 2:
                read, other = ("last", "first") if leaf.channels_last else ("first", "last")
                lines.append(
                    f"Reading {leaf.name} {leaf.shape} as an image with channels {read}. "
                    f"If that is wrong, set channels={other}."
                )
        lines += [*self.run_spec.notes, *filter(None, [self.instances.note])]
        if score := self.run_spec.score_note():
            lines.append(f"A score is {score}.")
        lines += display.short_budget(settings)
        lines.append(f"Chosen for this machine, which has {self.layout.cores} usable core(s)")
        for name, reason in self.layout.reasons.items():
            lines.append(f"  {name}: {getattr(self.layout, name)} ({reason})")
        return "\n".join([*lines, self.memory, "`briskrl settings` lists all the other settings."])


def folder_for(request: Request, name: str, out: str | os.PathLike[str] | None) -> RunFolder:
    algo = request.definition.name + "-finetuned" * bool(request.values.get("init_from"))
    default = default_path(short_name(name), algo, request.values.get("seed", 0))
    return RunFolder(default if out is None else out)


def specify(
    request: Request, encoder: networks.EncoderFactory | None, stack: ExitStack, sides: Sides = ()
) -> tuple[RunSpec, EnvProbe, AnyEnv]:
    """What is to be learned, and the first instance of its task, as it is evaluated.

    `sides` are those that the run has found its agents to form, if it has.
    """
    files.require_saved(request.env_args)
    accelerators.require_usable(request.values.get("device", "auto"))
    seed = request.values.get("seed", 0)
    # This covers an environment that turns to the global generators, or moves, only later on.
    stack.enter_context(process_state.borrowed(draw_seed(generator(seed, "main process"))))
    stack.enter_context(watchdog(request.values.get("step_timeout", STEP_TIMEOUT)))
    probe = stack.enter_context(
        closing(EnvProbe(request.env, request.env_args, seed, request.wrappers))
    )
    if probe.warning:
        warn(probe.warning)
    width = env_kinds.width_of(probe)
    settings = request.resolve(probe.name, probe.traits, width)
    task, traits = env_kinds.task_for(probe, settings), probe.traits
    rewards, trial = RewardTrial(), None
    if task.agent_map:
        trial = try_agents(task.make_agents(probe.env), task.name, task.rules.max_episode_steps)
        trial = trial._replace(sides=sides or trial.sides)
        traits += trial.traits
    elif not task.is_game and request.inherited is None and (task.batch_size or 0) <= _WIDEST_TRIED:
        rewards = _try_rewards(task, probe)
        traits += rewards.traits
    settings = request.resolve(probe.name, traits, width)
    task = env_kinds.task_for(probe, settings, trial)

    def numbers() -> list[str]:
        return [] if task.agent_map else networks.numbers_shown(task, task.make(probe.env))

    describe = functools.partial(
        networks.describe,
        numbers=numbers,
        traits=traits,
        has_encoder=encoder is not None,
        is_named="network" in request.values,
    )
    settings, spec, design = describe(settings, task.interface)
    env_kinds.require_supported(settings, task, design)
    if task.altered_scores and settings.limits.target is not None:
        raise InputError(
            f"--target is a raw score, but those of {task.name} are {task.altered_scores}."
        )
    is_open = trial and trial.is_open and not settings.agents.self_play
    env = for_evaluation(task, spec, probe.env)
    task = replace(task, wrapper=design.wrapper)
    listed = _listed_tasks(settings, task, request.wrappers)
    _check_action_counts(request, (task, *listed))
    run_spec = RunSpec(
        task=task,
        policy=spec,
        settings=settings,
        encoder=encoder,
        listed=listed,
        notes=design.notes + env_kinds.notes(settings, task),
        has_kernels=not settings.definition.why_no_kernels(),
        rewards=rewards,
        other_policies=tuple(describe(settings, each)[1] for each in task.interfaces[1:]),
        if_competitive=request.if_competitive(probe.name, traits, width) if is_open else {},
    )
    return run_spec, probe, env


def _try_rewards(task: Task, probe: EnvProbe) -> RewardTrial:
    spec = spec_without_network(task.interface)
    env, longest = task.make(probe.env), task.rules.max_episode_steps
    with probe.observed():
        return try_rewards(env, spec, task.interface.actions, longest)


def prepare(
    run_spec: RunSpec,
    probe: EnvProbe,
    env: AnyEnv,
    folder: RunFolder,
    record: Record,
    stack: ExitStack,
    cluster: str | None,
) -> Plan:
    """Where it is to run."""
    settings, spec = run_spec.settings, run_spec.policy
    run_spec, goals = _goals(run_spec, probe)
    run_spec, instances = try_instances(run_spec, probe, env, cluster is None, stack)
    cost, cpus = instances.cost, None if cluster is None else stack.enter_context(joined(cluster))
    slowest = min(run_spec.policies, key=networks.can_compile)  # all policies share one engine
    facts = (slowest, cost, usable_cores(), run_spec.why_unsendable(), cpus)
    kept = record.layout
    chosen = layout.keep(kept, settings, *facts) if kept else layout.plan(settings, *facts)
    is_open = settings.layout.device == "auto" and settings.layout.engine != "compiled"
    if is_open and not record.layout and accelerators.may_have_one():
        memory.require_memory(run_spec, chosen, instances.bytes_each, usable_memory())
        timer = devices.update_timer(run_spec, env, chosen)
        device, reason = devices.fastest(timer, accelerators.accelerators)
        asked = msgspec.structs.replace(settings.layout, device=device)
        chosen = layout.plan(replace(settings, layout=asked), *facts)
        chosen.reasons["device"] = reason
    needed = memory.require_memory(run_spec, chosen, instances.bytes_each, usable_memory())
    # A game's actions do matter, though it may show an opening in which they don't.
    is_tried = not (run_spec.task.is_game or record.layout) and cost.seconds < _SLOWEST_TRIED
    matter = None
    if is_tried and run_spec.task.is_single and not isinstance(env, MultiAgentEnv):
        matter = influence.actions_matter(env, spec, settings.env.max_episode_steps)
    return Plan(
        run_spec=run_spec,
        layout=chosen,
        folder=folder,
        env=env,
        instance=probe.env,
        memory=needed,
        record=record,
        vitals=Vitals(
            actions_matter=matter,
            has_dense_rewards=run_spec.rewards.is_dense,
            idle_reward=run_spec.rewards.idle_reward,
        ),
        instances=instances,
        goals=goals,
    )


def _goals(run_spec: RunSpec, probe: EnvProbe) -> tuple[RunSpec, Goals | None]:
    replay, task, trial = run_spec.settings.needs.replay, run_spec.task, probe.goals
    fault = trial.fault if trial else "its observation has no achieved_goal and desired_goal"
    if not task.is_single:
        fault = "it is a batch, or has several agents"
    if len(set(run_spec.settings.run.env_list or ())) > 1:
        fault = "env_list has others, whose rewards may differ"
    if replay and replay.hindsight:
        if fault or not trial:
            raise InputError(
                f"hindsight can't be used on {task.name}: {fault}. Set hindsight=false."
            )
        return run_spec, GoalRewards(trial, task.interface, task.rules)
    if replay and trial and fault:
        note = f"{task.name} has goals, but hindsight can't be used: {fault}."
        return replace(run_spec, notes=(*run_spec.notes, note)), None
    return run_spec, None


def _listed_tasks(
    settings: Settings, first: Task, wrappers: Sequence[WrapperLike]
) -> tuple[Task, ...]:
    names, ours = settings.run.env_list or (), Codec(first.interface)
    tasks = {first.name: first}
    for name in names:
        if name not in tasks:
            with closing(EnvProbe(name, settings.env_args, wrappers=wrappers)) as probe:
                theirs_alone = probe.task(settings.env, settings.atari)
            tasks[name] = replace(theirs_alone, wrapper=first.wrapper)
            theirs = Codec(tasks[name].interface)
            if (theirs.parts, theirs.actions) != (ours.parts, ours.actions):
                raise InputError(
                    f"env_list has {name}, whose spaces differ from those of {first.name}. If only "
                    "the number of actions does, set action_outputs to the largest."
                )
    return tuple(tasks[name] for name in names)


def _check_action_counts(request: Request, tasks: Iterable[Task]) -> None:
    real = {task.name: task.interface.actions.own_count for task in tasks}
    for name, count in request.action_counts:
        if real.get(name, count) != count:
            raise InputError(f"available_action is {count} for {name}, which has {real[name]}.")
