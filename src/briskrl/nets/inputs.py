"""Builds a network's input matrix from a rollout."""

import numpy as np

from briskrl.core.arrays import Floats, Ints
from briskrl.core.rollout import Rollout
from briskrl.core.scaling import Scaling
from briskrl.core.specs import ModelSpec
from briskrl.kernels.inputs import gather


class Inputs:
    """A row holds each part in turn, as [stack, *part.shape]."""

    def __init__(self, spec: ModelSpec, scaling: Scaling) -> None:
        self._differences = spec.differences
        self._parts = []
        offset = 0
        for index, part in enumerate(spec.parts):
            self._parts.append((index, scaling.parts[index], offset))
            offset += spec.stack * part.size
        self._buffer: Floats = np.zeros((0, spec.inputs), np.float32)

    def __call__(self, rollout: Rollout, cells: Ints) -> Floats:
        """The result is overwritten by the next call."""
        if len(cells) > len(self._buffer):
            self._buffer = np.zeros((len(cells), self._buffer.shape[1]), np.float32)
        for index, scaling, offset in self._parts:
            stored = rollout.observations[index]
            gather(stored, rollout.age, cells, scaling, self._differences, self._buffer, offset)
        return self._buffer if len(cells) == len(self._buffer) else self._buffer[: len(cells)]
