"""Gets steps to a device, and never waits for it.

A GPU is sent frames as they are stored, from pinned memory, and stacks and scales them itself.
"""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor

from briskrl.core.arrays import Array, Ints
from briskrl.core.rollout import Steps
from briskrl.core.scaling import Scaling
from briskrl.core.specs import ModelSpec
from briskrl.nets.inputs import Inputs


class Feed:
    def __init__(self, spec: ModelSpec, scaling: Scaling, device: str) -> None:
        self._spec = spec
        self._scaling = scaling
        self._device = device
        self._on_host = Inputs(spec, scaling) if device == "cpu" else None
        self._held: dict[int, Tensor] = {}  # by the id of the array

    @contextmanager
    def holding(self, arrays: Iterable[Array]) -> Iterator[None]:
        """Sends these once, for many minibatches. They must not change meanwhile."""
        if not self._on_host:
            self._held = {id(a): self.send(a) for a in (*arrays, *self._scaling.parts)}
        try:
            yield
        finally:
            self._held = {}

    def send(self, array: Array) -> Tensor:
        if id(array) in self._held:
            return self._held[id(array)]
        tensor = torch.from_numpy(array)
        # PyTorch reuses a pinned block, but not before the copy from it is done.
        tensor = tensor.pin_memory() if self._device == "cuda" else tensor
        return tensor.to(self._device, non_blocking=True)

    def take(self, array: Array, cells: Ints) -> Tensor:
        if id(array) in self._held:
            return self.send(array).flatten(0, 1)[self.send(cells)]
        return self.send(array.reshape(array.shape[0] * array.shape[1], *array.shape[2:])[cells])

    def inputs(self, steps: Steps, cells: Ints) -> Tensor:
        """What `Inputs` makes."""
        if self._on_host:
            return torch.from_numpy(self._on_host(steps, cells))
        spec, (rows, width), pieces = self._spec, steps.episode_step.shape, []
        back = np.minimum(np.arange(spec.stack)[::-1], steps.episode_step.take(cells)[:, None])
        for stored, scaling in zip(steps.observations, self._scaling.parts, strict=True):
            places = (cells[:, None] + (len(stored) - rows - back) * width) % (len(stored) * width)
            # Most GPUs are slow at float64, and pixels have no need of it.
            precision = torch.float32 if stored.dtype == np.uint8 else torch.float64
            shift, scale, limit = self.send(scaling).to(precision)
            frames = ((self.take(stored, places) - shift) * scale).clamp(-limit, limit).float()
            if spec.differences:
                frames = torch.cat([frames.diff(dim=1), frames[:, -1:]], 1)
            pieces.append(frames.flatten(1))
        if spec.goal_inputs:
            pieces.append(self.take(steps.goal, cells))
        return pieces[0] if len(pieces) == 1 else torch.cat(pieces, 1)
