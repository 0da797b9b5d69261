"""What a batch, or an environment with several agents, changes in a run's preparation."""

from dataclasses import replace

import msgspec
from gymnasium.spaces import Dict

from briskrl.algorithms.design import Design
from briskrl.core.errors import InputError
from briskrl.envs.adapters.agents.trial import AgentsTrial
from briskrl.envs.probe import EnvProbe
from briskrl.envs.spaces.codecs import Codec
from briskrl.envs.spaces.sets import resized, rows_of, settings_of
from briskrl.envs.task import Task
from briskrl.settings.schema import Settings
from briskrl.settings.traits import Width


def width_of(probe: EnvProbe) -> Width:
    return Width(probe.batch_size, len(probe.agents), probe.is_compiled)


def task_for(probe: EnvProbe, settings: Settings, trial: AgentsTrial | None = None) -> Task:
    task = probe.task(settings.env, settings.atari, settings.agents.share_policy)
    if not (trial and task.agent_map):
        return task
    return replace(task, agent_map=msgspec.structs.replace(task.agent_map, sides=trial.sides))


def played_task(probe: EnvProbe, settings: Settings, trial: AgentsTrial | None = None) -> Task:
    """For a policy that is only played, and so needs none of its critic's inputs."""
    spaces = [seen for seen, _ in probe.agents.values()] or [probe.observation_space]
    keys = settings.env.critic_inputs or ()
    shown = tuple(k for k in keys if all(isinstance(s, Dict) and k in s.spaces for s in spaces))
    rules = msgspec.structs.replace(settings.env, critic_inputs=shown)
    return task_for(probe, replace(settings, env=rules), trial)


def held_out_task(probe: EnvProbe, settings: Settings, trained: Task) -> Task:
    """Its sets may have other counts of rows than those that are `trained` on."""
    if trained.interface.sets and not trained.agent_map:
        rules = msgspec.structs.replace(settings.env, **settings_of(trained.interface))
        settings = replace(settings, env=rules)
    task = played_task(probe, settings)
    wanted = trained.interfaces
    if len(task.interface.sets) == len(trained.interface.sets) > 0 and not task.agent_map:
        own, rows = task.interface, list(rows_of(task.interface))
        for k, room in enumerate(rows_of(trained.interface)):
            # A Sequence that no action picks from gets at least the room that it has in training.
            if own.leaves[own.sets[k]].is_sequence and k != own.pointer:
                rows[k] = max(rows[k], room)
        task = replace(task, interface=resized(own, rows))
        wanted = (resized(trained.interface, rows),)
    pairs = zip(task.interfaces, wanted, strict=False)
    if task.agent_policies != trained.agent_policies or not all(a.fits(b) for a, b in pairs):
        raise InputError(
            f"the held-out environment, {probe.name}, has other spaces or agents than the one that "
            "is trained on."
        )
    if task.agent_map and trained.agent_map:
        return replace(
            task, agent_map=msgspec.structs.replace(task.agent_map, sides=trained.agent_map.sides)
        )
    return task


def require_supported(settings: Settings, task: Task, design: Design | None = None) -> None:
    """Refuses what works only for one agent in one environment."""
    if settings.evaluation.loop_steps and not (
        task.is_single and Codec(task.interface).actions.kind == "discrete"
    ):
        raise InputError("loop_steps is for one agent with a Discrete action, and not in a batch.")
    if task.is_single:
        return
    run, name = settings.run, settings.definition.name
    unusable: dict[str, object] = {"env_list": run.env_list}
    unusable[name] = bool(design and (design.wrapper or design.columns))
    what, advice = "it has several agents", ""
    if task.batch_size:
        what = "it is a batch"
    elif len(task.interfaces) > 1:
        what = f"its agents have {len(task.interfaces)} policies"
        unusable |= {"init_from": run.init_from, "demonstrations": run.demonstrations}
        if settings.needs.is_asynchronous:
            unusable[f"asynchronous {name}"] = True
            advice = " Use --algo ppo or dqn."
    if settings.agents.self_play and settings.env.cost_limits:
        raise InputError(
            "a cost limit can't be kept in self-play, where sides have their own costs."
        )
    if task.agent_map and settings.agents.self_play and len(task.agent_map.sides) < 2:
        raise InputError(f"self_play needs two agents or more, and {task.name} has one.")
    for key, is_used in unusable.items():
        if is_used:
            raise InputError(f"{key} can't be used on {task.name}, since {what}.{advice}")


def notes(settings: Settings, task: Task) -> tuple[str, ...]:
    """Who plays under which policy."""
    if not (agent_map := task.agent_map):
        return ()
    groups = (agent_map.agents_of(policy) for policy in range(len(agent_map.interfaces)))
    policies = "; ".join(", ".join(agent_map.names[agent] for agent in group) for group in groups)
    count = f"{len(agent_map.interfaces)} policies" if agent_map.interfaces[1:] else "1 policy"
    said = [f"{count}, for: {policies:.300}. A step is one agent's action."]
    if settings.agents.self_play:
        said.append(
            "It learns by self-play, against itself and earlier policies. If the agents don't "
            "compete, set self_play=false."
        )
    return tuple(said)
