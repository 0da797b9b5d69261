"""Brief random play of several agents: who wins together, and whether they compete.

It is seeded and counted in actions, so a game has the same traits on every machine.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

from briskrl.core.errors import FAULTS, InputError, raised
from briskrl.core.rollout import Rollout
from briskrl.envs import rivalry
from briskrl.envs.adapters.agents.environment import MultiAgentEnv
from briskrl.envs.spaces.codecs import spec_without_network

_GAMES, _ACTIONS = 64, 3000
_BRIEF = 50  # actions of an agent in a game


class AgentsTrial(NamedTuple):
    sides: rivalry.Sides
    is_competitive: bool
    is_open: bool  # whether training may yet show that they compete
    scores: list[float]  # of the games that ended
    is_brief: bool

    @property
    def traits(self) -> list[str]:
        return ["competitive"] * self.is_competitive + ["brief_games"] * self.is_brief


@contextmanager
def blaming(env: MultiAgentEnv, name: str) -> Iterator[None]:
    try:
        yield
    except FAULTS as error:
        where = f"{name}, at step {env.length} of a trial of random play"
        if isinstance(error, InputError):
            raise InputError(f"{where}: {error}") from error
        raise raised(where, error) from error


def random_play(env: MultiAgentEnv, longest: int | None = None) -> Iterator[int]:
    """Yields after each reset or step, with the number of agents that are to act."""
    rng, agent_map = np.random.default_rng(0), env.agent_map
    specs = map(spec_without_network, agent_map.interfaces)
    rows = [Rollout.empty(spec, length=0, width=1) for spec in specs]
    env.seed(0)
    turns = env.reset()
    while True:
        for turn in turns:
            env.show(turn, rows[agent_map.policies[turn.agent]], 0, 0)
        actions = {turn.agent: env.random_action(turn, rng) for turn in turns if not turn.last}
        if env.length == longest and not env.is_over:
            env.cut()
        yield len(actions)
        turns = env.reset() if env.is_over else env.step(actions)


def try_agents(env: MultiAgentEnv, name: str, longest: int | None = None) -> AgentsTrial:
    agents, scores, taken = range(len(env.agent_map.names)), [], 0
    games: list[list[float]] = []  # each agent's return in each
    with blaming(env, name):
        for count in random_play(env, longest):
            taken += count
            if env.is_over or (taken >= _ACTIONS and not games):
                games.append([env.returns.get(agent, 0.0) for agent in agents])
                scores += [env.score()] * env.is_over
            if taken >= _ACTIONS or len(games) == _GAMES:
                break
    is_brief = taken <= _BRIEF * len(scores) * len(agents)
    returns = np.array(games)
    is_competitive = rivalry.compete(returns)
    sides = rivalry.sides_of(returns)
    return AgentsTrial(
        # One game, or only draws, would put agents together by chance.
        sides=sides if len(sides) > 1 and len(games) > 1 else env.agent_map.sides,
        is_competitive=is_competitive,
        is_open=not (is_competitive or rivalry.is_settled(returns)),
        scores=scores,
        is_brief=is_brief,
    )
