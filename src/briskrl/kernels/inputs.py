"""Stored observations on their way into a network."""

from briskrl.core.arrays import Array, Doubles, Floats, Ints
from briskrl.kernels.jit import kernel


@kernel
def gather(
    stored: Array,
    age: Ints,
    cells: Ints,
    scaling: Doubles,
    differences: bool,
    inputs: Floats,
    offset: int,
) -> None:
    """Stacks and scales one part of each cell's observation into `inputs[:, offset:]`.

    The oldest comes first, and an episode's first observation stands in for those before it.
    With `differences`, each but the newest is replaced by its change to the next.
    """
    history = len(stored) - len(age)
    width, size = stored.shape[1], stored.shape[2]
    shift, scale, limit = scaling[0], scaling[1], scaling[2]
    for n in range(len(cells)):
        t, b = divmod(cells[n], width)
        for k in range(history + 1):
            source = stored[history + t - min(history - k, age[t, b]), b]
            target = inputs[n, offset + k * size :]
            for i in range(size):
                x = (source[i] - shift[i]) * scale[i]
                x = limit[i] if x > limit[i] else x
                target[i] = -limit[i] if x < -limit[i] else x
            if differences and k > 0:
                before = inputs[n, offset + (k - 1) * size :]
                for i in range(size):
                    before[i] = target[i] - before[i]


@kernel
def add_moments(samples: Array, picks: Ints, count: int, moments: Doubles) -> None:
    """Welford's update by the rows `picks`: `moments` is the mean and the summed square error."""
    mean, squares = moments[0], moments[1]
    for n in range(len(picks)):
        sample = samples[picks[n]]
        share = 1.0 / (count + n + 1)
        for i in range(len(mean)):
            error = sample[i] - mean[i]
            mean[i] += error * share
            squares[i] += error * error * (1.0 - share)
