"""What turns dense layers into a convolutional network: patches.

A convolution is a dense layer on patches. Most patches of a game's frames are copies of others, so
each distinct one is computed once. A layer's output is then a table with a row for each distinct
patch, and an index that gives the row for each cell of each image.
"""

import numpy as np

from briskrl.core.arrays import Array, Floats
from briskrl.kernels.jit import kernel
from briskrl.kernels.simd import VECTOR, add, load, store, zeros

f32, u32, u64 = np.float32, np.uint32, np.uint64
_MIX = u64(0x9E3779B97F4A7C15)


@kernel
def _mark_changes(image: Array, before: Array, changed: Array) -> None:
    for i in range(len(changed)):
        changed[i] = 0
    for start in range(0, len(image), len(changed)):
        for i in range(len(changed)):
            changed[i] |= image[u64(start + i)] ^ before[u64(start + i)]


@kernel
def distinct_patches(
    images: Array, shape: tuple[int, ...], index: Array, patches: Array, slots: Array
) -> int:
    """Lists the distinct `patches` of `images`, fills `index`, and returns their count.

    `shape` is the channels, height and width, the kernel's height and width, and the stride.
    `images` holds a channels-first row of 32-bit words for each image: the bits of floats, or the
    index of the layer below. A patch is channels-last. `slots` is room for a hash table, at least
    four times as long as `index` is big.
    """
    channels, height, width, tall, wide, stride = shape
    rows, columns = (height - tall) // stride + 1, (width - wide) // stride + 1
    words, cells = channels * tall * wide, rows * columns
    places, salts = np.empty(words, u32), np.empty(words, u32)
    salt = _MIX
    for i in range(words):
        tap, channel = divmod(i, channels)
        places[i] = (channel * height + tap // wide) * width + tap % wide
        salt = (salt ^ (salt >> u64(29))) * _MIX
        salts[i] = salt >> u64(32)
    wrap = u64(2 ** int(np.log2(4 * len(images) * cells)) - 1)
    slots[: wrap + u64(1)] = -1
    changed, line = np.ones(height * width, u32), np.empty(width, u32)

    count = 0
    for n in range(len(images)):
        # Comparing with the image before is far quicker than a look-up, and settles most cells.
        if n:
            _mark_changes(images[n], images[n - 1], changed)
        for y in range(rows):
            for x in range(width):
                line[x] = 0
            for down in range(tall):
                start = (y * stride + down) * width
                for x in range(width):
                    line[x] |= changed[u64(start + x)]
            for x in range(columns):
                cell, differs = u64(y * columns + x), u32(0)
                for along in range(wide):
                    differs |= line[u64(x * stride + along)]
                if not differs:
                    index[n, cell] = index[n - 1, cell]
                    continue
                corner, total = u64((y * width + x) * stride), u64(0)
                for i in range(words):
                    word = images[n, corner + places[i]]
                    patches[u64(count), i] = word
                    total += u64(word) * salts[i]
                slot = ((total ^ (total >> u64(32))) * _MIX >> u64(32)) & wrap
                while slots[slot] >= 0:
                    other, unlike = u64(slots[slot]), u32(0)
                    for i in range(words):
                        unlike = u32(unlike | (patches[u64(count), i] ^ patches[other, i]))
                    if not unlike:
                        break
                    slot = (slot + u64(1)) & wrap
                if slots[slot] < 0:
                    slots[slot] = count
                    count += 1
                index[n, cell] = slots[slot]
    return count


@kernel
def look_up(index: Array, table: Floats, result: Floats) -> None:
    """Row n of `result` gets the rows `index[n]` of `table`, a multiple of VECTOR wide, in turn."""
    width = table.shape[1]
    for n in range(len(index)):
        for k in range(index.shape[1]):
            row, start = index[n, k] * width, (n * index.shape[1] + k) * width
            for i in range(0, width, VECTOR):
                store(result, start + i, load(table, row + i, zeros()))


@kernel
def look_up_backward(index: Array, table_grads: Floats, result_grads: Floats) -> None:
    width = table_grads.shape[1]
    table_grads[:] = 0
    for n in range(len(index)):
        for k in range(index.shape[1]):
            row, start = index[n, k] * width, (n * index.shape[1] + k) * width
            for i in range(0, width, VECTOR):
                total = add(
                    load(table_grads, row + i, zeros()), load(result_grads, start + i, zeros())
                )
                store(table_grads, row + i, total)
