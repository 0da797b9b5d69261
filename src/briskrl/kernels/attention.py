"""Attention among the rows of a set (Vaswani et al. 2017), on rows that are packed end to end.

There are as many heads as a SIMD vector has floats, so one pair of rows takes a few instructions.
A row's projection is its query, key and value, each laid out as [dimension, head]. `layers` has two
of `mlp`'s rows: the projection, and the layer that takes a row joined with its attention's output.
"""

import numpy as np

from briskrl.core.arrays import Floats, Ints
from briskrl.kernels import mlp
from briskrl.kernels.exponential import exponentials
from briskrl.kernels.jit import kernel
from briskrl.kernels.simd import (
    VECTOR,
    add,
    divide,
    load,
    maximum,
    multiply,
    store,
    subtract,
    zeros,
)

HEADS, KEY_DIM, VALUE_DIM = VECTOR, 3, 2  # the loops below spell out the dimensions
GATHERED = HEADS * VALUE_DIM
PROJECTED = 2 * HEADS * KEY_DIM + GATHERED
_KEY, _VALUE = HEADS * KEY_DIM, 2 * HEADS * KEY_DIM
_PAIRS = 512  # at a time, unless one row has more


@kernel
def _shares(projected: Floats, first: int, stop: int) -> Floats:
    """[rows from `first` to `stop`, all rows, heads]: how much each row attends to each."""
    count, zero = len(projected), zeros()
    scores = np.empty((stop - first, count * HEADS), np.float32)
    for i in range(first, stop):
        own, at = i * PROJECTED, (i - first) * count * HEADS
        a, b = load(projected, own, zero), load(projected, own + HEADS, zero)
        c, top = load(projected, own + 2 * HEADS, zero), zero
        for j in range(count):
            key = j * PROJECTED + _KEY
            score = multiply(a, load(projected, key, zero))
            score = add(score, multiply(b, load(projected, key + HEADS, zero)))
            score = add(score, multiply(c, load(projected, key + 2 * HEADS, zero)))
            store(scores, at + j * HEADS, score)
            top = maximum(top, score) if j else score
        for k in range(at, at + count * HEADS, HEADS):
            store(scores, k, subtract(load(scores, k, zero), top))
    shares = exponentials(scores)
    for at in range(0, shares.size, count * HEADS):
        total = zero
        for k in range(at, at + count * HEADS, HEADS):
            total = add(total, load(shares, k, zero))
        for k in range(at, at + count * HEADS, HEADS):
            store(shares, k, divide(load(shares, k, zero), total))
    return shares


@kernel
def _gather(projected: Floats, joined: Floats) -> None:
    """For one set. It fills the end of each row of `joined`."""
    count, zero = len(projected), zeros()
    block = _PAIRS // max(count, 1) + 1
    for first in range(0, count, block):
        shares = _shares(projected, first, min(first + block, count))
        for i in range(len(shares)):
            a = b = zero
            for j in range(count):
                share, value = load(shares, (i * count + j) * HEADS, zero), j * PROJECTED + _VALUE
                a = add(a, multiply(share, load(projected, value, zero)))
                b = add(b, multiply(share, load(projected, value + HEADS, zero)))
            at = (first + i + 1) * joined.shape[1] - GATHERED
            store(joined, at, a)
            store(joined, at + HEADS, b)


@kernel
def _gather_backward(projected: Floats, joined: Floats, by_joined: Floats, grads: Floats) -> None:
    """Adds to `grads`, which are by `projected`."""
    count, zero = len(projected), zeros()
    block = _PAIRS // max(count, 1) + 1
    for first in range(0, count, block):
        shares = _shares(projected, first, min(first + block, count))
        for i in range(len(shares)):
            at, own = (first + i + 1) * joined.shape[1] - GATHERED, (first + i) * PROJECTED
            by_a, by_b = load(by_joined, at, zero), load(by_joined, at + HEADS, zero)
            mean = multiply(by_a, load(joined, at, zero))
            mean = add(mean, multiply(by_b, load(joined, at + HEADS, zero)))
            for j in range(count):
                place, value = (i * count + j) * HEADS, j * PROJECTED + _VALUE
                share = load(shares, place, zero)
                store(grads, value, add(load(grads, value, zero), multiply(share, by_a)))
                by_share = multiply(by_a, load(projected, value, zero))
                value += HEADS
                store(grads, value, add(load(grads, value, zero), multiply(share, by_b)))
                by_share = add(by_share, multiply(by_b, load(projected, value, zero)))
                store(shares, place, multiply(share, subtract(by_share, mean)))  # by the score
            for part in range(0, _KEY, HEADS):
                query, by_query = load(projected, own + part, zero), zero
                for j in range(count):
                    by_score = load(shares, (i * count + j) * HEADS, zero)
                    key = j * PROJECTED + _KEY + part
                    by_query = add(by_query, multiply(by_score, load(projected, key, zero)))
                    store(grads, key, add(load(grads, key, zero), multiply(by_score, query)))
                store(grads, own + part, by_query)


@kernel
def _tables(
    layers: Ints, rows: int, encoded: Floats, room: Floats
) -> tuple[Floats, Floats, Floats]:
    """The rows as they come, their projections, and each with what it has gathered."""
    width = layers[0, 1]
    return (
        encoded[0, : rows * width].reshape(rows, width),
        room[0, : rows * PROJECTED].reshape(rows, PROJECTED),
        room[1, : rows * (width + GATHERED)].reshape(rows, width + GATHERED),
    )


@kernel
def forward(weights: Floats, layers: Ints, starts: Ints, encoded: Floats, room: Floats) -> None:
    """From the first row of `encoded` to its second. `starts` is of each set, and then the end."""
    given, projected, joined = _tables(layers, starts[-1], encoded, room)
    mlp.forward(weights, layers[:1], given, room)
    for row in range(len(given)):
        for j in range(given.shape[1]):
            joined[row, j] = given[row, j]
    for n in range(len(starts) - 1):
        _gather(projected[starts[n] : starts[n + 1]], joined[starts[n] : starts[n + 1]])
    mlp.forward(weights, layers[1:], joined, encoded[1:])


@kernel
def backward(
    weights: Floats,
    layers: Ints,
    starts: Ints,
    kept: tuple[Floats, Floats],
    grads: tuple[Floats, Floats],
    gradient: Floats,
) -> None:
    """`kept` is `forward`'s `encoded` and `room`, and `grads` are by those."""
    (encoded, room), (by_encoded, by_room) = kept, grads
    given, projected, joined = _tables(layers, starts[-1], encoded, room)
    by_given, by_projected, by_joined = _tables(layers, starts[-1], by_encoded, by_room)
    mlp.backward(weights, layers[1:], joined, encoded[1:], by_encoded[1:], gradient, by_joined)
    for i in range(by_projected.size):
        by_room[0, i] = 0
    for n in range(len(starts) - 1):
        own = slice(starts[n], starts[n + 1])
        _gather_backward(projected[own], joined[own], by_joined[own], by_projected[own])
    mlp.backward(weights, layers[:1], given, room, by_room, gradient, by_given)
    for row in range(len(given)):
        for j in range(given.shape[1]):
            by_given[row, j] += by_joined[row, j]
