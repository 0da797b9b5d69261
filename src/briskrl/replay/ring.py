"""Rings of rows: each column is one environment's steps, with a write head of its own."""

from briskrl.core.arrays import Array, Bools, Doubles, Ints
from briskrl.core.jit import kernel


@kernel
def admit(
    arriving: Bools,
    last: Bools,
    written: int,
    first: int,
    history: int,
    priorities: Doubles,
    cells: Ints,
    values: Doubles,
) -> int:
    """Books a rollout's rows in, before they are copied over the ring from row `written` on.

    Lists the `cells` whose priority changes. The rollout's final row has no action yet, and the
    `history` rows after it have lost the frames that they stack on, so none of these may be drawn.
    Returns the change in the number of `last` rows held.
    """
    rows, width = last.shape
    change, count = 0, 0
    for t in range(len(arriving) + history):
        row = (written + t) % rows
        for b in range(arriving.shape[1]):
            if 0 < t < len(arriving):
                change += int(arriving[t, b]) - int(last[row, first + b])
            cells[count] = row * width + first + b
            is_step = t < len(arriving) - 1 and not arriving[t, b]
            values[count] = priorities[t, b] if is_step else 0.0
            count += 1
    return change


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
