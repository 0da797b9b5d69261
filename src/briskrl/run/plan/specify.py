"""What is to be learned: a look at the task, and the settings and the policy that suit it."""

import functools
from collections.abc import Iterable, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from typing import NamedTuple

from briskrl.core.errors import InputError, warn
from briskrl.core.seeds import draw_seed, generator
from briskrl.engines import accelerators
from briskrl.envs.adapters.agents.trial import AgentsTrial, try_agents
from briskrl.envs.checks.compiled import try_compiled
from briskrl.envs.checks.info_keys import try_sums
from briskrl.envs.checks.rewards import RewardTrial, try_rewards
from briskrl.envs.probe import EnvProbe
from briskrl.envs.rivalry import Sides
from briskrl.envs.spaces.codecs import Codec, spec_without_network
from briskrl.envs.task import Task
from briskrl.envs.wrappers import WrapperLike
from briskrl.run.plan import env_kinds, networks
from briskrl.run.plan.spec import RunSpec
from briskrl.settings import files
from briskrl.settings.layers import split_arguments
from briskrl.settings.resolve import Request
from briskrl.settings.schema import STEP_TIMEOUT, Settings
from briskrl.settings.traits import Width
from briskrl.system import process_state
from briskrl.system.watchdog import watchdog

_WIDEST_TRIED = 256  # copies in a batch, beyond which a trial of its rewards would delay the start


class Survey(NamedTuple):
    """The first instance of a task, and what brief trials of it have shown."""

    probe: EnvProbe
    traits: list[str]
    rewards: RewardTrial
    agents: AgentsTrial | None
    held_out: EnvProbe | None
    has_flat_cost: bool  # see `Problem`
    width: Width


def survey(request: Request, stack: ExitStack, sides: Sides = ()) -> Survey:
    """`sides` are those that the run has found its agents to form, if it has."""
    files.require_saved(request.env_args)
    accelerators.require_usable(request.values.get("device", "auto"))
    seed = request.values.get("seed", 0)
    # This covers an environment that turns to the global generators, or moves, only later on.
    stack.enter_context(process_state.borrowed(draw_seed(generator(seed, "main process"))))
    stack.enter_context(watchdog(request.values.get("step_timeout", STEP_TIMEOUT)))
    arguments, held_out_arguments = split_arguments(request.env_args)
    probe = stack.enter_context(closing(EnvProbe(request.env, arguments, seed, request.wrappers)))
    if probe.warning:
        warn(probe.warning)
    settings = request.resolve(probe.name, probe.traits, env_kinds.width_of(probe))
    probe.settings = settings.env
    task, traits = env_kinds.task_for(probe, settings), probe.traits
    rewards, trial = RewardTrial(), None
    if task.agent_map:
        trial = try_agents(task.make_agents(probe.env), task.name, task.rules.max_episode_steps)
        trial = trial._replace(sides=sides or trial.sides)
        traits += trial.traits
    elif not task.is_game and request.inherited is None and (task.batch_size or 0) <= _WIDEST_TRIED:
        rewards = _try_rewards(task, probe)
        traits += rewards.traits
    has_flat_cost = _try_sums(task, probe)
    width = env_kinds.width_of(probe)
    if probe.is_compiled:
        width = width._replace(step_seconds=try_compiled(task, probe.env))
    held_out = None
    if settings.has_held_out:
        is_same = request.eval_env in (None, request.env)
        arguments = (arguments if is_same else {}) | held_out_arguments
        held_out = EnvProbe(request.eval_env or request.env, arguments, seed, request.wrappers)
        stack.enter_context(closing(held_out))
        _try_sums(env_kinds.played_task(held_out, settings), held_out)
    return Survey(probe, traits, rewards, trial, held_out, has_flat_cost, width)


def _try_sums(task: Task, probe: EnvProbe) -> bool:
    if not task.rules.summed.keys:
        return False
    with probe.observed():
        return try_sums(task.make_any(probe.env), task)


def specify(request: Request, encoder: networks.EncoderFactory | None, found: Survey) -> RunSpec:
    probe, traits, rewards, trial, held_out, has_flat_cost, width = found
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
        has_flat_cost=has_flat_cost,
    )
    if held_out:  # so that a candidate that couldn't play it stays out of a race
        env_kinds.held_out_task(held_out, settings, task)
    settings, spec, design = describe(settings, task.interface)
    if width.is_compiled and (design.wrapper or design.columns or settings.run.env_list):
        return specify(request, encoder, found._replace(width=Width()))  # as any other environment
    env_kinds.require_supported(settings, task, design)
    if task.altered_scores and settings.limits.target is not None:
        raise InputError(
            f"--target is a raw score, but those of {task.name} are {task.altered_scores}."
        )
    is_open = trial and trial.is_open and not settings.agents.self_play
    task = replace(task, wrapper=design.wrapper)
    listed = _listed_tasks(settings, task, request.wrappers)
    _check_action_counts(request, (task, *listed))
    return RunSpec(
        task=task,
        policy=spec,
        settings=settings,
        encoder=encoder,
        listed=listed,
        notes=design.notes
        + env_kinds.notes(settings, task)
        + networks.notes(settings, task.interface),
        has_kernels=not settings.definition.why_no_kernels(),
        rewards=rewards,
        other_policies=tuple(describe(settings, each)[1] for each in task.interfaces[1:]),
        if_competitive=request.if_competitive(probe.name, traits, width) if is_open else {},
    )


def _try_rewards(task: Task, probe: EnvProbe) -> RewardTrial:
    spec = spec_without_network(task.interface)
    env, longest = task.make(probe.env), task.rules.max_episode_steps
    with probe.observed():
        return try_rewards(env, spec, task.interface.actions, longest)


def _listed_tasks(
    settings: Settings, first: Task, wrappers: Sequence[WrapperLike]
) -> tuple[Task, ...]:
    names, ours = settings.run.env_list or (), Codec(first.interface)
    tasks = {first.name: first}
    for name in names:
        if name not in tasks:
            with closing(
                EnvProbe(name, split_arguments(settings.env_args)[0], wrappers=wrappers)
            ) as probe:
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
