"""Keeps a stray value, such as a sensor's glitch, from setting a normaliser's scale for good.

A value far beyond all the others is clipped, until values of that size have recurred.
"""

import numpy as np

from briskrl.core.arrays import Array, Doubles, Floats, Ints, State
from briskrl.core.errors import warn
from briskrl.core.rollout import Rollout
from briskrl.kernels.jit import kernel

# A glitch may strike every instance of an environment, so a few dozen prove nothing.
_MOST_OUTLIERS, _OUTLIER_SHARE = 32, 1e-4  # of one feature, before they count as real
_FENCE = 10.0  # times a feature's range, beyond that range
_CONSTANT_FENCE = 1000.0  # times the size, or 1, of a feature that has never varied

_REWARD_FENCE, _REWARD_CLIP = 1e4, 10.0  # times the largest reward
_REPEATS, _MOST_REWARDS = 3, 64  # from one environment, or from all, that count as real


def first_fences(samples: Array) -> Doubles:
    """For each feature: the least and the greatest value that is trusted, and its outliers since.

    With nothing earlier to judge them by, the most extreme samples are not trusted yet.
    """
    trimmed = min((len(samples) + 1) // 4, _MOST_OUTLIERS)
    ranks = [trimmed, len(samples) - 1 - trimmed]
    fences = np.zeros((3, samples.shape[1]))
    fences[:2] = np.partition(samples, ranks, axis=0)[ranks]
    return fences


@kernel
def clip_outliers(sample: Doubles, count: int, fences: Doubles) -> None:
    """Clips the outliers of the sample that follows `count` others. The rest widen `fences`."""
    for i in range(len(sample)):
        x, low, high = sample[i], fences[0, i], fences[1, i]
        if low <= x <= high:
            continue
        reach = _FENCE * (high - low) if high > low else _CONSTANT_FENCE * max(abs(low), 1.0)
        if x < low - reach or x > high + reach:
            fences[2, i] += 1
            if fences[2, i] <= _MOST_OUTLIERS + _OUTLIER_SHARE * count:
                sample[i] = min(max(x, low), high)
                continue
            fences[2, i] = 0
        fences[0, i], fences[1, i] = min(x, low), max(x, high)


@kernel
def add_clipped_moments(
    samples: Array, picks: Ints, count: int, moments: Doubles, fences: Doubles
) -> None:
    """As `add_moments`, with outliers clipped."""
    mean, squares, low, high = moments[0], moments[1], fences[0], fences[1]
    sample = np.empty(len(mean))
    for n in range(len(picks)):
        row, beyond = samples[picks[n]], 0
        for i in range(len(mean)):
            sample[i] = row[i]
            beyond += (sample[i] < low[i]) | (sample[i] > high[i])
        if beyond:
            clip_outliers(sample, count + n, fences)
        share = 1.0 / (count + n + 1)
        for i in range(len(mean)):
            error = sample[i] - mean[i]
            mean[i] += error * share
            squares[i] += error * error * (1.0 - share)


@kernel
def largest_size(rewards: Floats) -> float:
    largest = 0.0
    for reward in rewards.flat:
        largest = max(largest, abs(np.float64(reward)))
    return largest


class RewardOutliers:
    """Clips the rewards themselves: left out of the scale alone, one would swamp the targets.

    A clipped reward is still by far the largest, so a real one is pursued until it has recurred.
    """

    def __init__(self) -> None:
        self.largest = 0.0  # size of a reward that is trusted
        self._suspects: list[tuple[float, int]] = []  # each one's size and environment

    def clip(self, rollout: Rollout) -> None:
        """In place. Episodes' scores stay as they were."""
        if largest_size(rollout.reward) <= self.largest:
            return
        rewards, cells = rollout.reward, rollout.steps()
        sizes = np.abs(rewards[1:].take(cells), dtype=np.float64)
        self._trust(sizes)
        is_new, is_beyond = not self._suspects, sizes > self.largest
        envs = rollout.first + cells[is_beyond] % rollout.width
        self._suspects += zip(sizes[is_beyond].tolist(), envs.tolist(), strict=True)
        self._trust_recurring()
        # Row 0 too, which repeats the last row of the rollout before.
        is_outlier, limit = np.abs(rewards) > self._fence, _REWARD_CLIP * self.largest or 1.0
        if is_new and self._suspects:
            warn(
                f"a reward of size {self._suspects[0][0]:.3g} is far beyond all the others. "
                f"Until such rewards recur, they are learned from as {limit:.3g}. Scores stay raw."
            )
        rewards[is_outlier] = np.copysign(limit, rewards[is_outlier])

    @property
    def _fence(self) -> float:
        return _REWARD_FENCE * max(self.largest, 1.0)

    def _trust(self, sizes: Doubles) -> None:
        while (within := sizes[sizes <= self._fence].max(initial=0.0)) > self.largest:
            self.largest = float(within)

    def _trust_recurring(self) -> None:
        while self._suspects:
            sizes, envs = map(np.array, zip(*self._suspects, strict=True))
            self._trust(sizes)
            sizes, envs = sizes[sizes > self.largest], envs[sizes > self.largest]
            self._suspects = list(zip(sizes.tolist(), envs.tolist(), strict=True))
            if len(sizes) <= _MOST_REWARDS and np.bincount(envs).max(initial=0) < _REPEATS:
                return
            self.largest = float(sizes.min())

    def state(self) -> State:
        return {"largest": self.largest, "suspects": [list(each) for each in self._suspects]}

    def restore(self, state: State) -> None:
        self.largest = float(state["largest"])
        self._suspects = [(float(size), int(env)) for size, env in state["suspects"]]
