"""Finds out how many instances of an environment can be open, and which process state it uses."""

from contextlib import ExitStack, closing
from dataclasses import dataclass, replace

from briskrl.core.errors import InputError, brief
from briskrl.envs import sources
from briskrl.envs.adapters.agents.environment import MultiAgentEnv
from briskrl.envs.adapters.batched.vector import FirstCopy
from briskrl.envs.checks import step_cost
from briskrl.envs.checks.interference import DISTURBED, disturb_each_other
from briskrl.envs.checks.step_cost import StepCost
from briskrl.envs.isolation import Isolated
from briskrl.envs.probe import EnvProbe
from briskrl.envs.shared import SharedEnv
from briskrl.envs.task import AnyEnv
from briskrl.run.plan.spec import RunSpec
from briskrl.system.machine import resident_bytes


@dataclass(frozen=True)
class Instances:
    cost: StepCost
    first: SharedEnv | FirstCopy | None = None  # environment 0 or the batch, if it is made already
    bytes_each: int = 0
    note: str | None = None
    is_shared: bool = False  # whether `first` plays the instance that is evaluated on


def cost_of(env: AnyEnv, run_spec: RunSpec) -> StepCost:
    task = run_spec.task
    if isinstance(env, MultiAgentEnv):
        return step_cost.measure_agents(env, task.name)
    return step_cost.measure(env, run_spec.policy, task.name, task.rules.max_episode_steps)


def try_instances(
    run_spec: RunSpec, probe: EnvProbe, env: AnyEnv, is_local: bool, stack: ExitStack
) -> tuple[RunSpec, Instances]:
    """`env` plays the probe's instance. The spec comes back knowing its environment's habits."""
    settings, task = run_spec.settings, run_spec.task
    longest = settings.env.max_episode_steps
    with probe.observed():
        cost = cost_of(env, run_spec)
    if isinstance(env, FirstCopy) and is_local:
        return run_spec, _batches(run_spec, probe, env, cost, stack)
    if isinstance(env, FirstCopy | MultiAgentEnv):
        return run_spec, Instances(cost)
    if settings.is_compiled:
        task = replace(task, process_parts=())
        return replace(run_spec, task=task), Instances(cost, None, probe.env.unwrapped.slot.nbytes)
    if task.is_doom:  # what looks like waiting is its engine at work, on one of our cores
        cost = cost._replace(busy=cost.seconds)
    if isinstance(probe.env, Isolated):
        task = replace(task, process_parts=probe.env.parts)
        listed = tuple(task if each.name == task.name else each for each in run_spec.listed)
        run_spec = replace(run_spec, task=task, listed=listed)

    count, can_lend = settings.run.num_envs, is_local and not (task.is_game or run_spec.listed)
    if count == 1 and can_lend:
        return run_spec, Instances(cost, first=SharedEnv(task.make(probe.env)), is_shared=True)
    if probe.is_stock or count == 1:
        return run_spec, Instances(cost)

    with ExitStack() as trial:
        before, second = resident_bytes(), None
        try:
            second = trial.enter_context(closing(task.make(seed=run_spec.instance_seed(0))))
        except InputError as error:
            trouble = f"a second instance failed, while the first was open ({error})"
        else:
            disturbed = disturb_each_other(
                env, second, run_spec.policy, task.name, cost.seconds, longest
            )
            trouble = DISTURBED if disturbed else ""
        if not trouble:
            assert second is not None
            size = max(resident_bytes() - before, 0)
            # It stays open: closing one instance may shut a server that they share.
            stack.push(trial.pop_all())
            return run_spec, Instances(cost, None if run_spec.listed else SharedEnv(second), size)
    asked = settings.layout.workers
    if can_lend and asked != "auto" and asked >= count - 1 and settings.actors == count:
        note = f"In one process, {trouble}. Each has its own, which helps unless they share more."
        return run_spec, Instances(cost, SharedEnv(task.make(probe.env)), note=note, is_shared=True)
    raise InputError(
        f"{task.name}: {trouble}. Add --set num_envs=1, and one instance will serve for training "
        "and evaluation. Or, if each needs only a process of its own, add --set num_envs=4 --set "
        "workers=3."
    )


def _batches(
    run_spec: RunSpec, probe: EnvProbe, env: FirstCopy, cost: StepCost, stack: ExitStack
) -> Instances:
    """Training gets a batch of its own, unless there can be only one."""
    task, trouble = run_spec.task, "it returns the same one each time"
    assert isinstance(task.source, sources.Maker)
    try:
        second = sources.make(task.source, task.name, run_spec.instance_seed(0))
    except InputError as error:
        second, trouble = probe.env, brief(str(error))
    if second is not probe.env:
        batch = FirstCopy(task.make_batch(second, is_quiet=False))
        return Instances(cost, stack.enter_context(closing(batch)))
    env.batch = task.make_batch(probe.env, is_quiet=False)
    note = (
        f"There is no second batch ({trouble}), so each evaluation borrows this one, and its "
        "episodes then start afresh."
    )
    return Instances(cost, env, note=note, is_shared=True)
