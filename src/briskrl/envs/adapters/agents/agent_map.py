"""Who plays in an environment with several agents: under which policy, and on which side."""

from contextlib import suppress
from typing import Any

import gymnasium
import numpy as np
from msgspec import Struct

from briskrl.core.errors import InputError
from briskrl.core.ranges import MOST_AGENTS
from briskrl.envs.spaces.codecs import Interface
from briskrl.system.user_code import blaming

Spaces = tuple[gymnasium.Space[Any], gymnasium.Space[Any]]  # of observations, and of actions


class AgentMap(Struct, frozen=True):
    """Agents are numbered in the order of `possible_agents`."""

    names: tuple[str, ...]
    policies: tuple[int, ...]  # for each agent
    interfaces: tuple[Interface, ...]  # for each policy
    sides: tuple[tuple[int, ...], ...]  # the agents that win or lose together

    @classmethod
    def of(cls, interfaces: dict[str, Interface], shares_policy: bool) -> "AgentMap":
        """Each agent is a side of its own, until a trial shows otherwise."""
        each = list(interfaces.values())
        distinct = list(dict.fromkeys(each)) if shares_policy else each
        policies = tuple(map(distinct.index, each) if shares_policy else range(len(each)))
        sides = tuple((agent,) for agent in range(len(each)))
        return cls(tuple(interfaces), policies, tuple(distinct), sides)

    def agents_of(self, policy: int) -> list[int]:
        return [agent for agent, own in enumerate(self.policies) if own == policy]

    def side_name(self, side: int) -> str:
        return " and ".join(self.names[agent] for agent in self.sides[side])


def agent_spaces(env: Any, name: str) -> dict[str, Spaces]:
    agents = list(getattr(env, "possible_agents", None) or ())
    if not agents:
        raise InputError(
            f"{name} needs `possible_agents`: a list of every agent that may come, so that each "
            "can be given a policy."
        )
    if len(agents) > MOST_AGENTS:
        raise InputError(f"{name} has {len(agents):,} agents. The limit is {MOST_AGENTS:,}.")
    if len(set(map(str, agents))) < len(agents):
        raise InputError(f"`possible_agents` of {name} has the same name twice.")
    with blaming(f"reading the agents' spaces of {name}"):
        found = {str(a): (env.observation_space(a), env.action_space(a)) for a in agents}
    for agent, spaces in found.items():
        if not all(isinstance(space, gymnasium.Space) for space in spaces):
            raise InputError(f"the spaces of {agent} in {name} must be from gymnasium.spaces.")
    return found


def state_space(env: Any, name: str) -> gymnasium.Space[Any] | None:
    """Of the game's `state()`, if it has one. Few games declare it."""
    with blaming(f"reading the state() of {name}"):
        if isinstance(declared := getattr(env, "state_space", None), gymnasium.Space):
            return declared
        with suppress(AttributeError, NotImplementedError):
            env.reset(seed=0)
            return gymnasium.spaces.Box(-np.inf, np.inf, np.shape(env.state()))
    return None
