"""Stacking and scaling as tensor operations, for a GPU and for export. `gather` is the kernel."""

import torch
from torch import Tensor


def scaled(observations: Tensor, scaling: Tensor) -> Tensor:
    shift, scale, limit = scaling[0], scaling[1], scaling[2]
    # Not `clamp`, which ONNX can't give a limit for each element.
    return torch.minimum(torch.maximum((observations - shift) * scale, -limit), limit).float()


def stacked(frames: Tensor, differences: bool) -> Tensor:
    """Takes [batch, stack, size], with the oldest frame first."""
    if differences:
        frames = torch.cat([frames[:, 1:] - frames[:, :-1], frames[:, -1:]], 1)
    return frames.flatten(1)
