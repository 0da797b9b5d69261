"""How a policy is evaluated: on which form of its task, and against whom."""

import functools
import os
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import msgspec

from briskrl.acting.player import Player
from briskrl.core.distribution import Steerable
from briskrl.core.errors import InputError
from briskrl.core.protocols import Baseline
from briskrl.core.specs import PolicySpec
from briskrl.envs.adapters.agents.agent_map import AgentMap
from briskrl.envs.adapters.agents.trial import try_agents
from briskrl.envs.adapters.atari.ids import Game
from briskrl.envs.probe import EnvProbe
from briskrl.envs.spaces.sets import settings_of
from briskrl.envs.task import AnyEnv, Task
from briskrl.envs.vector import Matchmaking
from briskrl.run.checkpoint.policies import Policies, read_policies
from briskrl.run.evaluate.evaluator import Evaluator
from briskrl.run.plan import networks
from briskrl.run.plan.env_kinds import played_task, width_of
from briskrl.run.plan.networks import EncoderFactory
from briskrl.run.plan.spec import RunSpec
from briskrl.settings.resolve import Request
from briskrl.settings.schema import Settings
from briskrl.storage.folder import RunFolder

RANDOM = "random"
# The settings that only a game's run has, only Atari's, and only one of several agents.
_MARKS = ("screen", "noop_max", "self_play")


@dataclass(frozen=True)
class EvalPlan:
    task: Task
    env: AnyEnv
    settings: Settings
    evaluator: Evaluator
    opponent: str | None
    has_agents: bool
    following: Callable[[Baseline], Evaluator]  # plays the same episodes by the user's rule


def as_evaluated(task: Task) -> Task:
    if not task.starts:
        return task
    return replace(task, atari=msgspec.structs.replace(task.atari, noop_max=task.starts))


def for_evaluation(task: Task, spec: PolicySpec, instance: object) -> AnyEnv:
    """`instance` as a trained policy plays it: toward its one goal, if it takes any."""
    if task.agent_map:
        return task.make_agents(instance)
    task = as_evaluated(task)
    if isinstance(spec.distribution, Steerable):
        numbers = functools.partial(networks.numbers_shown, task, task.make(instance))
        task = replace(task, wrapper=spec.distribution.wrapper(numbers, task.rules.shape))
    return task.make(instance)


def evaluator_elsewhere(
    task: Task, run_spec: RunSpec, engine: str
) -> Callable[[], Evaluator] | None:
    """Makes one in another process, which would play the very same episodes.

    Only for Atari: a user's environment may carry state from one episode to the next.
    """

    def make() -> Evaluator:
        env = for_evaluation(replace(task, wrapper=None), run_spec.policy, None)
        return Evaluator(task, env, run_spec.players(engine), run_spec.settings)

    return make if isinstance(task.source, Game) else None


def plan_evaluation(
    request: Request,
    probe: EnvProbe,
    policies: Policies,
    spec: PolicySpec,
    opponent: str | os.PathLike[str] | None,
    encoder: EncoderFactory | None,
) -> EvalPlan:
    """For a saved run's `policies`. A run of self-play meets a random opponent by default."""
    task, actions = None, policies.interfaces[0].actions
    if actions.low:  # in a race, config.toml may describe another checkpoint's candidate
        request.values["scale_actions"] = actions.is_scaled
    if (trained := policies.interfaces[0]).sets and not probe.agents:
        request.values |= settings_of(trained)
    elif not probe.agents:
        request.values["entities"] = None
    family = (probe.is_game, probe.is_atari, bool(probe.agents))
    if family == tuple(key in request.values for key in _MARKS):
        settings = request.resolve(probe.name, probe.traits, width_of(probe))
        task = played_task(probe, settings)
        policies = policies.resized_for(task.interfaces)
    if task is None or not (task.agent_map or task.interface.fits(policies.interfaces[0])):
        raise InputError(f"{probe.name} has other spaces than {request.env}, which the run knows.")
    if opponent is None:
        rival = RANDOM if settings.agents.self_play else None
    else:
        is_random = isinstance(opponent, str) and opponent.lower() == RANDOM
        rival = RANDOM if is_random else os.fspath(opponent)
    if rival:
        if not task.agent_map:
            raise InputError(f"--opponent is for several agents, and {task.name} has one.")
        task = played_task(probe, settings, try_agents(task.make_agents(probe.env), task.name))
    env = for_evaluation(task, spec, probe.env)
    players, matchmaking, rivals = policies.players, None, list[Player]()
    if task.agent_map:
        players, matchmaking, rivals = _lineups(task.agent_map, policies, rival, encoder)
    # Its role keeps it from the episodes that picked the checkpoint, which would flatter it.
    evaluator = Evaluator(task, env, players, settings, "test", matchmaking, rivals)

    def following(baseline: Baseline) -> Evaluator:
        if task.is_game or rival:
            what = "an Atari or Doom game" if task.is_game else "agents that compete"
            raise InputError(f"--baseline can't be used with {what}.")
        own: Any = task.make_any(probe.env)
        own.follow(baseline)
        return Evaluator(task, own, players, settings, "test", matchmaking)

    has_agents = bool(task.agent_map)
    return EvalPlan(as_evaluated(task), env, settings, evaluator, rival, has_agents, following)


def _lineups(
    agent_map: AgentMap, policies: Policies, opponent: str | None, encoder: EncoderFactory | None
) -> tuple[list[Player], Matchmaking, list[Player]]:
    """Our players, who plays each agent, and the players of any opposing run."""
    players, own = _lineup(agent_map, policies, "this run")
    if opponent is None:
        return players, Matchmaking(own), []
    if len(agent_map.sides) < 2:
        raise InputError("--opponent needs two agents or more, and this environment has one.")
    if opponent == RANDOM:
        return players, Matchmaking(own, random_share=1), []
    path, saved = RunFolder(opponent).policy("best")
    is_custom = str(saved.get("spec", {}).get("network")) == "custom"
    rival = read_policies(path, saved, encoder if is_custom else None)
    rivals, theirs = _lineup(agent_map, rival, f"the opponent {opponent}")
    return players, Matchmaking(own, [len(players) + k for k in theirs], 1), rivals


def _lineup(agent_map: AgentMap, policies: Policies, whose: str) -> tuple[list[Player], list[int]]:
    """The players that are needed, and which plays each agent.

    A policy that all agents shared can also play agents that it has not met.
    """
    numbers = []
    for name, own in zip(agent_map.names, agent_map.policies, strict=True):
        number = policies.agents.get(name, 0 if len(policies.players) == 1 else None)
        if number is None or not agent_map.interfaces[own].fits(policies.interfaces[number]):
            raise InputError(f"{whose} has no policy for the spaces of {name}.")
        numbers.append(number)
    needed = sorted(set(numbers))
    return [policies.players[k] for k in needed], [*map(needed.index, numbers)]
