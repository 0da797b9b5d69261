"""What a batch, or an environment with several agents, changes in a run's preparation."""

from dataclasses import replace

import msgspec

from briskrl.algorithms.design import Design
from briskrl.core.errors import InputError
from briskrl.envs.adapters.agents.trial import AgentsTrial
from briskrl.envs.probe import EnvProbe
from briskrl.envs.task import Task
from briskrl.settings.schema import Settings
from briskrl.settings.traits import Width


def width_of(probe: EnvProbe) -> Width:
    return Width(probe.batch_size, len(probe.agents))


def task_for(probe: EnvProbe, settings: Settings, trial: AgentsTrial | None = None) -> Task:
    task = probe.task(settings.env, settings.atari, settings.agents.share_policy)
    if not (trial and task.agent_map):
        return task
    return replace(task, agent_map=msgspec.structs.replace(task.agent_map, sides=trial.sides))


def require_supported(settings: Settings, task: Task, design: Design | None = None) -> None:
    """Refuses what works only for one agent in one environment."""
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
