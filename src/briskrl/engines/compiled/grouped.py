"""The dense layer on a convolution's output, worked out once for each distinct patch in a cell.

In one cell, most of a minibatch's images show the same patch, or one of a few. So the images are
grouped by patch. Group 0 is the commonest, and counts for all the images. Each other group holds
its difference from that one, and counts for its own images.

Every thread calls these kernels at once. Each groups its own shard of the images, and then takes
a share of the cells, and so of the weights.
"""

from typing import NamedTuple

import numpy as np

from briskrl.core.arrays import Array, Floats, Ints, aligned
from briskrl.kernels.jit import kernel
from briskrl.kernels.layer_norm import normalize, normalize_backward
from briskrl.kernels.matmul import apply, by_inputs, by_weights, column_sums
from briskrl.kernels.mlp import RELU, activate
from briskrl.kernels.simd import VECTOR, add, load, store, zeros
from briskrl.kernels.thread_pool import cut, meet

f32 = np.float32


class GroupedDense(NamedTuple):
    """A ReLU layer, with or without a LayerNorm. A shard's groups start at its first image."""

    offset: int  # of its weights
    has_norm: bool
    groups: Ints  # [cells, images]: each image's group within its shard
    patches: Ints  # [cells, images]: each group's row in its shard's table
    counts: Ints  # [shards, cells]: of groups
    inputs: Floats  # [cells, images, filters]: each group's; after `backward`, their grads
    partial: Floats  # [shards, images, units]: the sums over each thread's cells
    sums: Floats  # [images, units]
    outputs: Floats
    grads: Floats  # by the sums
    totals: Floats  # [shards, units]: each shard's grads, summed


def allocate(layers: Ints, cells: int, images: int, shards: int) -> GroupedDense:
    """`layers` has the layer's rows, as `mlp` takes them."""
    offset, fan_in, units, _ = layers[0].tolist()
    rows = aligned((shards + 3) * images * units, "float32").reshape(-1, images, units)
    return GroupedDense(
        offset=offset,
        has_norm=len(layers) > 1,
        groups=np.zeros((cells, images), np.int64),
        patches=np.zeros((cells, images), np.int64),
        counts=np.zeros((shards, cells), np.int64),
        inputs=aligned(images * fan_in, "float32").reshape(cells, images, -1),
        partial=rows[:shards],
        sums=rows[-3],
        outputs=rows[-2],
        grads=rows[-1],
        totals=np.zeros((shards, units), np.float32),
    )


@kernel
def _copy(source: Floats, start: int, target: Floats, to: int, count: int) -> None:
    """The arrays are indexed as if flat, and `count` is a multiple of VECTOR."""
    for i in range(0, count, VECTOR):
        store(target, to + i, load(source, start + i, zeros()))


@kernel
def _add(source: Floats, start: int, target: Floats, to: int, count: int) -> None:
    for i in range(0, count, VECTOR):
        store(target, to + i, add(load(source, start + i, zeros()), load(target, to + i, zeros())))


@kernel
def _commonest(index: Array, cell: int) -> int:
    """Boyer and Moore's vote. It finds a patch that most images have, or else gives any."""
    leader, lead = 0, 0
    for n in range(len(index)):
        if lead == 0:
            leader = n
        lead += 1 if index[n, cell] == index[leader, cell] else -1
    return int(index[leader, cell])


@kernel
def _group(d: GroupedDense, index: Array, table: Floats, first: int, shard: int) -> None:
    """`index` gives a row of `table` for each cell of the shard's images."""
    groups, patches, inputs, images = d.groups, d.patches, d.inputs, len(index)
    seen = np.full(len(table), -1)  # its cell, times `images`, plus its group
    for cell in range(len(groups)):
        common = _commonest(index, cell)
        seen[common], patches[cell, first], count = cell * images, common, 1
        for i in range(table.shape[1]):
            inputs[cell, first, i] = table[common, i]
        for n in range(images):
            patch = index[n, cell]
            if seen[patch] < cell * images:
                seen[patch], patches[cell, first + count] = cell * images + count, patch
                for i in range(table.shape[1]):
                    inputs[cell, first + count, i] = table[patch, i] - table[common, i]
                count += 1
            groups[cell, first + n] = seen[patch] - cell * images
        d.counts[shard, cell] = count


@kernel
def _fetch(
    d: GroupedDense, weights: Floats, cell: int, bounds: Ints, matrix: Floats, below: Floats
) -> int:
    """Copies out a cell's weights, and all shards' groups end to end. Returns the groups' count."""
    (cells, capacity, filters), inputs, count = d.inputs.shape, d.inputs, 0
    for unit in range(len(matrix)):
        _copy(weights, d.offset + (unit * cells + cell) * filters, matrix, unit * filters, filters)
    for shard in range(len(bounds) - 1):
        start, size = (cell * capacity + bounds[shard]) * filters, d.counts[shard, cell]
        _copy(inputs, start, below, count * filters, size * filters)
        count += size
    return count


@kernel
def forward(
    d: GroupedDense,
    weights: Floats,
    index: Array,
    table: Floats,
    bounds: Ints,
    shard: int,
    meetings: Ints,
) -> None:
    """Fills the shard's `outputs`. Its images are from `bounds[shard]` to the next bound."""
    (cells, _, filters), units, shards = d.inputs.shape, d.sums.shape[1], len(bounds) - 1
    first, stop, groups, partial = bounds[shard], bounds[shard + 1], d.groups, d.partial[shard]
    _group(d, index, table, first, shard)
    meet(meetings, shards)

    matrix, below = np.empty((units, filters), f32), np.empty((bounds[-1], filters), f32)
    above, common = np.empty((bounds[-1], units), f32), np.zeros((shards, units), f32)
    partial[: bounds[-1]] = 0
    for cell in range(*cut(0, cells, shard, shards)):
        count, row = _fetch(d, weights, cell, bounds, matrix, below), 0
        apply(below[:count], matrix, weights[:0], above[:count])
        for owner in range(shards):
            _add(above, row * units, common, owner * units, units)
            for n in range(bounds[owner], bounds[owner + 1]):
                if groups[cell, n]:
                    _add(above, (row + groups[cell, n]) * units, partial, n * units, units)
            row += d.counts[owner, cell]
    for owner in range(shards):
        for n in range(bounds[owner], bounds[owner + 1]):
            _add(common, owner * units, partial, n * units, units)
    meet(meetings, 2 * shards)

    sums, outputs = d.sums[first:stop].reshape(-1), d.outputs[first:stop].reshape(-1)
    bias = d.offset + units * cells * filters
    for row in range(stop - first):
        _copy(weights, bias, sums, row * units, units)
    for thread in range(shards):
        _add(d.partial[thread], first * units, sums, 0, len(sums))
    if d.has_norm:
        normalize(weights[bias + units : bias + 3 * units], sums, outputs)
    else:
        _copy(sums, 0, outputs, 0, len(sums))
    activate(outputs, RELU)


@kernel
def _backward_rows(
    d: GroupedDense, weights: Floats, output_grads: Floats, own: Floats, first: int, shard: int
) -> None:
    """Through the ReLU and any LayerNorm, and to the biases."""
    (images, units), outputs = (len(output_grads), d.sums.shape[1]), d.outputs[first:]
    grads, bias = d.grads[first : first + images], d.offset + units * d.inputs[:, 0].size
    active = np.empty_like(grads) if d.has_norm else grads
    for n in range(images):
        for j in range(units):
            active[n, j] = output_grads[n, j] * f32(outputs[n, j] > 0)
    if d.has_norm:
        norm, sums = slice(bias + units, bias + 3 * units), d.sums[first:].reshape(-1)
        normalize_backward(weights[norm], sums, active.reshape(-1), grads.reshape(-1), own[norm])
    column_sums(grads, d.totals[shard])
    _copy(d.totals, shard * units, own, bias, units)


@kernel
def backward(
    d: GroupedDense,
    weights: Floats,
    output_grads: Floats,
    gradient: Floats,
    own: Floats,
    table_grads: Floats,
    bounds: Ints,
    shard: int,
    meetings: Ints,
) -> None:
    """The matrix's gradient goes to `gradient`, and the shard's share of the rest to `own`."""
    (cells, capacity, filters), units, shards = d.inputs.shape, d.sums.shape[1], len(bounds) - 1
    first, groups, inputs, grads = bounds[shard], d.groups, d.inputs, d.grads
    _backward_rows(d, weights, output_grads, own, first, shard)
    meet(meetings, shards)

    matrix, below = np.empty((units, filters), f32), np.empty((bounds[-1], filters), f32)
    above, by_matrix = np.empty((bounds[-1], units), f32), np.empty_like(matrix)
    for cell in range(*cut(0, cells, shard, shards)):
        count, row = _fetch(d, weights, cell, bounds, matrix, below), 0
        for owner in range(shards):
            _copy(d.totals, owner * units, above, row * units, units)
            begun = 0  # groups are numbered in the order of their first images
            for n in range(bounds[owner], bounds[owner + 1]):
                group = groups[cell, n]
                if group > begun:
                    _copy(grads, n * units, above, (row + group) * units, units)
                    begun = group
                elif group:
                    _add(grads, n * units, above, (row + group) * units, units)
            row += d.counts[owner, cell]
        by_weights(above[:count], below[:count], by_matrix)
        for unit in range(units):
            place = d.offset + (unit * cells + cell) * filters
            _copy(by_matrix, unit * filters, gradient, place, filters)
        by_inputs(above[:count], matrix, below[:count])
        row = 0
        for owner in range(shards):
            start, size = (cell * capacity + bounds[owner]) * filters, d.counts[owner, cell]
            _copy(below, row * filters, inputs, start, size * filters)
            row += size
    meet(meetings, 2 * shards)

    table_grads[:] = 0
    for cell in range(cells):
        common = d.patches[cell, first]
        for group in range(d.counts[shard, cell]):
            patch = d.patches[cell, first + group]
            start = (cell * capacity + first + group) * filters
            _add(inputs, start, table_grads, patch * filters, filters)
            for i in range(filters if group else 0):
                table_grads[common, i] -= inputs[cell, first + group, i]
