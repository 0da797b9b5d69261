"""The small network's forward pass, for acting. Maps are [rows, columns, channels]."""

import numpy as np

from briskrl.core.arrays import Floats, Ints
from briskrl.kernels.jit import kernel

f32, u64 = np.float32, np.uint64


@kernel
def convolve(
    weights: Floats, layers: Ints, images: Floats, scratch: Floats, features: Floats
) -> None:
    """Unpadded convolutions, each followed by a ReLU, from channels-first `images`.

    `layers` has a row (offset, channels, height, width, filters, kernel, stride) for each.
    """
    maps, patches = scratch[0], scratch[1]
    for n in range(len(images)):
        channels, pixels = layers[0, 1], layers[0, 2] * layers[0, 3]
        for c in range(channels):
            for i in range(pixels):
                maps[u64(i * channels + c)] = images[n, u64(c * pixels + i)]
        for depth in range(len(layers)):
            offset, channels, height, width, filters, size, stride = layers[depth]
            rows, columns = (height - size) // stride + 1, (width - size) // stride + 1
            cells, run, filled = rows * columns, size * channels, u64(0)
            for y in range(rows):
                for x in range(columns):
                    for down in range(size):
                        start = u64(((y * stride + down) * width + x * stride) * channels)
                        for i in range(run):
                            patches[filled + u64(i)] = maps[start + u64(i)]
                        filled += u64(run)
            end = offset + filters * size * run
            flat = features[n] if depth == len(layers) - 1 else maps[: cells * filters]
            above, bias = flat.reshape(cells, filters), weights[end:]
            matrix = weights[offset:end].reshape(filters, size * run)
            np.dot(patches[:filled].reshape(cells, size * run), matrix.T, above)
            for cell in range(cells):
                for j in range(filters):
                    above[cell, j] += bias[j]
            for i in range(len(flat)):
                flat[i] = f32(0) if flat[i] < 0 else flat[i]


@kernel
def dense_norm_relu(weights: Floats, features: Floats, units: Floats) -> None:
    """`weights` starts with the matrix and its biases, and then LayerNorm's gains and biases."""
    fan_in, count = features.shape[1], units.shape[1]
    rest = weights[count * fan_in :]
    # Four rows of the matrix serve the whole batch while they are in the nearest cache.
    for j in range(0, count, 4):
        w0, w1 = weights[j * fan_in :], weights[(j + 1) * fan_in :]
        w2, w3 = weights[(j + 2) * fan_in :], weights[(j + 3) * fan_in :]
        for n in range(len(features)):
            a, b, c, d = rest[j], rest[j + 1], rest[j + 2], rest[j + 3]
            for i in range(fan_in):
                a += w0[i] * features[n, i]
                b += w1[i] * features[n, i]
                c += w2[i] * features[n, i]
                d += w3[i] * features[n, i]
            units[n, j], units[n, j + 1], units[n, j + 2], units[n, j + 3] = a, b, c, d
    for n in range(len(units)):
        mean, variance = f32(0), f32(0)
        for j in range(count):
            mean += units[n, j] / f32(count)
        for j in range(count):
            variance += (units[n, j] - mean) * (units[n, j] - mean) / f32(count)
        scale = f32(1) / np.sqrt(variance + f32(1e-5))
        for j in range(count):
            x = (units[n, j] - mean) * scale * rest[count + j] + rest[2 * count + j]
            units[n, j] = f32(0) if x < 0 else x
