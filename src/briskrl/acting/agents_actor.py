"""The actor for environments with several agents. Each agent has a column of its policy's."""

from contextlib import ExitStack
from dataclasses import dataclass, field
from statistics import fmean
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np

from briskrl.acting.orders import OPPONENT, Report, call_each, parameter_shapes, progress_of
from briskrl.acting.tracks import Tracks
from briskrl.core.arrays import Arrays, Shapes, State, allocate
from briskrl.core.errors import FAULTS, place, raised
from briskrl.core.policies import of_policy, together
from briskrl.core.rollout import AGAINST_RANDOM, Episode
from briskrl.core.seeds import draw_seed, generator
from briskrl.envs.agents.environment import MultiAgentEnv, Turn
from briskrl.envs.task import EnvSettings

# For each row and agent. A rollout must end even while only opponents are moving.
_MOST_MOVES = 8


class Opponents(NamedTuple):
    """For self-play. In the games that are left, the policy takes every seat."""

    tracks: list[Tracks]  # of the earlier policies, whose rollouts are thrown away
    pool_share: float
    random_share: float


class _Seat(NamedTuple):
    tracks: Tracks
    column: int


@dataclass
class _Table:
    """One environment, and who sits where in its episode. An agent with no seat plays at random."""

    env: MultiAgentEnv
    index: int
    rng: np.random.Generator
    is_over: bool = True
    is_full: bool = False  # whether one of its columns is
    seats: dict[int, _Seat] = field(default_factory=dict)
    learners: tuple[int, ...] = ()
    shaped: dict[int, float] = field(default_factory=dict)
    waiting: list[int] = field(default_factory=list)  # the seated agents that are to act
    drawn: dict[int, list[float]] = field(default_factory=dict)  # the others' actions


class AgentsActor:
    """An environment plays until one of its own columns is full, so it does so under any actor."""

    def __init__(
        self,
        envs: dict[int, MultiAgentEnv],
        tracks: list[Tracks],
        opponents: Opponents | None,
        settings: EnvSettings,
        seed: int,
    ) -> None:
        """`envs` is keyed by consecutive numbers. `tracks` has one for each policy."""
        self._envs, self._first = list(envs.values()), min(envs)
        self._roster = roster = self._envs[0].roster
        self._own, self._opponents, self._settings = tracks, opponents, settings
        self._earlier = opponents.tracks if opponents else []
        self._scratch = [allocate(each.shapes()) for each in self._earlier]
        self._seats = [len(roster.agents_of(policy)) for policy in range(len(tracks))]
        self._places = [roster.agents_of(p).index(agent) for agent, p in enumerate(roster.policies)]
        self._undecided: dict[Tracks, list[int]] = {each: [] for each in (*tracks, *self._earlier)}
        self._episodes: list[Episode] = []
        self._start(seed)

    def _start(self, seed: int) -> None:
        self._tables = [
            _Table(env, index, generator(seed, "table", self._first + index))
            for index, env in enumerate(self._envs)
        ]
        for table in self._tables:
            table.env.seed(draw_seed(table.rng))
        for tracks in self._undecided:
            tracks.forget()

    def shapes(self) -> Shapes:
        earlier = together(parameter_shapes(tracks.selector) for tracks in self._earlier)
        own = together(tracks.shapes() for tracks in self._own)
        return own | {OPPONENT + name: shape for name, shape in earlier.items()}

    def work(self, arrays: Arrays) -> Report:
        started, stepping, self._episodes = perf_counter(), 0.0, []
        self._open(arrays)
        tables = self._tables
        for _ in range(_MOST_MOVES * self._own[0].rollout.length * len(self._places)):
            self._decide()
            if not (tables := [table for table in tables if not table.is_full]):
                break
            before = perf_counter()
            for table in tables:
                try:
                    self._move(table)
                except FAULTS as error:
                    where = place(self._first + table.index, table.env.length)
                    raise raised(where, error) from error
            stepping += perf_counter() - before
        self._decide()
        for tracks in self._undecided:
            tracks.close()
        self._episodes.sort(key=lambda episode: (episode.row, episode.env))
        first = self._first * self._seats[0]
        return Report(first, self._episodes, stepping, perf_counter() - started - stepping)

    def _open(self, arrays: Arrays) -> None:
        theirs = {k.removeprefix(OPPONENT): v for k, v in arrays.items() if k.startswith(OPPONENT)}
        for policy, tracks in enumerate(self._own):
            tracks.open(of_policy(policy, arrays))
        for policy, tracks in enumerate(self._earlier):
            tracks.open(self._scratch[policy] | of_policy(policy, theirs))
        for table in self._tables:
            table.is_full = False
            for tracks in self._undecided:
                seats = tracks.selector.width // len(self._tables)
                columns = slice(table.index * seats, (table.index + 1) * seats)
                tracks.selector.draw_noise(columns, table.rng, progress_of(arrays))
            for tracks, column in map(table.seats.__getitem__, table.waiting):
                self._undecided[tracks].append(column)  # again, with the new weights

    def _decide(self) -> None:
        for tracks, columns in self._undecided.items():
            if columns:
                tracks.decide(np.array(columns))
                columns.clear()

    def _move(self, table: _Table) -> None:
        """One reset or step, which gives each agent at most one row."""
        if table.is_over:
            self._seat(table)
            turns = table.env.reset()
        else:
            actions = table.drawn
            for agent in table.waiting:
                tracks, column = table.seats[agent]
                actions[agent] = tracks.actions[column].tolist()
            turns = table.env.step(actions)
        table.waiting, table.drawn, table.is_over = [], {}, table.env.is_over
        for turn in turns:
            if turn.agent in table.seats:
                self._record(table, turn)
            elif not turn.last:
                table.drawn[turn.agent] = table.env.random_action(turn, table.rng)
        if table.is_over:
            self._episodes.append(self._episode(table))

    def _record(self, table: _Table, turn: Turn) -> None:
        (tracks, column), reward = table.seats[turn.agent], self._settings.shape(turn.reward)
        row = tracks.advance(column, reward, turn.terminal, turn.last)
        table.env.show(turn, tracks.rollout, row, column)
        table.shaped[turn.agent] = table.shaped.get(turn.agent, 0.0) + reward
        table.is_full |= row == tracks.rollout.length
        if not turn.terminal:
            self._undecided[tracks].append(column)
        if not turn.last:
            table.waiting.append(turn.agent)

    def _seat(self, table: _Table) -> None:
        roster, others = self._roster, []
        table.learners, table.shaped, table.seats = tuple(range(len(roster.names))), {}, {}
        if opponents := self._opponents:
            draw, side = table.rng.random(), table.rng.integers(len(roster.sides))
            if draw < opponents.random_share + opponents.pool_share:
                table.learners = roster.sides[side]
                others = [] if draw < opponents.random_share else opponents.tracks
        for agent, policy in enumerate(roster.policies):
            if each := self._own if agent in table.learners else others:
                column = table.index * self._seats[policy] + self._places[agent]
                table.seats[agent] = _Seat(each[policy], column)

    def _episode(self, table: _Table) -> Episode:
        env, seats = table.env, self._seats[0]
        scored = [agent for agent in table.learners if agent in env.returns]
        info = {"Score is the mean of": float(len(scored))}
        is_progress = True
        if self._opponents and self._opponents.random_share:
            is_progress = len(table.seats) < len(self._places)
            info[AGAINST_RANDOM] = float(is_progress)
        row = self._own[0].heads[table.index * seats : (table.index + 1) * seats].max()
        return Episode(
            row=max(int(row), 1),
            env=(self._first + table.index) * seats,
            length=env.length,
            score=env.score(table.learners),
            shaped=fmean([table.shaped.get(agent, 0.0) for agent in scored] or [0.0]),
            info=info | env.report(),
            is_progress=is_progress,
        )

    def call(self, message: bytes) -> list[Any]:
        return call_each(self._envs, self._first, message)

    def state(self) -> State:
        """Games under way are not saved."""
        return {}

    def restore(self, state: State) -> int:
        self._start(state["seed"])
        return len(self._envs)

    def close(self) -> None:
        with ExitStack() as stack:
            for env in self._envs:
                stack.callback(env.close)
