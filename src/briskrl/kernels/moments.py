"""Running statistics by Welford's method."""

import math

import numpy as np

from briskrl.core.arrays import Array, Doubles, Ints
from briskrl.kernels.jit import kernel


@kernel
def add_moments(samples: Array, picks: Ints, count: int, moments: Doubles) -> None:
    """Adds the rows `picks`: `moments` is the mean and the summed square error."""
    mean, squares = moments[0], moments[1]
    for n in range(len(picks)):
        sample = samples[picks[n]]
        share = 1.0 / (count + n + 1)
        for i in range(len(mean)):
            error = sample[i] - mean[i]
            mean[i] += error * share
            squares[i] += error * error * (1.0 - share)


@kernel
def add_changes(samples: Array, picks: Ints, ahead: int, sums: Doubles) -> None:
    """Adds the squared change from each of the rows `picks` to the one `ahead` of it."""
    for n in range(len(picks)):
        before, after = samples[picks[n]], samples[picks[n] + ahead]
        for i in range(len(sums)):
            change = np.float64(after[i]) - before[i]
            sums[i] += change * change


@kernel
def add_spread(samples: Doubles, count: int, spread: Doubles) -> int:
    """`spread` is the mean, summed square error, maximum and minimum of `count` earlier samples.

    Returns the first column that is not finite, or -1.
    """
    for n in range(len(samples)):
        for i in range(samples.shape[1]):
            x, share = samples[n, i], 1.0 / (count + n + 1)
            if not math.isfinite(x):
                return i
            if not count + n:
                spread[0, i], spread[1, i], spread[2, i], spread[3, i] = x, 0.0, x, x
            error = x - spread[0, i]
            spread[0, i] += error * share
            spread[1, i] += error * error * (1.0 - share)
            spread[2, i], spread[3, i] = max(spread[2, i], x), min(spread[3, i], x)
    return -1
