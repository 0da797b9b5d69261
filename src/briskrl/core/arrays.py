"""The array types that pass between parts, and flat dicts of several policies' arrays.

In those, the first policy's names are plain. Those of policy 1 end in "@1", and so on.
"""

from collections.abc import Iterable, Mapping
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Bools = NDArray[np.bool_]
Bytes = NDArray[np.uint8]
Ints = NDArray[np.int64]
Floats = NDArray[np.float32]
Doubles = NDArray[np.float64]

CACHE_LINE = 64  # bytes

Arrays = dict[str, Array]
Shapes = dict[str, tuple[tuple[int, ...], str]]
"""The shape and dtype of each named array: enough for a pool to allocate them."""

State = dict[str, Any]
"""A tree of dicts and lists whose leaves are arrays and JSON scalars."""
Value = TypeVar("Value")


def aligned(count: int, dtype: str) -> Array:
    """Zeros that start on a cache line."""
    buffer = np.zeros(count * np.dtype(dtype).itemsize + CACHE_LINE, np.uint8)
    return buffer[-buffer.ctypes.data % CACHE_LINE :][: len(buffer) - CACHE_LINE].view(dtype)


def allocate(shapes: Shapes) -> Arrays:
    return {name: np.zeros(shape, dtype) for name, (shape, dtype) in shapes.items()}


def for_policy(policy: int, values: Mapping[str, Value]) -> dict[str, Value]:
    """By the names that they have among several policies' values."""
    return {f"{name}@{policy}" if policy else name: value for name, value in values.items()}


def together(each: Iterable[Mapping[str, Value]]) -> dict[str, Value]:
    return {
        name: value
        for policy, values in enumerate(each)
        for name, value in for_policy(policy, values).items()
    }


def of_policy(policy: int, values: dict[str, Value]) -> dict[str, Value]:
    """That policy's values by their plain names, with any that all policies share."""
    if not policy:
        return values
    mark = f"@{policy}"
    return values | {key.removesuffix(mark): values[key] for key in values if key.endswith(mark)}
