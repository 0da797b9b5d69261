"""Lagrange multipliers for limits on costs, set by a PI controller (Stooke et al. 2020).

It differs from the paper's in three ways, so that it needs no tuning. It steers each multiplier's
logarithm, which may then be of any size. Errors are in units of the cost's own spread. And time is
the share of the budget that has gone.
"""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from briskrl.core.arrays import Doubles, State
from briskrl.core.rollout import SUM, Episode

_PROPORTIONAL, _INTEGRAL = 1.5, 25.0
_OFFSET = 0.1  # it steers log(1 + multiplier / offset), so that 0 can be reached
_MOST = (1e6, 30.0)  # for raw rewards and for scaled ones. Any more would only take long to undo.
_FIRST = 1.0  # a cost starts out as weighty as the reward, so that no limit is overrun at once
_ERRORS = (-1.0, 2.0)
_MEMORY = np.array([[0.003], [0.05]])  # shares of the budget: for a cost's mean, and its spread
# The first memory stretches toward the second, to hold this many episodes. With fewer, a multiplier
# leaps with the luck of each, and keeps unsettling the policy.
_FEWEST = 16
_LONGEST_STEP = 0.005  # of the budget, so that a run of few rollouts doesn't overshoot
_MARGIN = 0.25  # deviations that it aims under the limit, so that some 100 episodes can confirm it
_LIMIT_SHARE = 0.25  # of the limit, in an error's unit, for a cost that hardly varies
_DRIFT = (0.1, 0.3)  # how far the greedy gap may move between evaluations: in units, and in itself


class Multipliers:
    def __init__(self, limits: Mapping[str, float], are_rewards_scaled: bool) -> None:
        self._top = math.log1p(_MOST[are_rewards_scaled] / _OFFSET)
        self._keys = [SUM + key for key in limits]
        self.signals = [f"Multiplier {number + 1}" for number in range(len(limits))]
        self._limits = np.array(list(limits.values()))
        # For each memory, the decayed count of episodes, sum of their costs and sum of squares.
        self._sums = np.zeros((3, len(_MEMORY), len(limits)))
        # The gap is what the greedy policy costs, less what it costs with its noise.
        self._steering = np.zeros((3, len(limits)))
        self._integral, self._gap, self.values = self._steering
        self._integral[:], self.values[:] = math.log1p(_FIRST / _OFFSET), _FIRST

    @property
    def weights(self) -> Doubles:
        """Of the reward's advantage or value, and then of each cost's."""
        weights: Doubles = np.r_[1.0, -self.values] / (1 + self.values.sum())
        return weights

    def add(self, episodes: Sequence[Episode], progress: float) -> None:
        """After a rollout, which took that share of the budget."""
        if episodes:
            costs = self._costs([episode.info for episode in episodes])
            self._sums += np.stack([(costs**power).sum(0) for power in range(3)])[:, None]
        if not self._sums[0].all():
            return
        mean, deviation, unit = self._lately()
        aim = self._limits - _MARGIN * deviation
        error, top = ((mean + self._gap - aim) / unit).clip(*_ERRORS), self._top
        error *= self._sums[2, 1] > 0  # a cost that hasn't been met says nothing of its price
        self._integral += _INTEGRAL * min(progress, _LONGEST_STEP) * error
        self._integral[:] = self._integral.clip(0, top)
        self.values[:] = _OFFSET * np.expm1((self._integral + _PROPORTIONAL * error).clip(0, top))
        decay = np.exp(-min(progress, _LONGEST_STEP) / _MEMORY)
        self._sums *= (_FEWEST / self._sums[0]).clip(decay, decay[-1])

    def evaluated(self, reports: Sequence[Mapping[str, float]]) -> None:
        """It is the greedy policy that must keep the limits. This is a step of a Kalman filter."""
        if not (reports and self._sums[0].all()):
            return
        costs, (mean, deviation, unit) = self._costs(reports), self._lately()
        drift = (_DRIFT[0] * unit + _DRIFT[1] * abs(self._gap)) ** 2
        noise = np.maximum(deviation, costs.std(0)) ** 2 / len(costs)
        self._gap += drift / (drift + noise) * (costs.mean(0) - mean - self._gap)

    def _costs(self, reports: Sequence[Mapping[str, float]]) -> Doubles:
        return np.array([[report.get(key, 0.0) for key in self._keys] for report in reports])

    def _lately(self) -> tuple[Doubles, Doubles, Doubles]:
        """The costs' means and deviations, and the units of their errors."""
        means, squares = self._sums[1:] / self._sums[0]
        deviation = np.sqrt(np.maximum(squares[1] - means[1] ** 2, 0))
        unit = deviation + _LIMIT_SHARE * abs(self._limits)
        return means[0], deviation, np.maximum(unit, 1e-100)

    def state(self) -> State:
        return {"sums": self._sums, "steering": self._steering}

    def restore(self, state: State) -> None:
        self._sums[:], self._steering[:] = state["sums"], state["steering"]
