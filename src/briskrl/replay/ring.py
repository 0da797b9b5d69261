"""Rings of rows: each column is one environment's steps, with a write head of its own."""

from typing import NamedTuple

import numpy as np

from briskrl.core.arrays import Array, Bools, Doubles, Ints
from briskrl.kernels.jit import kernel
from briskrl.kernels.pointers import (
    DoubleVector,
    Flags,
    Indices,
    Table,
    copy_bytes,
    reader,
    reference_to,
)
from briskrl.replay import sum_tree


class Ring(NamedTuple):
    """What a replay's kernels work on. It is packed once, so that a call costs little."""

    episode_step: Table
    last: Flags
    written: Indices  # each column's newest row, counted without wrapping around
    history: int  # rows that a step's observation is stacked on
    stride: int  # between the steps of an episode at which a window may start
    tree: DoubleVector  # these two are as `sum_tree` takes them
    levels: Indices


RING = reference_to(Ring)
_ring_at = reader(RING)


@kernel
def add(
    address: int,
    arriving_step: Ints,
    arriving_last: Bools,
    copies: Ints,
    ends: Ints,
    first: int,
    priorities: Doubles,
) -> int:
    """Copies a rollout over the ring, up to each column's end, from column `first` on.

    Its first row repeats the ring's newest, unless the environment has been started afresh. Then
    the broken episode ends there, as at a time limit.

    `copies` has a row for each array: its address in the ring and in the rollout, and a cell's
    bytes. There is a priority for each cell, or one for all. A column's final row has no action
    yet, and the `history` rows after it have lost the frames that they stack on, so none of these
    may be drawn. Returns the change in the number of `last` rows held.
    """
    ring = _ring_at(address)
    (rows, width), last, room = ring.last.shape, ring.last, (len(arriving_last) + ring.history)
    places, values = np.empty(room * len(ends), np.int64), np.zeros(room * len(ends))
    change, count = 0, 0
    for b in range(len(ends)):
        column, end = first + b, ends[b]
        head = ring.written[column]
        if end and head and ring.episode_step[head % rows, column] != arriving_step[0, b]:
            change += int(not last[head % rows, column])
            last[head % rows, column] = True
            head += 1
        for t in range(end + 1 + ring.history if end else 0):
            row, cell = (head + t) % rows, t * len(ends) + b
            places[count] = place = row * width + column
            if t < end and not arriving_last[t, b] and arriving_step[t, b] % ring.stride == 0:
                values[count] = priorities[min(cell, len(priorities) - 1)]
            count += 1
            if t <= end:
                change += int(arriving_last[t, b]) - int(last[row, column])
                for k in range(len(copies)):
                    size = copies[k, 2]
                    copy_bytes(copies[k, 0] + place * size, copies[k, 1] + cell * size, size)
        ring.written[column] = head + end
    sum_tree.assign(ring.tree, ring.levels, places[:count], values[:count])
    return change


@kernel
def draw(
    address: int,
    shares: Doubles,
    is_uniform: bool,
    burn_in: int,
    starts: Ints,
    cells: Ints,
    spans: Ints,
) -> None:
    """Fills `starts` with the cells at those shares of the priorities, and then their `windows`."""
    ring, newest = _ring_at(address), 0
    for row in ring.written:
        newest = max(newest, row)
    filled = min(newest + 1, len(ring.last)) * len(ring.written) if is_uniform else 0
    sum_tree.draw(ring.tree, ring.levels, shares, filled, starts)
    windows(starts, ring.episode_step, ring.last, ring.written, ring.history, burn_in, cells, spans)


@kernel
def count_steps(last: Bools, written: Ints) -> int:
    """The rows held before each head, and the heads that are `last`. Less all endings, steps."""
    rows, count = len(last), 0
    for column in range(len(written)):
        count += min(written[column], rows - 1) + int(last[written[column] % rows, column])
    return count


@kernel
def windows(
    starts: Ints,
    episode_step: Ints,
    last: Bools,
    written: Ints,
    history: int,
    burn_in: int,
    cells: Array,
    spans: Ints,
) -> None:
    """Fills each row of `cells` around its start, which stands at column `burn_in`.

    `spans` gets the columns (first, final) that are real: all within one episode, and on one side
    of the write head. The columns beyond repeat the nearest real cell.
    """
    rows, width = episode_step.shape
    for n in range(len(starts)):
        t, b = divmod(starts[n], width)
        to_head = (written[b] - t) % rows
        before = min(burn_in, rows - 1 - history - to_head)
        if before > 0:  # saves a cache miss
            before = min(before, episode_step[t, b])
        row, final = t, burn_in
        for k in range(cells.shape[1]):
            if k <= burn_in:
                row = t - min(burn_in - k, before)
                row += rows if row < 0 else 0
            elif k - burn_in <= to_head and not last[row, b]:
                row, final = 0 if row == rows - 1 else row + 1, k
            cells[n, k] = row * width + b
        spans[n, 0], spans[n, 1] = burn_in - before, final
