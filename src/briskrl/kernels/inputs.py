"""Stored observations on their way into a network."""

import numpy as np

from briskrl.core.arrays import Array, Doubles, Floats, Ints
from briskrl.core.jit import kernel

u64 = np.uint64  # an unsigned index can't wrap around, so its loop vectorises


@kernel
def gather(
    stored: Array,
    episode_step: Ints,
    cells: Ints,
    scaling: Doubles,
    stack: int,
    differences: bool,
    inputs: Floats,
    offset: int,
) -> None:
    """Stacks and scales one part of each cell's observation into `inputs[:, offset:]`.

    The oldest comes first, and an episode's first observation stands in for those before it.
    With `differences`, each but the newest is replaced by its change to the next.

    A ring has no rows of history: there a negative row wraps around.
    """
    history = len(stored) - len(episode_step)
    width, size = stored.shape[1], stored.shape[2]
    for n in range(len(cells)):
        t, b = divmod(cells[n], width)
        for k in range(stack):
            row = history + t - min(stack - 1 - k, episode_step[t, b])
            start, before = u64(offset + k * size), u64(offset + (k - 1) * size)
            for i in range(size):
                x, limit = (stored[row, b, i] - scaling[0, i]) * scaling[1, i], scaling[2, i]
                x = limit if x > limit else x
                inputs[n, start + u64(i)] = -limit if x < -limit else x
            if differences and k > 0:
                for i in range(size):
                    earlier = inputs[n, before + u64(i)]
                    inputs[n, before + u64(i)] = inputs[n, start + u64(i)] - earlier
