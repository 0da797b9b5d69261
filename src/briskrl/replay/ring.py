"""Rings of rows: each column is one environment's steps, with a write head of its own."""

import numpy as np

from briskrl.core.arrays import Array, Bools, Bytes, Doubles, Ints
from briskrl.kernels.jit import kernel


@kernel
def admit(
    arriving_step: Ints,
    arriving_last: Bools,
    ends: Ints,
    episode_step: Ints,
    last: Bools,
    written: Ints,
    first: int,
    history: int,
    priorities: Doubles,
    places: Ints,
    values: Doubles,
) -> tuple[int, int]:
    """Books a rollout's rows in, up to each column's end, before they are copied over the ring.

    Its first row repeats the ring's newest, unless the environment has been started afresh. Then
    the broken episode ends there, as at a time limit.

    Row 0 of `places` lists the ring's cells whose priority changes to `values`, and row 1 the
    rollout's cell to copy there, or -1. A column's final row has no action yet, and the `history`
    rows after it have lost the frames that they stack on, so none of these may be drawn.
    Returns how many it listed, and the change in the number of `last` rows held.
    """
    rows, width = last.shape
    change, count = 0, 0
    for b in range(len(ends)):
        column, end = first + b, ends[b]
        if not end:
            continue
        head = written[column]
        if head and episode_step[head % rows, column] != arriving_step[0, b]:
            change += int(not last[head % rows, column])
            last[head % rows, column] = True
            head += 1
        for t in range(end + 1 + history):
            row = (head + t) % rows
            if t <= end:
                change += int(arriving_last[t, b]) - int(last[row, column])
            places[0, count] = row * width + column
            places[1, count] = t * len(ends) + b if t <= end else -1
            values[count] = priorities[t, b] if t < end and not arriving_last[t, b] else 0.0
            count += 1
        written[column] = head + end
    return count, change


@kernel
def copy_cells(source: Bytes, ring: Bytes, places: Ints, count: int) -> None:
    """Copies one array, by the `places` that `admit` listed."""
    for n in range(count):
        target, origin = np.uint64(places[0, n]), np.uint64(places[1, n])
        for i in range(source.shape[1] if places[1, n] >= 0 else 0):
            ring[target, i] = source[origin, i]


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
