"""The function h of Pohlen et al. 2018, which squeezes large values, and its inverse."""

import math

from briskrl.kernels.jit import kernel

_SLOPE = 1e-3  # keeps the inverse from growing without bound


@kernel
def rescale(x: float) -> float:
    return math.copysign(math.sqrt(abs(x) + 1) - 1, x) + _SLOPE * x


@kernel
def unscale(x: float) -> float:
    root = (math.sqrt(1 + 4 * _SLOPE * (abs(x) + 1 + _SLOPE)) - 1) / (2 * _SLOPE)
    return math.copysign(root * root - 1, x)
