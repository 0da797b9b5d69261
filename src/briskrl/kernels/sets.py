"""A set network, with the same arguments as `mlp`'s kernels. Padding takes no work.

It takes a few inputs at a time, with their rows packed end to end, so that all stays in the cache.
`activations` keeps as many such chunks as it has room for, and the backward pass runs the rest
forward again.

Its `layers` has these rows, and then the rows of `mlp`'s tables in the order of the weights:

    (sets, inputs, whether rows attend to each other, plain spans)
    (the set that is pointed at or -1, whether it acts, 0, the context's rows)
    (start, rows, 0, columns) for each set
    (start, stop, 0, 0) for each span of plain inputs

A last row has the number of outputs, where a layer's would.
"""

import math
from typing import NamedTuple

import numpy as np

from briskrl.core.arrays import Floats, Ints
from briskrl.kernels import attention, mlp
from briskrl.kernels.jit import kernel
from briskrl.kernels.matmul import aligned_floats, apply, by_inputs, by_weights, column_sums
from briskrl.kernels.simd import VECTOR

f32, u64 = np.float32, np.uint64  # an unsigned index can't wrap around, so its loop vectorises
COUNT_SCALE = 0.25  # of log(1 + rows), as an input
_INPUTS, _ROWS = 64, 256  # in a chunk, unless one input has more rows
_MOST_KEPT = 2**22  # floats, beyond which reading them back is no quicker than working them out


class _Net(NamedTuple):
    sets: Ints
    spans: Ints
    encoders: Ints  # [sets, layers, 4]
    context: Ints
    pointer: Ints
    pointed: int
    width: int
    attends: bool


class _Room(NamedTuple):
    """For one chunk. Those with a first axis have it for the sets."""

    starts: Ints  # of each input's rows, and then their count
    places: Ints  # of each row in its set
    rows: Floats
    encoded: Floats  # [sets, 2, room], as `mlp` has activations
    pooled: Floats
    context: Floats
    keys: Floats
    attended: Floats  # [sets, 2, room], as `attention` has it


@kernel
def _read(layers: Ints) -> _Net:
    first = 2 + layers[0, 0] + layers[0, 3]
    middle = first + (2 + layers[0, 2]) * layers[0, 0]
    last = middle + layers[1, 3]
    sets, spans = layers[2 : 2 + layers[0, 0]], layers[2 + layers[0, 0] : first]
    own = layers[first:middle].reshape(len(sets), -1, 4), layers[middle:last], layers[last:-1]
    width, attends = layers[first, 2], layers[0, 2] > 0
    return _Net(sets, spans, own[0], own[1], own[2], layers[1, 0], width, attends)


@kernel
def _widest(table: Ints, column: int) -> int:
    widest = 0
    for k in range(len(table)):
        widest = max(widest, table[k, column])
    return widest


@kernel
def attended(width: int) -> int:
    """Floats for a row, in each of `attention`'s two tables."""
    return max(attention.PROJECTED, width + attention.GATHERED)


@kernel
def _spans(net: _Net) -> Ints:
    """Of the arrays of a `_Room`, in floats. Each starts on a cache line."""
    count, most = len(net.sets), max(_ROWS, _widest(net.sets, 1))
    sizes = (
        2 * count * (_INPUTS + 1),
        2 * count * most,
        count * most * _widest(net.sets, 3),
        count * 2 * most * net.width,
        _INPUTS * net.context[0, 1],
        len(net.context) * _INPUTS * _widest(net.context, 2),
        most * net.width,
        count * 2 * (most * attended(net.width) if net.attends else 1),
    )
    spans, end = np.empty((len(sizes), 2), np.int64), 0
    for k in range(len(sizes)):
        spans[k, 0], spans[k, 1] = end, end + sizes[k]
        end += -(-sizes[k] // VECTOR) * VECTOR
    return spans


@kernel
def _carve(net: _Net, spans: Ints, memory: Floats) -> _Room:
    count = len(net.sets)
    return _Room(
        memory[spans[0, 0] : spans[0, 1]].view(np.int64).reshape(count, -1),
        memory[spans[1, 0] : spans[1, 1]].view(np.int64).reshape(count, -1),
        memory[spans[2, 0] : spans[2, 1]].reshape(count, -1),
        memory[spans[3, 0] : spans[3, 1]].reshape(count, 2, -1),
        memory[spans[4, 0] : spans[4, 1]].reshape(_INPUTS, -1),
        memory[spans[5, 0] : spans[5, 1]].reshape(len(net.context), -1),
        memory[spans[6, 0] : spans[6, 1]].reshape(-1, net.width),
        memory[spans[7, 0] : spans[7, 1]].reshape(count, 2, -1),
    )


@kernel
def _kept(activations: Floats, size: int, chunk: int) -> Floats:
    """That chunk's memory, or an empty array. Its last cache line has its count of inputs."""
    start, stop = chunk * (size + VECTOR), (chunk + 1) * (size + VECTOR)
    has_room = stop <= activations.size - activations.shape[1]
    return activations.reshape(-1)[start : stop if has_room else start]


def floats_to_keep(inputs: int, rows: int, width: int, attends: bool) -> int:
    """Roughly, for a head's activations on that many inputs, each with that many rows in all."""
    each = 3 * width + (2 * attended(width) if attends else 0)
    return min(2 * each * max(inputs * rows, _ROWS), _MOST_KEPT)  # a chunk may be half empty


@kernel
def _pack(net: _Net, room: _Room, inputs: Floats) -> int:
    """Copies out the real rows of the first inputs, as many as fit. Returns how many."""
    for k in range(len(net.sets)):
        room.starts[k, 0] = 0
    for n in range(min(len(inputs), _INPUTS)):
        for k in range(len(net.sets)):
            first, columns, count = net.sets[k, 0], u64(net.sets[k, 3]), room.starts[k, n]
            for row in range(net.sets[k, 1]):
                start, is_real = u64(first) + u64(row) * columns, False
                for i in range(columns):
                    is_real |= inputs[n, start + u64(i)] != 0
                if is_real:
                    if count == room.places.shape[1]:
                        return n
                    for i in range(columns):
                        room.rows[k, u64(count) * columns + u64(i)] = inputs[n, start + u64(i)]
                    room.places[k, count], count = row, count + 1
            room.starts[k, n + 1] = count
    return min(len(inputs), _INPUTS)


@kernel
def _rows_of(net: _Net, room: _Room, k: int, count: int) -> Floats:
    rows, columns = room.starts[k, count], net.sets[k, 3]
    packed: Floats = room.rows[k, : rows * columns].reshape(rows, columns)
    return packed


@kernel
def _matrix(vector: Floats, layer: Ints) -> Floats:
    return vector[layer[0] : layer[0] + layer[1] * layer[2]].reshape(layer[2], layer[1])


@kernel
def _advance(net: _Net, room: _Room, weights: Floats, inputs: Floats, acts: bool) -> None:
    """A packed chunk's pass, up to the context's outputs and the pointer's hidden units."""
    width, pooled, count, at = net.width, room.pooled, len(inputs), 0
    for k in range(len(net.spans)):
        start, size = net.spans[k, 0], net.spans[k, 1] - net.spans[k, 0]
        for n in range(count):
            for i in range(size):
                pooled[n, u64(at + i)] = inputs[n, u64(start + i)]
        at += size
    for k in range(len(net.sets)):
        if room.starts[k, count]:
            table, rows, own = net.encoders[k], _rows_of(net, room, k, count), room.encoded[k]
            mlp.forward(weights, table[: 2 - net.attends], rows, own)
            if net.attends:
                starts = room.starts[k, : count + 1]
                attention.forward(weights, table[1:], starts, own, room.attended[k])
        encoded = room.encoded[k, 1]
        for n in range(count):
            mean, top = pooled[n, at : at + width], pooled[n, at + width : at + 2 * width]
            size = room.starts[k, n + 1] - room.starts[k, n]
            for j in range(width):
                mean[j] = top[j] = 0  # no ReLU is below 0
            for row in range(room.starts[k, n], room.starts[k, n + 1]):
                share = f32(1 / size)
                for j in range(width):
                    x = encoded[u64(row * width + j)]
                    mean[j] += share * x
                    top[j] = max(top[j], x)
            pooled[n, at + 2 * width] = COUNT_SCALE * math.log1p(size)
        at += 2 * width + 1
    if acts:
        mlp.forward_by_row(weights, net.context, pooled[:count], room.context)
    else:
        mlp.forward(weights, net.context, pooled[:count], room.context)
    total = room.starts[net.pointed, count] if net.pointed >= 0 else 0
    if not total:
        return
    key, keys, queries, stride = net.pointer[0], room.keys, room.context[-1], net.context[-1, 2]
    below = room.encoded[net.pointed, 1, : total * width].reshape(total, width)
    apply(below, _matrix(weights, key), weights[key[0] + width * width :], keys[:total])
    for n in range(count):
        for row in range(room.starts[net.pointed, n], room.starts[net.pointed, n + 1]):
            for j in range(width):
                keys[row, j] = max(keys[row, j] + queries[u64(n * stride + j)], f32(0))


@kernel
def forward(weights: Floats, layers: Ints, inputs: Floats, activations: Floats) -> None:
    """The last row of `activations` gets the outputs. Padding's scores are 0."""
    net, done, size, chunk = _read(layers), 0, layers[-1, 2], 0
    spans, width, stride = _spans(net), net.width, net.context[-1, 2]
    spare = aligned_floats(spans[-1, 1])
    rows = net.sets[net.pointed, 1] if net.pointed >= 0 else 0
    while done < len(inputs):
        kept, chunk = _kept(activations, len(spare), chunk), chunk + 1
        room = _carve(net, spans, kept if len(kept) else spare)
        count = _pack(net, room, inputs[done:])
        _advance(net, room, weights, inputs[done : done + count], layers[1, 1] > 0)
        if len(kept):
            kept[-1] = count
        for n in range(count):
            outputs = activations[-1, (done + n) * size : (done + n + 1) * size]
            for j in range(rows):
                outputs[j] = 0
            for j in range(size - rows):
                outputs[rows + j] = room.context[-1, (n + 1) * stride - (size - rows) + j]
            if not rows:
                continue
            scorer = weights[net.pointer[1, 0] :]
            for row in range(room.starts[net.pointed, n], room.starts[net.pointed, n + 1]):
                score = scorer[width]
                for j in range(width):
                    score += scorer[j] * room.keys[row, j]
                outputs[room.places[net.pointed, row]] = score
        done += count


@kernel
def _pointer_backward(
    net: _Net, room: _Room, back: _Room, weights: Floats, grads: Floats, own: Floats
) -> None:
    """Gives the queries and the pointed set's encodings their grads."""
    width, starts, stride = net.width, room.starts[net.pointed], net.context[-1, 2]
    key, at, total = net.pointer[0], net.pointer[1, 0], starts[len(grads)]
    scorer, by_scorer, by_keys = weights[at:], own[at:], back.keys
    for n in range(len(grads)):
        by_query = back.context[-1, n * stride :]
        for j in range(width):
            by_query[j] = 0
        for row in range(starts[n], starts[n + 1]):
            grad = grads[n, room.places[net.pointed, row]]
            by_scorer[width] += grad
            for j in range(width):
                by_scorer[j] += grad * room.keys[row, j]
            for j in range(width):
                by_keys[row, j] = grad * scorer[j] * f32(room.keys[row, j] > 0)
            for j in range(width):
                by_query[j] += by_keys[row, j]
    if total:
        below = room.encoded[net.pointed, 1, : total * width].reshape(total, width)
        by_weights(by_keys[:total], below, _matrix(own, key))
        column_sums(by_keys[:total], own[key[0] + width * width :])
        by_below = back.encoded[net.pointed, 1, : total * width].reshape(total, width)
        by_inputs(by_keys[:total], _matrix(weights, key), by_below)


@kernel
def _pooling_backward(net: _Net, room: _Room, back: _Room, k: int, count: int) -> None:
    width, encoded, grads = net.width, room.encoded[k, 1], back.encoded[k, 1]
    at = room.pooled.shape[1] - (len(net.sets) - k) * (2 * width + 1)
    for i in range(room.starts[k, count] * width if k != net.pointed else 0):
        grads[i] = 0
    for n in range(count):
        top, by_mean, by_top = room.pooled[n, at + width :], back.pooled[n, at:], back.keys[0]
        share = f32(1 / max(room.starts[k, n + 1] - room.starts[k, n], 1))
        for j in range(width):
            by_top[j] = by_mean[width + j]
        for row in range(room.starts[k, n], room.starts[k, n + 1]):
            for j in range(width):
                # Of rows that tie for the maximum, the first takes all.
                taken = by_top[j] * f32(encoded[u64(row * width + j)] == top[j])
                grads[u64(row * width + j)] += share * by_mean[j] + taken
                by_top[j] -= taken


@kernel
def backward(
    weights: Floats,
    layers: Ints,
    inputs: Floats,
    activations: Floats,
    grads: Floats,
    gradient: Floats,
    input_grads: Floats,
) -> None:
    """Only plain inputs get `input_grads`."""
    net, done, size, chunk = _read(layers), 0, layers[-1, 2], 0
    spans, stride = _spans(net), net.context[-1, 2]
    spare, back = aligned_floats(spans[-1, 1]), _carve(net, spans, aligned_floats(spans[-1, 1]))
    rows = net.sets[net.pointed, 1] if net.pointed >= 0 else 0
    first, stop = net.encoders[0, 0, 0], layers[-2, 0] + (layers[-2, 1] + 1) * layers[-2, 2]
    own, total = np.empty(stop, f32), gradient[first:stop]  # a chunk's gradient, and the sum
    chunks, none = own[first:], np.empty((0, 0), f32)
    for i in range(len(total)):
        total[i] = 0
    for n in range(len(input_grads)):
        for i in range(input_grads.shape[1]):
            input_grads[n, i] = 0
    while done < len(inputs):
        kept, chunk = _kept(activations, len(spare), chunk), chunk + 1
        room = _carve(net, spans, kept if len(kept) else spare)
        count = int(kept[-1]) if len(kept) else _pack(net, room, inputs[done:])
        if not len(kept):
            _advance(net, room, weights, inputs[done : done + count], layers[1, 1] > 0)
        given = grads[-1, done * size : (done + count) * size].reshape(count, size)
        for i in range(len(chunks)):
            chunks[i] = 0
        for n in range(count):
            for j in range(size - rows):
                back.context[-1, (n + 1) * stride - (size - rows) + j] = given[n, rows + j]
        if rows:
            _pointer_backward(net, room, back, weights, given, own)
        pooled, by_pooled = room.pooled[:count], back.pooled[:count]
        mlp.backward(weights, net.context, pooled, room.context, back.context, own, by_pooled)
        at = 0
        for k in range(len(net.spans) if len(input_grads) else 0):
            start, length = net.spans[k, 0], net.spans[k, 1] - net.spans[k, 0]
            for n in range(count):
                for i in range(length):
                    input_grads[done + n, start + i] = by_pooled[n, at + i]
            at += length
        for k in range(len(net.sets) if len(gradient) else 0):
            if room.starts[k, count]:
                _pooling_backward(net, room, back, k, count)
                table, packed = net.encoders[k], _rows_of(net, room, k, count)
                if net.attends:
                    held = room.encoded[k], room.attended[k]
                    by_held, starts = (back.encoded[k], back.attended[k]), room.starts[k]
                    attention.backward(weights, table[1:], starts[: count + 1], held, by_held, own)
                    table = table[:1]
                mlp.backward(weights, table, packed, room.encoded[k], back.encoded[k], own, none)
        for i in range(len(total)):
            total[i] += chunks[i]
        done += count
