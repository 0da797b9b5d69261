"""A batch of environments, for the collector and for trials. No Python runs for each copy."""

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from briskrl.core.arrays import Ints, State
from briskrl.core.errors import FAULTS, raised
from briskrl.core.protocols import Baseline, Call
from briskrl.core.rollout import Episode, Rollout
from briskrl.core.seeds import draw_seed
from briskrl.core.specs import COSTS, CRITIC_INPUTS
from briskrl.envs.adapters.batched.environment import BatchedEnv
from briskrl.envs.results import RAW_SCORE
from briskrl.envs.trajectory_writer import TrajectoryWriter

_CHEAPER = 4  # a wide batch's copy steps about this many times as fast as it is trained on
_FIRST = np.zeros(1, np.int64)


class BatchEnvs:
    """A rollout ends when any column is full.

    Few batches can reset one copy. So a copy whose episode is cut is parked: it plays on unrecorded
    until it ends by itself. Once half are parked, no episode begins until the whole batch is reset.
    """

    is_lockstep = False

    def __init__(self, batch: BatchedEnv) -> None:
        self.instances, self.games = [0], batch.width
        self.names = [[str(copy) for copy in range(batch.width)]]
        self.step_cost = min(batch.width, _CHEAPER + batch.width / _CHEAPER)
        self.finished: list[Episode] = []
        self.lengths = np.zeros(batch.width, np.int64)
        self._batch, self._all = batch, np.arange(batch.width)
        self._scores, self._returns = np.zeros((2, batch.width))
        self._sums = np.zeros_like(batch.latest)
        self._is_parked = np.zeros(batch.width, bool)
        self._playing = self._all

    def attach(self, writers: Sequence[TrajectoryWriter]) -> None:
        (self._writer,) = writers

    def reset(self, instance: int, seed: int, episodes: range | None = None) -> None:
        self._seeds, self._episodes = np.random.default_rng(seed), episodes
        self._resets = -1  # of the batch, as of our own last one

    def open(self) -> None:
        if self._resets != self._batch.resets:  # it is new, or evaluation has borrowed it
            self._writer.forget()
            self._playing = self._all[:0]
        else:
            self._writer.written.append(np.flatnonzero(self._writer.heads == 0))

    def step(self) -> bool:
        writer = self._writer
        if writer.heads.max() >= writer.rollout.length:
            return False
        try:
            if not len(self._playing):
                self._reset_all()
            elif not (len(restarted := self._batch.restart()) and self._restart(restarted)):
                self._step()
        except FAULTS as error:
            where = "the batch of environments" + ", in evaluation" * bool(self._episodes)
            raise raised(where, error) from error
        return True

    def _reset_all(self) -> None:
        self._batch.reset(draw_seed(self._seeds))
        self._resets, self._is_draining = self._batch.resets, bool(self._episodes)
        self._scores[:] = self._returns[:] = self._sums[:] = self.lengths[:] = 0
        self._is_parked[:], self._playing = False, self._all
        self._is_resetting = np.zeros(self.games, bool)  # in next-step mode
        self._park(self._all[len(self._episodes or self._all) :])
        self._write(self._playing)

    def _restart(self, copies: Ints) -> bool:
        """For those that now show a first observation. Returns whether any has a row for it."""
        self._is_resetting[copies] = False
        if self._playing is not self._all:
            copies = copies[~self._is_parked[copies]]
        if len(copies):
            self._write(copies)
        return bool(len(copies))

    def _step(self) -> None:
        batch, playing = self._batch, self._playing
        actions = self._writer.actions
        outcome = batch.step(actions) if playing is self._all else batch.step_some(actions, playing)
        copies = slice(None) if playing is self._all else playing
        rewards, terminal, last, raw = (each[copies] for each in outcome)
        self._scores[copies] += raw
        self._returns[copies] += rewards
        self.lengths[copies] += ~self._is_resetting[copies]
        if self._sums.size:
            self._sums[copies] += batch.latest[copies]
        self._write(playing, rewards, terminal, last, is_step=True)
        self._is_resetting = outcome.last
        if len(ended := playing[np.flatnonzero(last)]):
            self._finish(ended, is_cut=False)
        if self._is_draining:
            self._park(ended)
        elif playing is not self._all:
            self._park(np.flatnonzero(outcome.last & self._is_parked), is_parked=False)

    def _write(
        self,
        copies: Ints,
        reward: Any = 0.0,
        terminal: Any = False,
        last: Any = False,
        is_step: bool = False,
    ) -> None:
        rollout = self._writer.rollout
        cells = self._writer.advance(copies, reward, terminal, last) * rollout.width + copies
        parts = (part[rollout.history :] for part in rollout.observations)
        stored = [*parts, rollout.columns.get(CRITIC_INPUTS), rollout.mask]
        if (costs := rollout.columns.get(COSTS)) is not None:
            latest = self._batch.latest[copies, : self._batch.summed.costs]
            costs.reshape(-1, costs.shape[2])[cells] = latest if is_step and latest.size else 0
        for array, shown in zip(stored, self._batch.shown, strict=True):
            if shown.size and array is not None:
                rows = shown if copies is self._all else shown[copies]
                array.reshape(-1, shown.shape[1])[cells] = rows

    def cut(self, games: Sequence[int]) -> None:
        copies = np.asarray(games)
        self._writer.cut(copies)
        self._finish(copies, is_cut=True)
        self._park(copies)
        self._is_draining |= 2 * len(self._playing) <= self.games

    def _park(self, copies: Ints, is_parked: bool = True) -> None:
        if len(copies):
            self._is_parked[copies] = is_parked
            self._playing = np.flatnonzero(~self._is_parked) if self._is_parked.any() else self._all

    def _finish(self, copies: Ints, is_cut: bool) -> None:
        totals = (self.lengths, self._scores, self._returns)
        columns = (self._writer.heads[copies], copies, *(each[copies] for each in totals))
        flags = [is_cut] * len(copies)
        reports = self._batch.reports(copies)
        if self._sums.size:
            sums = map(self._batch.summed.report, self._sums[copies].tolist())
            reports = [*map(operator.or_, sums, reports)]
        self.finished += map(Episode, *(each.tolist() for each in columns), reports, flags)
        for each in (*totals, self._sums):
            each[copies] = 0

    def state(self, instance: int) -> State | None:
        return None  # a batch has no way to give its state

    def restore(self, instance: int, state: State) -> None:
        raise ValueError("a batch can't be saved")

    def call(self, instance: int, call: Call) -> list[Any]:
        return self._batch.call(call)


class FirstCopy:
    """The first copy as one environment, for trials. Each reset is of the whole batch."""

    def __init__(self, batch: BatchedEnv) -> None:
        self.batch = batch
        self._score = 0.0
        self.seed(0)

    def seed(self, seed: int) -> None:
        self._seeds = np.random.default_rng(seed)

    def reset(self) -> None:
        self._score = 0.0
        self.batch.reset(draw_seed(self._seeds), is_trial=True)

    def step(self, action: list[float]) -> tuple[float, bool, bool]:
        self.batch.restart()
        rewards, terminal, last, raw = self.batch.step_some(np.array([action], np.float32), _FIRST)
        self._score += float(raw[0])
        return float(rewards[0]), bool(terminal[0]), bool(last[0])

    def show(self, rollout: Rollout, row: int, column: int) -> None:
        *parts, _, mask = self.batch.shown
        for stored, part in zip(rollout.observations, parts, strict=True):
            stored[rollout.history + row, column] = part[0]
        rollout.mask[row, column] = mask[0]

    def numbers(self) -> dict[str, float]:
        return self.batch.reports(_FIRST)[0]

    def report(self) -> dict[str, float]:
        return self.numbers() | {RAW_SCORE: self._score}

    def follow(self, baseline: Baseline) -> None:
        self.batch.follow(baseline)

    def call(self, call: Call) -> Any:
        return self.batch.call(call)

    def close(self) -> None:
        self.batch.close()

    def state(self) -> State:
        """A batch's episodes can't be saved."""
        return {}

    def restore(self, state: State) -> None:
        self.reset()
