"""Builds a network's input matrix from stored steps, on the CPU: stacking and scaling."""

import numpy as np

from briskrl.core.arrays import Array, Doubles, Floats, Ints
from briskrl.core.model import Steps
from briskrl.core.scaling import Scaling
from briskrl.core.specs import PRESENT, ModelSpec
from briskrl.kernels.jit import kernel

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
            back = stack - 1 - k
            row = history + t - (min(back, episode_step[t, b]) if back else 0)  # saves a cache miss
            start, before = u64(offset + k * size), u64(offset + (k - 1) * size)
            for i in range(size):
                x, limit = (stored[row, b, i] - scaling[0, i]) * scaling[1, i], scaling[2, i]
                x = limit if x > limit else x
                inputs[n, start + u64(i)] = -limit if x < -limit else x
            if differences and k > 0:
                for i in range(size):
                    earlier = inputs[n, before + u64(i)]
                    inputs[n, before + u64(i)] = inputs[n, start + u64(i)] - earlier


@kernel
def blank_padding(
    stored: Array, cells: Ints, start: int, rows: int, columns: int, inputs: Floats
) -> None:
    """Makes a set's rows of zeros so again after scaling, and keeps any real row from being so."""
    for n in range(len(cells)):
        t, b = divmod(cells[n], stored.shape[1])
        for first in range(start, start + rows * columns, columns):
            is_real = False
            for i in range(first, first + columns):
                is_real |= stored[t, b, u64(i)] != 0
            for i in range(first, first if is_real else first + columns):
                inputs[n, u64(i)] = 0
            if is_real and inputs[n, first] == 0:
                inputs[n, first] = PRESENT


class Inputs:
    """A row holds each part in turn, as [stack, *part.shape], and then the input columns."""

    def __init__(self, spec: ModelSpec, scaling: Scaling) -> None:
        self._stack, self._differences = spec.stack, spec.differences
        self._parts, self._columns = [], []
        self._sets = spec.sets.each if spec.sets else ()
        offset = 0
        for index, part in enumerate(spec.parts):
            self._parts.append((index, scaling.parts[index], offset))
            offset += spec.stack * part.size
        for column in spec.input_columns:
            self._columns.append((column, slice(offset, offset := offset + column.size)))
        self.room: Floats = np.zeros((0, spec.inputs), np.float32)  # starts with the result

    def __call__(self, steps: Steps, cells: Ints) -> Floats:
        """The result is overwritten by the next call."""
        inputs = self.buffer(len(cells))
        for index, scaling, offset in self._parts:
            gather(
                steps.observations[index],
                steps.episode_step,
                cells,
                scaling,
                self._stack,
                self._differences,
                inputs,
                offset,
            )
        for each in self._sets:
            blank_padding(steps.observations[0], cells, each.start, each.rows, each.columns, inputs)
        for column, span in self._columns:
            inputs[:, span] = steps.columns[column.name].reshape(-1, column.size)[cells]
        return inputs

    def buffer(self, count: int) -> Floats:
        if count > len(self.room):
            self.room = np.zeros((count, self.room.shape[1]), np.float32)
        return self.room if count == len(self.room) else self.room[:count]
