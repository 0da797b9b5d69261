"""Screens to small grey frames, in integers from end to end."""

import numpy as np

from briskrl.core.arrays import Array, Bools, Bytes
from briskrl.kernels.jit import kernel

LUMA = (19595, 38470, 7471)  # ITU-R BT.601, out of 65,536
UNSEEN = 256
"""In a palette: a colour whose grey isn't known yet."""


@kernel
def rgb_to_grey(rgb: Bytes, grey: Bytes) -> None:
    """Both arrays are flat."""
    red, green, blue = np.uint32(LUMA[0]), np.uint32(LUMA[1]), np.uint32(LUMA[2])
    for i in range(grey.size):
        luma = red * rgb[3 * i] + green * rgb[3 * i + 1] + blue * rgb[3 * i + 2]
        grey[i] = (luma + np.uint32(32768)) >> 16


@kernel
def palette_to_grey(
    colours: Bytes, before: Bytes, palette: Array, grey: Bytes, changed: Bools
) -> bool:
    """Looks up the rows that differ from `before` or are flagged as `changed`, and flags them.

    Returns whether the palette knew every colour.
    """
    seen = np.uint16(0)
    for y in range(len(grey)):
        differs = np.uint8(changed[y])
        for x in range(grey.shape[1]):
            differs = np.uint8(differs | (colours[y, x] ^ before[y, x]))
        changed[y] = differs != 0
        for x in range(grey.shape[1] if differs else 0):
            level = palette[colours[y, x]]
            seen |= level
            grey[y, x] = level
    return bool(seen < UNSEEN)


def overlaps(source: int, target: int) -> Array:
    """For each target pixel: its first source pixel, and then how much of each it covers.

    Lengths are in units of 1/target of a source pixel, so they are whole and add up to `source`.
    """
    edges = np.arange(target + 1) * source
    taps = int(((edges[1:] - 1) // target - edges[:-1] // target).max()) + 1
    first = np.minimum(edges[:-1] // target, source - taps)
    starts = (first[:, None] + np.arange(taps)) * target
    covered = np.minimum(starts + target, edges[1:, None]) - np.maximum(starts, edges[:-1, None])
    return np.column_stack([first, covered.clip(0)]).astype(np.uint32)


@kernel
def shrink(
    grey: Bytes, changed: Bools, down: Array, across: Array, line: Array, frame: Bytes
) -> None:
    """Averages `grey` [height, width] by area into the flat `frame`, where its rows have `changed`.

    `line` is scratch space.
    """
    area = grey.size
    for y in range(len(down)):
        is_stale = False
        for tap in range(1, down.shape[1]):
            is_stale |= changed[down[y, 0] + tap - 1]
        if not is_stale:
            continue
        for x in range(line.size):
            line[x] = 0
        for tap in range(1, down.shape[1]):
            source, weight = grey[down[y, 0] + tap - 1], down[y, tap]
            for x in range(line.size):
                line[x] += weight * source[x]
        for x in range(len(across)):
            total = np.uint64(area // 2)
            for tap in range(1, across.shape[1]):
                total += across[x, tap] * line[np.uint64(across[x, 0] + tap - 1)]
            frame[y * len(across) + x] = np.uint32(total) // np.uint32(area)
