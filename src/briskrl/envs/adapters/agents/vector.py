"""Games of several agents. Each agent has a column of the policy that plays it."""

from bisect import bisect_left
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from briskrl.core.arrays import State
from briskrl.core.errors import FAULTS, raised
from briskrl.core.protocols import Call
from briskrl.core.rollout import AGAINST_RANDOM, Episode, Match
from briskrl.core.seeds import draw_seed
from briskrl.envs.adapters.agents.environment import MultiAgentEnv, Turn
from briskrl.envs.trajectory_writer import TrajectoryWriter
from briskrl.envs.vector import Matchmaking, place


@dataclass
class _Game:
    """One environment, and who plays in its episode. An agent with no writer plays at random."""

    env: MultiAgentEnv
    index: int
    rng: np.random.Generator = field(default_factory=np.random.default_rng)
    is_over: bool = True
    is_full: bool = False  # whether one of its columns is
    side: int | None = None  # ours, unless we play them all
    is_against_random: bool = False
    slots: dict[int, tuple[TrajectoryWriter, int]] = field(default_factory=dict)  # with the column
    waiting: list[int] = field(default_factory=list)  # the agents that a policy is to act for
    drawn: dict[int, list[float]] = field(default_factory=dict)  # the others' actions


class TeamEnvs:
    """A game plays until one of its own columns is full, so it does so under any layout."""

    is_lockstep = False

    def __init__(self, envs: Mapping[int, MultiAgentEnv], matchmaking: Matchmaking) -> None:
        self.instances, self.games = list(envs), len(envs)
        self.finished: list[Episode] = []
        self._games = [_Game(env, index) for index, env in enumerate(envs.values())]
        self._agent_map = agent_map = self._games[0].env.agent_map
        self._matchmaking = matchmaking
        self._episodes: range | None = None
        self.step_cost = 1.0 if self._games[0].env.is_turn_based else float(len(agent_map.names))
        # For each writer, the agents that it may play.
        self._agents: list[list[int]] = []
        for writers in (matchmaking.policies, matchmaking.opponents):
            for agent, writer in enumerate(writers):
                self._agents += [[] for _ in range(writer + 1 - len(self._agents))]
                self._agents[writer].append(agent)
        self.names = [
            [f"{number} ({agent_map.names[agent]})" for number in envs for agent in agents]
            for agents in self._agents
        ]

    @property
    def lengths(self) -> list[int]:
        return [0 if game.is_over else game.env.length for game in self._games]

    def attach(self, writers: Sequence[TrajectoryWriter]) -> None:
        self._writers = writers

    def reset(self, instance: int, seed: int, episodes: range | None = None) -> None:
        self._episodes, rng = episodes, np.random.default_rng(seed)
        self._games[instance] = game = _Game(self._games[instance].env, instance, rng)
        game.env.seed(draw_seed(rng))

    def open(self) -> None:
        for game in self._games:
            game.is_full = False
            for writer, column in map(game.slots.__getitem__, game.waiting):
                writer.written.append(column)  # to act again, with the new weights

    def step(self) -> bool:
        games = [game for game in self._games if not game.is_full]
        for game in games:
            try:
                self._move(game)
            except FAULTS as error:
                raise raised(self._place(game), error) from error
        return bool(games)

    def _place(self, game: _Game) -> str:
        return place(self.instances[game.index], game.env.length, self._episodes)

    def _move(self, game: _Game) -> None:
        """One reset or step, which gives each agent at most one row."""
        if game.is_over:
            self._deal(game)
            turns = game.env.reset()
        else:
            actions = game.drawn
            for agent in game.waiting:
                writer, column = game.slots[agent]
                actions[agent] = writer.actions[column].tolist()
            turns = game.env.step(actions)
        self._record(game, turns, is_cut=False)

    def _record(self, game: _Game, turns: list[Turn], is_cut: bool) -> None:
        game.waiting, game.drawn, game.is_over = [], {}, game.env.is_over
        for turn in turns:
            if turn.agent in game.slots:
                writer, column = game.slots[turn.agent]
                row = writer.advance(column, turn.reward, turn.terminal, turn.last)
                game.env.show(turn, writer.rollout, row, column)
                game.is_full |= row == writer.rollout.length
                if not turn.last:
                    game.waiting.append(turn.agent)
            elif not turn.last:
                game.drawn[turn.agent] = game.env.random_action(turn, game.rng)
        if game.is_over:
            self.finished.append(self._episode(game, is_cut))

    def cut(self, games: Sequence[int]) -> None:
        for game in map(self._games.__getitem__, games):
            for writer, column in map(game.slots.__getitem__, game.waiting):
                writer.cut(column)
            try:
                is_cut, turns = bool(game.waiting or game.drawn), game.env.cut()
                self._record(game, turns, is_cut or not all(turn.terminal for turn in turns))
            except FAULTS as error:
                raise raised(self._place(game), error) from error

    def _deal(self, game: _Game) -> None:
        """In an evaluation, we take each side in turn."""
        shares, sides = self._matchmaking, len(self._agent_map.sides)
        draw, side = game.rng.random(), int(game.rng.integers(sides))
        side = self._episodes.start % sides if self._episodes else side
        game.side = side if draw < shares.random_share + shares.opponent_share else None
        game.is_against_random = draw < shares.random_share
        self._assign(game)

    def _assign(self, game: _Game) -> None:
        ours, others = self._ours(game), self._matchmaking.opponents
        game.slots = {}
        for agent, own in enumerate(self._matchmaking.policies):
            if agent in ours or not game.is_against_random:
                agents = self._agents[writer := own if agent in ours else others[agent]]
                column = game.index * len(agents) + bisect_left(agents, agent)
                game.slots[agent] = self._writers[writer], column

    def _ours(self, game: _Game) -> Sequence[int]:
        agent_map = self._agent_map
        return range(len(agent_map.names)) if game.side is None else agent_map.sides[game.side]

    def _episode(self, game: _Game, is_cut: bool) -> Episode:
        env, ours, match = game.env, self._ours(game), None
        info, is_progress = {}, not self._matchmaking.random_share or game.is_against_random
        if not self._episodes:
            info["Score is the mean of"] = float(sum(agent in env.returns for agent in ours))
            info |= {AGAINST_RANDOM: float(is_progress)} if self._matchmaking.random_share else {}
        if game.side is not None:  # a win is a higher return than every other side has
            scores = [env.score(agents) for agents in self._agent_map.sides]
            outcome = int(np.sign(scores.pop(game.side) - max(scores)))
            match = Match(self._agent_map.side_name(game.side), outcome)
        heads = self._writers[0].heads.reshape(self.games, -1)[game.index]
        row, score = int(heads.max(initial=1)), env.score(ours)
        info |= env.report()
        return Episode(row, game.index, env.length, score, score, info, is_cut, is_progress, match)

    def state(self, instance: int) -> State:
        game = self._games[instance]
        return {
            "environment": game.env.state(),
            "generator": game.rng.bit_generator.state,
            "lineup": [game.side, game.is_against_random],
            "waiting": list(game.waiting),
            "drawn": [[agent, list(map(float, action))] for agent, action in game.drawn.items()],
        }

    def restore(self, instance: int, state: State) -> None:
        game = self._games[instance]
        game.env.restore(state["environment"])
        game.rng.bit_generator.state, game.is_over = state["generator"], game.env.is_over
        game.side, game.is_against_random = state["lineup"]
        self._assign(game)
        game.waiting, game.drawn = [*map(int, state["waiting"])], dict(state["drawn"])
        if {*game.waiting, *game.drawn} != game.env.to_act or set(game.waiting) - game.slots.keys():
            raise ValueError("other agents were to act")

    def call(self, instance: int, call: Call) -> list[Any]:
        return [self._games[instance].env.call(call)]
