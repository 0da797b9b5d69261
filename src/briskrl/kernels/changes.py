"""The sparse part of a convolution: the pixels in which images differ from a background."""

import numpy as np

from briskrl.core.arrays import Array, Floats
from briskrl.kernels.jit import kernel

u64 = np.uint64  # an unsigned index needs no test for wrapping around, so its loop vectorises


@kernel
def find_changes(images: Floats, background: Floats, places: Array, amounts: Floats) -> int:
    """Lists each change's (image, channel, y, x) and size. Returns the count, or -1 if too many.

    `images` is [batch, channels * height * width].
    """
    channels, height, width = background.shape
    count = 0
    for n in range(len(images)):
        image = images[n]
        for c in range(channels):
            for y in range(height):
                start, differing = u64((c * height + y) * width), np.int32(0)
                for x in range(width):
                    differing = np.int32(differing + (image[start + u64(x)] != background[c, y, x]))
                if count + differing > len(amounts):
                    return -1
                for x in range(width if differing else 0):
                    if image[start + u64(x)] != background[c, y, x]:
                        places[count, 0], places[count, 1] = n, c
                        places[count, 2], places[count, 3] = y, x
                        amounts[count] = image[start + u64(x)] - background[c, y, x]
                        count += 1
    return count


@kernel
def spread(places: Array, amounts: Floats, table: Floats, maps: Floats, backward: bool) -> None:
    """Adds each change, times its weights in `table`, to the cells of `maps` that see it.

    `backward` does the transpose: it adds each change, times those cells, to `table`.

    `maps` is [batch, rows, columns, filters]. `table` is [channels, kernel, stride, span]: for a
    kernel row and x % stride, the weights of the cells side by side that see a pixel.
    """
    _, rows, columns, filters = maps.shape
    _, size, stride, span = table.shape
    taps, cells, weights = size // stride, maps.ravel(), table.ravel()
    target, source = (weights, cells) if backward else (cells, weights)
    for k in range(len(amounts)):
        n, c, y, x = places[k, 0], places[k, 1], places[k, 2], places[k, 3]
        row, column = np.int64(y // np.uint32(stride)), np.int64(x // np.uint32(stride))
        left = max(column - taps + 1, 0)
        length = (min(column + 1, columns) - left) * filters
        along = (x - column * stride) * span + (left - column + taps - 1) * filters
        for down in range(max(row - taps + 1, 0), min(row + 1, rows)):
            cell = u64(((n * rows + down) * columns + left) * filters)
            weight = u64((c * size + y - down * stride) * stride * span + along)
            to, of, amount = (weight, cell, amounts[k]) if backward else (cell, weight, amounts[k])
            for i in range(length):
                target[to + u64(i)] += amount * source[of + u64(i)]
