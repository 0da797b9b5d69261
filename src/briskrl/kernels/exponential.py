"""The exponential of many numbers at once. Unlike the C library's, it vectorises."""

import math
from typing import Any

import numpy as np
from numba import types

from briskrl.core.arrays import Floats
from briskrl.kernels.jit import kernel
from briskrl.kernels.simd import intrinsic

f32 = np.float32
_LEAST, _MOST = -87.0, 88.0  # within which the result is a normal float32
_LOG_2 = math.log(2)
_TAYLOR = tuple(1 / math.factorial(n) for n in range(8))


@intrinsic
def _from_bits(typing: Any, bits: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.bitcast(arguments[0], context.get_value_type(types.float32))

    return types.float32(types.int32), emit


@kernel
def exponentials(values: Floats) -> Floats:
    """Of a matrix, as a power of 2 times a series. The relative error is under 3e-7."""
    result = np.empty(values.shape, f32)
    given, flat, c = values.reshape(-1), result.reshape(-1), _TAYLOR
    for i in range(len(flat)):
        x = f32(_LEAST) if given[i] < _LEAST else given[i]
        x = f32(_MOST) if x > _MOST else x
        power = np.floor(x * f32(1 / _LOG_2) + f32(0.5))
        r = f32(np.float64(x) - np.float64(power) * _LOG_2)
        series = ((f32(c[7]) * r + f32(c[6])) * r + f32(c[5])) * r + f32(c[4])
        series = (((series * r + f32(c[3])) * r + f32(c[2])) * r + f32(1)) * r + f32(1)
        scale = _from_bits(np.int32((np.int32(power) + 127) << 23))
        flat[i] = f32(0) if given[i] < _LEAST else series * scale
    return result
