"""Brief random play of several agents: who wins together, and whether they compete.

It is seeded and counted in actions, so a game has the same traits on every machine.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

from briskrl.core.errors import FAULTS, InputError, raised
from briskrl.core.rollout import Rollout
from briskrl.envs.agents.environment import MultiAgentEnv
from briskrl.envs.spaces.codecs import spec_without_network

_GAMES, _ENOUGH_GAMES, _ACTIONS = 40, 20, 3000
_BRIEF = 50  # actions of an agent in a game
_CANCELLED = 0.5  # of the sides' variances: a sum that varies less shows that they compete


class AgentsTrial(NamedTuple):
    sides: tuple[tuple[int, ...], ...]
    is_competitive: bool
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


def random_play(env: MultiAgentEnv) -> Iterator[int]:
    """Yields after each reset or step, with the number of agents that are to act."""
    rng, roster = np.random.default_rng(0), env.roster
    specs = map(spec_without_network, roster.interfaces)
    rows = [Rollout.empty(spec, length=0, width=1) for spec in specs]
    env.seed(0)
    turns = env.reset()
    while True:
        for turn in turns:
            env.show(turn, rows[roster.policies[turn.agent]], 0, 0)
        actions = {turn.agent: env.random_action(turn, rng) for turn in turns if not turn.last}
        yield len(actions)
        turns = env.reset() if env.is_over else env.step(actions)


def try_agents(env: MultiAgentEnv, name: str) -> AgentsTrial:
    agents, scores, taken = range(len(env.roster.names)), [], 0
    games: list[list[float]] = []  # each agent's return in each
    with blaming(env, name):
        for count in random_play(env):
            taken += count
            if env.is_over or (taken >= _ACTIONS and not games):
                games.append([env.returns.get(agent, 0.0) for agent in agents])
                scores += [env.score()] * env.is_over
            if taken >= _ACTIONS or len(games) == _GAMES:
                break
    is_brief = taken <= _BRIEF * len(scores) * len(agents)
    returns, alike = np.array(games).T, dict[bytes, list[int]]()
    for agent in agents:
        alike.setdefault(returns[agent].round(6).tobytes(), []).append(agent)
    if len(alike) == 1:
        # Random play may never win a long game, such as chess.
        is_duel = env.is_turn_based and len(agents) == 2 and not returns.any()
        return AgentsTrial(env.roster.sides, is_duel, scores, is_brief)
    sides = tuple(map(tuple, alike.values()))
    by_side = returns[[side[0] for side in sides]]
    is_zero_sum = np.allclose(by_side.sum(0), 0, atol=1e-6) or np.allclose(
        returns.sum(0), 0, atol=1e-6
    )
    cancels = by_side.sum(0).var() < _CANCELLED * by_side.var(1).sum()
    is_competitive = is_zero_sum or (cancels and len(games) >= _ENOUGH_GAMES)
    return AgentsTrial(sides, bool(is_competitive), scores, is_brief)
