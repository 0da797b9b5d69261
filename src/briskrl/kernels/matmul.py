"""Matrix products. At a small network's sizes, BLAS spends a third of its time repacking."""

from typing import Any

import numpy as np

from briskrl.core.arrays import Floats
from briskrl.kernels.jit import kernel
from briskrl.kernels.simd import (
    SIDE,
    VECTOR,
    WIDE_VECTOR,
    add,
    add_product,
    count_of,
    load,
    store,
    transpose_square,
    wide_zeros,
    zeros,
)

_DEPTH = 64  # terms summed at a time, so that their rows of `right` stay in the nearest cache
_MOST_WEIGHTS = 50_000 if WIDE_VECTOR == VECTOR else 70_000  # past which BLAS is quicker
_FEW_ROWS = 16  # for which BLAS takes longer to repack a large matrix than to use it
_STREAMS = 8  # rows of a large matrix that are read side by side


@kernel
def _multiply_columns(
    left: Floats,
    strides: tuple[int, int],
    right: Floats,
    bias: Floats,
    result: Floats,
    j: int,
    zero: Any,
    panel: Floats,
) -> None:
    """From column `j`, for as many as `zero` has floats."""
    (rows, width), depth, (down, along) = result.shape, len(right), strides
    for start in range(0, depth, _DEPTH):
        stop = min(start + _DEPTH, depth)
        for k in range(start, stop):
            store(panel, (k - start) * count_of(zero), load(right, k * width + j, zero))
        for i0 in range(0, rows, 4):
            # Past the last row, the last is worked out again.
            i1, i2, i3 = min(i0 + 1, rows - 1), min(i0 + 2, rows - 1), min(i0 + 3, rows - 1)
            a = b = c = d = load(bias, j, zero) if len(bias) else zero
            if start:
                a, b = load(result, i0 * width + j, zero), load(result, i1 * width + j, zero)
                c, d = load(result, i2 * width + j, zero), load(result, i3 * width + j, zero)
            for k in range(start, stop):
                vector = load(panel, (k - start) * count_of(zero), zero)
                a = add_product(left, i0 * down + k * along, vector, a)
                b = add_product(left, i1 * down + k * along, vector, b)
                c = add_product(left, i2 * down + k * along, vector, c)
                d = add_product(left, i3 * down + k * along, vector, d)
            store(result, i0 * width + j, a)
            store(result, i1 * width + j, b)
            store(result, i2 * width + j, c)
            store(result, i3 * width + j, d)


@kernel
def aligned_floats(count: int) -> Floats:
    """They start on a cache line, since a load that straddles two costs double."""
    room = np.empty(count + VECTOR, np.float32)
    return room[VECTOR - np.int64(room.ctypes.data) // room.itemsize % VECTOR :][:count]


@kernel
def _multiply(
    left: Floats, strides: tuple[int, int], right: Floats, bias: Floats, result: Floats
) -> None:
    """result[i, j] = bias[j] + the sum over k of left[i * down + k * along] * right[k, j].

    `bias` may be empty. The width is a multiple of VECTOR.
    """
    panel, width = aligned_floats(_DEPTH * WIDE_VECTOR), result.shape[1]
    for j in range(0, width - WIDE_VECTOR + 1, WIDE_VECTOR):
        _multiply_columns(left, strides, right, bias, result, j, wide_zeros(), panel)
    for j in range(width - width % WIDE_VECTOR, width, VECTOR):
        _multiply_columns(left, strides, right, bias, result, j, zeros(), panel)


@kernel
def transpose(matrix: Floats, result: Floats) -> None:
    rows, columns = matrix.shape
    if min(rows, columns) < SIDE:
        for i in range(rows):
            for j in range(columns):
                result[j, i] = matrix[i, j]
        return
    for top in range(0, rows, SIDE):
        for left in range(0, columns, SIDE):
            i, j = min(top, rows - SIDE), min(left, columns - SIDE)  # the last squares overlap
            transpose_square(matrix, i * columns + j, result, j * rows + i)


def is_by_row(fan_in: int, fan_out: int) -> bool:
    """Whether `apply` gives a row the same result in any batch."""
    return not fan_out % VECTOR and fan_in * fan_out <= _MOST_WEIGHTS


@kernel
def apply(below: Floats, matrix: Floats, bias: Floats, above: Floats) -> None:
    """above = below @ matrix.T + bias. `bias` may be empty."""
    fan_out, fan_in = matrix.shape
    if fan_out % VECTOR or matrix.size > _MOST_WEIGHTS:
        np.dot(below, matrix.T, above)
        for n in range(len(above)):
            for j in range(min(fan_out, len(bias))):
                above[n, j] += bias[j]
        return
    turned = np.empty((fan_in, fan_out), np.float32)
    transpose(matrix, turned)
    _multiply(below, (fan_in, 1), turned, bias, above)


@kernel
def by_weights(above: Floats, below: Floats, result: Floats) -> None:
    """result = above.T @ below."""
    fan_out, fan_in = result.shape
    if result.size > _MOST_WEIGHTS or (fan_in % VECTOR and fan_out % VECTOR):
        np.dot(above.T, below, result)
    elif fan_in % VECTOR:
        turned = np.empty((fan_in, fan_out), np.float32)
        _multiply(below, (1, fan_in), above, result[0, :0], turned)
        transpose(turned, result)
    else:
        _multiply(above, (1, fan_out), below, result[0, :0], result)


@kernel
def by_inputs(above: Floats, matrix: Floats, result: Floats) -> None:
    """result = above @ matrix."""
    if matrix.shape[1] % VECTOR or matrix.size > _MOST_WEIGHTS:
        np.dot(above, matrix, result)
    else:
        _multiply(above, (above.shape[1], 1), matrix, result[0, :0], result)


@kernel
def by_inputs_again(above: Floats, matrix: Floats, result: Floats, turn: int) -> None:
    """As `by_inputs`, for an aligned matrix that is used again and again: it is read in place.

    Every other `turn` reads it from the end, which the turn before has left in the cache.
    """
    (rows, depth), width = above.shape, matrix.shape[1]
    if matrix.size <= _MOST_WEIGHTS or rows > _FEW_ROWS or width % WIDE_VECTOR or depth % _STREAMS:
        by_inputs(above, matrix, result)
        return
    result[:], zero = 0, wide_zeros()
    for done in range(0, depth, _STREAMS):
        start = depth - _STREAMS - done if turn % 2 else done
        for j in range(0, width, WIDE_VECTOR):
            for i0 in range(0, rows, 2):
                i1 = min(i0 + 1, rows - 1)
                a, b = load(result, i0 * width + j, zero), load(result, i1 * width + j, zero)
                for k in range(start, start + _STREAMS):
                    vector = load(matrix, k * width + j, zero)
                    a = add_product(above, i0 * depth + k, vector, a)
                    b = add_product(above, i1 * depth + k, vector, b)
                store(result, i0 * width + j, a)
                store(result, i1 * width + j, b)


@kernel
def column_sums(matrix: Floats, sums: Floats) -> None:
    rows, width = matrix.shape
    for j in range(0, width - VECTOR + 1, VECTOR):
        total = zeros()
        for n in range(rows):
            total = add(load(matrix, n * width + j, total), total)
        store(sums, j, total)
    for j in range(width - width % VECTOR, width):
        rest = np.float32(0)
        for n in range(rows):
            rest += matrix[n, j]
        sums[j] = rest
