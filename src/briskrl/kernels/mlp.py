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
def _dense(weights: Floats, below: Floats, above: Floats) -> None:
    """Four outputs at a time, so that each input is loaded once for four sums."""
    fan_in, fan_out = len(below), len(above)
    bias, whole = weights[fan_in * fan_out :], fan_out - fan_out % 4
    for j in range(0, whole, 4):
        w0, w1 = weights[j * fan_in :], weights[(j + 1) * fan_in :]
        w2, w3 = weights[(j + 2) * fan_in :], weights[(j + 3) * fan_in :]
        a, b, c, d = bias[j], bias[j + 1], bias[j + 2], bias[j + 3]
        for i in range(fan_in):
            a += w0[i] * below[i]
            b += w1[i] * below[i]
            c += w2[i] * below[i]
            d += w3[i] * below[i]
        above[j], above[j + 1], above[j + 2], above[j + 3] = a, b, c, d
    for j in range(whole, fan_out):
        row, total = weights[j * fan_in :], bias[j]
        for i in range(fan_in):
            total += row[i] * below[i]
        above[j] = total


@kernel
def _forward_one(weights: Floats, layers: Ints, relu: bool, below: Floats, kept: Floats) -> Floats:
    for depth in range(len(layers)):
        above = kept[depth, : layers[depth, 2]]
        _dense(weights[layers[depth, 0] :], below, above)
        if depth < len(layers) - 1:
            activate(above, relu)
        below = above
    return below


@kernel
def act(
    weights: Floats,
    policy: Ints,
    critic: Ints,
    relu: bool,
    inputs: Floats,
    scratch: Floats,
    head: Floats,
    value: Floats,
) -> None:
    """Rows are computed one by one, so that a result never depends on the batch's size.

    What is left of `head` after the policy's outputs gets the first weights: the log deviations.
    """
    for n in range(len(inputs)):
        outputs = _forward_one(weights, policy, relu, inputs[n], scratch)
        for j in range(head.shape[1]):
            head[n, j] = outputs[j] if j < len(outputs) else weights[j - len(outputs)]
        value[n] = _forward_one(weights, critic, relu, inputs[n], scratch)[0]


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
