"""What a run's scores say: how random play did, how it does now, and whether it once did better."""

from typing import NamedTuple

import numpy as np

from briskrl.core.arrays import Array, Doubles
from briskrl.insight.history import History
from briskrl.insight.levels import Level
from briskrl.insight.table import LENGTH, SCORE

_FEW = 16  # episodes, which a mean has if it can
_WINDOW, _TAIL = 0.05, 0.15  # shares of the steps: for a mean, and for "stayed down"
_FALLS = ((_TAIL, 1 / 3), (_WINDOW, 1 / 2))  # a share of the run, and of the gain that it has lost
_LEVEL = 0.01  # of the gain over random play
_RANDOM_EPSILON = 0.95


class Fall(NamedTuple):
    peak: Level
    peak_steps: int
    since: Level


class Scores:
    """For a history with at least one score."""

    def __init__(self, history: History) -> None:
        self._rows, self._values = history.table[SCORE][1:]
        self._steps = history.table.steps[self._rows]
        self.final = self._ending(_WINDOW)
        at_random = self._played_at_random(history)
        self.random = Level.of(self._values[at_random])
        lengths = history.table.dense(LENGTH)[self._rows[at_random]]
        self.random_length = float(np.nan_to_num(lengths).mean())

    def _ending(self, share: float) -> Level:
        count = np.count_nonzero(self._steps > (1 - share) * self._steps[-1])
        return Level.of(self._values[-max(int(count), min(_FEW, len(self._values) // 2), 1) :])

    def between(self, first: float, last: float) -> Level | None:
        """Of the episodes that ended from one step to another."""
        values = self._values[(self._steps >= first) & (self._steps <= last)]
        return Level.of(values) if len(values) else None

    def _played_at_random(self, history: History) -> Array:
        """The episodes that began before the policy had moved, or else the first few.

        Going by their ends would favour the short ones.
        """
        table = history.table
        is_random = (table.dense("training iter") == 0) | (table.dense("epsilon") > _RANDOM_EPSILON)
        leading = int(np.logical_and.accumulate(is_random).sum())
        lengths = np.nan_to_num(table.dense(LENGTH)[self._rows])
        starts = self._steps - lengths * history.number("num_envs", 1)
        count = np.count_nonzero(starts < table.steps[leading - 1]) if leading else 0
        count = min(max(int(count), _FEW), max(1, len(starts) // 2))
        return np.argpartition(starts, count - 1)[:count]

    def last_two_stretches(self) -> tuple[Level, Level] | None:
        starts = self._steps.searchsorted((1 - _TAIL * np.array([2, 1])) * self._steps[-1])
        _, before, last = np.split(self._values, starts)
        return (Level.of(before), Level.of(last)) if len(before) and len(last) else None

    def levelled_at(self) -> int | None:
        """The step by which the score had all but reached its level over the last half."""
        half = self._steps > self._steps[-1] / 2
        if np.count_nonzero(half) < 2 * _FEW:
            return None
        level = max(float(self._values[half].mean()), self._ending(_TAIL).mean)
        width = max(_FEW, round(_WINDOW * len(self._values)))
        sums = np.concatenate([[0], self._values.cumsum()])
        means = (sums[width:] - sums[:-width]) / width
        reached = np.flatnonzero(means >= level - _LEVEL * (level - self.random.mean))
        return int(self._steps[reached[0] + width - 1]) if len(reached) else None

    def fall(self) -> Fall | None:
        """If the score rose clearly, and the end of the run has lost much of that."""
        values, steps = self._values, self._steps
        if len(values) < 2 * _FEW:
            return None
        ends = np.arange(_FEW, len(values) + 1)
        starts = np.minimum(steps.searchsorted(steps[ends - 1] - _WINDOW * steps[-1]), ends - _FEW)
        sums: Doubles = np.concatenate([[0], values.cumsum()])
        means = (sums[ends] - sums[starts]) / (ends - starts)
        best = int(means.argmax())
        peak = Level.of(values[starts[best] : ends[best]])
        gain = peak.mean - self.random.mean
        for share, loss in _FALLS:
            since = self._ending(share)
            lately = means[starts >= len(values) - since.episodes]
            is_down = since.mean < peak.mean - loss * gain and (lately < peak.mean - gain / 4).all()
            # The best of many means is high by chance too, so it must stand out further.
            if is_down and peak.is_above(self.random, 6) and peak.is_above(since, 6):
                return Fall(peak, int(steps[ends[best] - 1]), since)
        return None
