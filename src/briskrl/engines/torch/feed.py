"""Gets steps to a device, and never waits for it.

A GPU is sent frames as they are stored, from pinned memory, and stacks and scales them itself.
"""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor

from briskrl.core.arrays import Array, Ints
from briskrl.core.model import Steps
from briskrl.core.scaling import Scaling
from briskrl.core.specs import ModelSpec
from briskrl.engines.inputs import Inputs


def scaled(observations: Tensor, scaling: Tensor) -> Tensor:
    shift, scale, limit = scaling[0], scaling[1], scaling[2]
    # Not `clamp`, which ONNX can't give a limit for each element.
    return torch.minimum(torch.maximum((observations - shift) * scale, -limit), limit).float()


def stacked(frames: Tensor, differences: bool) -> Tensor:
    """Takes [batch, stack, size], with the oldest frame first."""
    if differences:
        frames = torch.cat([frames[:, 1:] - frames[:, :-1], frames[:, -1:]], 1)
    return frames.flatten(1)


class Feed:
    def __init__(self, spec: ModelSpec, scaling: Scaling, device: str) -> None:
        self._spec = spec
        self._scaling = scaling
        self._device = device
        self._on_host = Inputs(spec, scaling) if device in ("cpu", "mps") or spec.sets else None
        # By the id of the array, which is kept too so that its id stays its own.
        self._held: dict[int, tuple[Array, Tensor]] | None = None

    @contextmanager
    def reading(self, steps: Steps, cells: int) -> Iterator[None]:
        """If that many `cells` are most of the steps, each array is sent whole, and only once."""
        if not self._on_host and 2 * cells >= steps.episode_step.size:
            self._held = {}
        try:
            yield
        finally:
            self._held = None

    def send(self, array: Array) -> Tensor:
        if self._held and id(array) in self._held:
            return self._held[id(array)][1]
        tensor = torch.from_numpy(array)
        if self._device == "mps":  # it has no float64, and shares the host's memory
            return (tensor.float() if tensor.is_floating_point() else tensor).to("mps")
        # PyTorch reuses a pinned block, but not before the copy from it is done.
        tensor = tensor.pin_memory() if self._device.startswith("cuda") else tensor
        tensor = tensor.to(self._device, non_blocking=True)
        if self._held is not None:
            self._held[id(array)] = array, tensor
        return tensor

    def take(self, array: Array, cells: Ints) -> Tensor:
        if self._held is not None:
            return self.send(array).flatten(0, 1)[self.send(cells)]
        return self.send(array.reshape(array.shape[0] * array.shape[1], *array.shape[2:])[cells])

    def inputs(self, steps: Steps, cells: Ints) -> Tensor:
        """What `Inputs` makes."""
        if self._on_host:
            return self.send(self._on_host(steps, cells))
        spec, (rows, width), pieces = self._spec, steps.episode_step.shape, []
        back = np.minimum(np.arange(spec.stack)[::-1], steps.episode_step.take(cells)[:, None])
        for stored, scaling in zip(steps.observations, self._scaling.parts, strict=True):
            places = (cells[:, None] + (len(stored) - rows - back) * width) % (len(stored) * width)
            # Most GPUs are slow at float64, and pixels have no need of it.
            precision = torch.float32 if stored.dtype == np.uint8 else torch.float64
            frames = scaled(self.take(stored, places), self.send(scaling).to(precision))
            pieces.append(stacked(frames, spec.differences))
        for column in spec.input_columns:
            pieces.append(self.take(steps.columns[column.name], cells).float())
        return pieces[0] if len(pieces) == 1 else torch.cat(pieces, 1)
