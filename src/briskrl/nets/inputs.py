"""Builds a network's input matrix from stored steps."""

import numpy as np

from briskrl.core.arrays import Floats, Ints
from briskrl.core.rollout import Steps
from briskrl.core.scaling import Scaling
from briskrl.core.specs import ModelSpec
from briskrl.kernels.inputs import gather


class Inputs:
    """A row holds each part in turn, as [stack, *part.shape], and then any goal."""

    def __init__(self, spec: ModelSpec, scaling: Scaling) -> None:
        self._stacking = (spec.stack, spec.differences)
        self._goal = spec.goal_inputs
        self._parts = []
        offset = 0
        for index, part in enumerate(spec.parts):
            self._parts.append((index, scaling.parts[index], offset))
            offset += spec.stack * part.size
        self._buffer: Floats = np.zeros((0, spec.inputs), np.float32)

    def __call__(self, steps: Steps, cells: Ints) -> Floats:
        """The result is overwritten by the next call."""
        inputs = self.room(len(cells))
        for index, scaling, offset in self._parts:
            stored = steps.observations[index]
            gather(stored, steps.episode_step, cells, scaling, *self._stacking, inputs, offset)
        if self._goal:
            inputs[:, -self._goal :] = steps.goal.reshape(-1, self._goal)[cells]
        return inputs

    def room(self, count: int) -> Floats:
        if count > len(self._buffer):
            self._buffer = np.zeros((count, self._buffer.shape[1]), np.float32)
        return self._buffer if count == len(self._buffer) else self._buffer[:count]
