"""Several agents: all played by the policy, or each side in turn against an opponent."""

from collections.abc import Iterator, Sequence
from statistics import fmean

import numpy as np

from briskrl.acting.arenas.arena import Fixture, Match, Played
from briskrl.acting.player import Player
from briskrl.core.arrays import Arrays
from briskrl.core.errors import FAULTS, raised
from briskrl.core.policies import of_policy
from briskrl.envs.agents.environment import MultiAgentEnv
from briskrl.envs.task import EnvSettings


class Lineup:
    """A player for each agent, since each has a memory and a stack of its own."""

    def __init__(self, players: Sequence[Player], policies: Sequence[int]) -> None:
        """`players` has one for each policy, and `policies` an entry for each agent."""
        self.players = [players[policy].widened(1) for policy in policies]
        self._policies = policies

    def adopt(self, parameters: Arrays) -> None:
        for player, policy in zip(self.players, self._policies, strict=True):
            player.selector.adopt(of_policy(policy, parameters))


class AgentsArena:
    def __init__(
        self,
        env: MultiAgentEnv,
        lineup: Lineup,
        settings: EnvSettings,
        is_match: bool = False,
        opponent: Lineup | None = None,
    ) -> None:
        """In a match with no `opponent`, the other sides play at random."""
        self._opponent = opponent
        self._env, self._lineup, self._settings, self._is_match = env, lineup, settings, is_match

    def adopt(self, parameters: Arrays) -> None:
        self._lineup.adopt(parameters)

    def play(self, fixture: Fixture) -> Iterator[Played]:
        env, rng = self._env, np.random.default_rng([fixture.seed, 1])
        env.seed(fixture.seed)
        for episode in range(fixture.episodes):
            side = episode % len(env.roster.sides) if self._is_match else None
            try:
                played = self._episode(fixture, side, rng)
            except FAULTS as error:
                where = f"evaluation episode {episode + 1}, step {env.length}"
                raise raised(where, error) from error
            yield played

    def _episode(self, fixture: Fixture, side: int | None, rng: np.random.Generator) -> Played:
        env, roster = self._env, self._env.roster
        own = range(len(roster.names)) if side is None else roster.sides[side]
        players = dict(enumerate(self._opponent.players if self._opponent else ()))
        players |= {agent: self._lineup.players[agent] for agent in own}
        for player in players.values():
            player.reset()
        turns, shaped, cost = env.reset(), dict[int, float](), 0
        while True:
            if fixture.watch:
                fixture.watch()
            actions = {}
            for turn in turns:
                agent, paid = turn.agent, self._settings.shape(turn.reward)
                shaped[agent] = shaped.get(agent, 0.0) + paid
                if agent in players and turn.last:
                    players[agent].reset()  # it may come back
                elif agent in players:
                    players[agent].advance(paid)
                    env.show(turn, players[agent].now, 0, 0)
                    actions[agent] = players[agent].decide(fixture.rng)
                elif not turn.last:
                    actions[agent] = env.random_action(turn, rng)
            if env.is_over or (actions and env.length >= fixture.cap):
                break
            turns, cost = env.step(actions), cost + len(actions)
        return Played(
            score=env.score(own),
            shaped=fmean([shaped[agent] for agent in own if agent in shaped] or [0.0]),
            length=env.length,
            is_capped=not env.is_over,
            report=env.report(),
            cost=cost,
            match=None if side is None else Match(roster.side_name(side), self._outcome(side)),
        )

    def _outcome(self, side: int) -> int:
        """A win is a higher return than every other side has."""
        scores = [self._env.score(agents) for agents in self._env.roster.sides]
        return int(np.sign(scores.pop(side) - max(scores)))
