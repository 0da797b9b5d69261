"""A multilayer perceptron on a flat weight vector.

`layers` has a row (offset, inputs, outputs) for each layer, whose weights [outputs, inputs] start
at the offset and are followed by its biases. Every layer but the last has an activation.
"""

import numpy as np

from briskrl.core.arrays import Floats, Ints
from briskrl.kernels.jit import kernel

f32 = np.float32


@kernel
def activate(values: Floats, relu: bool) -> None:
    if relu:
        for i in range(len(values)):
            values[i] = f32(0) if values[i] < 0 else values[i]
        return
    for i in range(len(values)):
        # A minimax rational fit on [-9, 9], with a relative error of 2e-8. Unlike the C library's
        # tanh, it vectorises.
        x = values[i]
        x = f32(9) if x > 9 else x
        x = f32(-9) if x < -9 else x
        s = x * x
        top = (f32(1.342297504e-08) * s + f32(2.066353775e-05)) * s + f32(3.499134223e-03)
        top = (top * s + f32(1.338409652e-01)) * s + f32(1)
        bottom = (f32(7.806019949e-07) * s + f32(3.291264396e-04)) * s + f32(2.589073173e-02)
        bottom = (bottom * s + f32(4.671741802e-01)) * s + f32(1)
        values[i] = x * top / bottom


@kernel
def forward_each(
    weights: Floats, layers: Ints, relu: bool, inputs: Floats, scratch: Floats, outputs: Floats
) -> None:
    """For acting. Rows are computed one by one, so a result never depends on the batch's size."""
    for n in range(len(inputs)):
        below = inputs[n]
        for depth in range(len(layers)):
            offset, fan_in, fan_out = layers[depth, 0], layers[depth, 1], layers[depth, 2]
            is_last = depth == len(layers) - 1
            above = outputs[n] if is_last else scratch[depth, :fan_out]
            for j in range(fan_out):
                start = np.uint64(offset + j * fan_in)
                total = weights[offset + fan_in * fan_out + j]
                for i in range(fan_in):
                    total += weights[start + np.uint64(i)] * below[i]
                above[j] = total
            if not is_last:
                activate(above, relu)
            below = above


@kernel
def forward(weights: Floats, layers: Ints, relu: bool, inputs: Floats, kept: Floats) -> None:
    """For learning. Row `depth` of `kept` starts with that layer's outputs, [batch, outputs]."""
    batch, below = len(inputs), inputs
    for depth in range(len(layers)):
        offset, fan_in, fan_out = layers[depth, 0], layers[depth, 1], layers[depth, 2]
        end = offset + fan_in * fan_out
        flat = kept[depth, : batch * fan_out]
        above, bias = flat.reshape(batch, fan_out), weights[end:]
        np.dot(below, weights[offset:end].reshape(fan_out, fan_in).T, above)
        for n in range(batch):
            for j in range(fan_out):
                above[n, j] += bias[j]
        if depth < len(layers) - 1:
            activate(flat, relu)
        below = above


@kernel
def backward(
    weights: Floats,
    layers: Ints,
    relu: bool,
    inputs: Floats,
    kept: Floats,
    slopes: Floats,
    gradient: Floats,
) -> None:
    """Writes these layers' part of `gradient`.

    `slopes` is laid out like `kept`. Its last row holds the loss's slope by each output.
    """
    batch = len(inputs)
    for depth in range(len(layers) - 1, -1, -1):
        offset, fan_in, fan_out = layers[depth, 0], layers[depth, 1], layers[depth, 2]
        end = offset + fan_in * fan_out
        above = slopes[depth, : batch * fan_out].reshape(batch, fan_out)
        below = kept[depth - 1, : batch * fan_in].reshape(batch, fan_in) if depth else inputs
        np.dot(above.T, below, gradient[offset:end].reshape(fan_out, fan_in))
        bias = gradient[end:]
        for j in range(fan_out):
            bias[j] = 0
        for n in range(batch):
            for j in range(fan_out):
                bias[j] += above[n, j]
        if depth:
            flat, active = slopes[depth - 1, : batch * fan_in], kept[depth - 1]
            matrix = weights[offset:end].reshape(fan_out, fan_in)
            np.dot(above, matrix, flat.reshape(batch, fan_in))
            if relu:
                for i in range(len(flat)):
                    flat[i] = flat[i] if active[i] > 0 else f32(0)
            else:
                for i in range(len(flat)):
                    flat[i] *= f32(1) - active[i] * active[i]
