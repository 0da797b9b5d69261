"""LayerNorm (Ba et al. 2016), on flat rows. Its weights are the gains and then the biases."""

import numpy as np

from briskrl.core.arrays import Floats
from briskrl.kernels.jit import kernel

f32, u64 = np.float32, np.uint64  # an unsigned index can't wrap around, so its loop vectorises
EPSILON = f32(1e-5)


@kernel
def _moments(units: Floats, start: np.uint64, width: np.uint64) -> tuple[np.float32, np.float32]:
    """The mean, and one over the deviation."""
    mean, squares = f32(0), f32(0)
    for j in range(width):
        mean += units[start + u64(j)]
    mean /= f32(width)
    for j in range(width):
        squares += (units[start + u64(j)] - mean) * (units[start + u64(j)] - mean)
    return mean, f32(1) / np.sqrt(squares / f32(width) + EPSILON)


@kernel
def normalize(weights: Floats, units: Floats, result: Floats) -> None:
    width = u64(len(weights) // 2)
    for row in range(len(result) // int(width)):
        start = u64(row) * width
        mean, scale = _moments(units, start, width)
        for j in range(width):
            normal = (units[start + u64(j)] - mean) * scale
            result[start + u64(j)] = normal * weights[u64(j)] + weights[width + u64(j)]


@kernel
def normalize_backward(
    weights: Floats, units: Floats, grads: Floats, unit_grads: Floats, gradient: Floats
) -> None:
    """`grads` are by the result. `gradient` is like `weights`, and is left out if it is empty."""
    width = u64(len(weights) // 2)
    gradient[:] = 0
    for row in range(len(grads) // int(width)):
        start = u64(row) * width
        mean, scale = _moments(units, start, width)
        level, tilt = f32(0), f32(0)
        for j in range(width):
            grad = grads[start + u64(j)] * weights[u64(j)]
            level += grad
            tilt += grad * (units[start + u64(j)] - mean)
        level, tilt = level / f32(width), tilt * scale * scale / f32(width)
        for j in range(width):
            grad = grads[start + u64(j)] * weights[u64(j)]
            unit_grads[start + u64(j)] = scale * (
                grad - level - tilt * (units[start + u64(j)] - mean)
            )
        if len(gradient):
            for j in range(width):
                gradient[u64(j)] += grads[start + u64(j)] * (units[start + u64(j)] - mean) * scale
            for j in range(width):
                gradient[width + u64(j)] += grads[start + u64(j)]
