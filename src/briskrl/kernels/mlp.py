"""Dense layers on a flat weight vector.

`layers` has a row (offset, inputs, outputs, activation) for each layer, whose weights
[outputs, inputs] start at the offset and are followed by its biases. A row with no inputs is a
LayerNorm of the row before. Each layer's row of `activations` starts with its [batch, outputs].
"""

import numpy as np

from briskrl.core.arrays import Floats, Ints
from briskrl.kernels.jit import kernel
from briskrl.kernels.layer_norm import normalize, normalize_backward
from briskrl.kernels.matmul import apply, by_inputs, by_weights, column_sums

f32, u64 = np.float32, np.uint64  # an unsigned index can't wrap around, so its loop vectorises
LINEAR, RELU, TANH = range(3)
# A minimax rational fit of tanh on [-9, 9], with a relative error of 2e-8: x times one polynomial
# in x squared, over another. Unlike the C library's tanh, it vectorises.
TANH_TOP = (1.342297504e-08, 2.066353775e-05, 3.499134223e-03, 1.338409652e-01, 1.0)
TANH_BOTTOM = (7.806019949e-07, 3.291264396e-04, 2.589073173e-02, 4.671741802e-01, 1.0)


@kernel
def activate(values: Floats, kind: int) -> None:
    if kind == RELU:
        for i in range(len(values)):
            # An `if` would compile to a masked store, which is very slow on AMD's cores.
            values[i] *= f32(values[i] > 0)
    elif kind == TANH:
        for i in range(len(values)):
            x = values[i]
            x = f32(9) if x > 9 else x
            x = f32(-9) if x < -9 else x
            s, a, b = x * x, TANH_TOP, TANH_BOTTOM
            top = (((f32(a[0]) * s + f32(a[1])) * s + f32(a[2])) * s + f32(a[3])) * s + f32(a[4])
            bottom = (((f32(b[0]) * s + f32(b[1])) * s + f32(b[2])) * s + f32(b[3])) * s + f32(b[4])
            values[i] = x * top / bottom


@kernel
def forward_by_row(weights: Floats, layers: Ints, inputs: Floats, activations: Floats) -> None:
    """For acting. Unlike with BLAS, a row's result never depends on the batch that it is in.

    A fifth column of `layers` gives the offset of biases that don't follow their matrix.
    """
    batch, below = len(inputs), inputs.reshape(-1)
    for depth in range(len(layers)):
        offset, fan_in, fan_out = layers[depth, 0], layers[depth, 1], layers[depth, 2]
        above = activations[depth]
        bias = layers[depth, 4] if layers.shape[1] > 4 else offset + fan_in * fan_out
        if not fan_in:
            normalize(weights[offset : offset + 2 * fan_out], below, above[: batch * fan_out])
        # Four rows of the matrix serve the whole batch while they are in the nearest cache.
        for j in range(0, fan_out if fan_in else 0, 4):
            k, m, p = min(j + 1, fan_out - 1), min(j + 2, fan_out - 1), min(j + 3, fan_out - 1)
            w0, w1 = u64(offset + j * fan_in), u64(offset + k * fan_in)
            w2, w3 = u64(offset + m * fan_in), u64(offset + p * fan_in)
            for n in range(batch):
                start, a, b, c, d = u64(n * fan_in), f32(0), f32(0), f32(0), f32(0)
                for i in range(u64(fan_in)):
                    x = below[start + u64(i)]
                    a += weights[w0 + u64(i)] * x
                    b += weights[w1 + u64(i)] * x
                    c += weights[w2 + u64(i)] * x
                    d += weights[w3 + u64(i)] * x
                above[u64(n * fan_out + j)] = a + weights[u64(bias + j)]
                above[u64(n * fan_out + k)] = b + weights[u64(bias + k)]
                above[u64(n * fan_out + m)] = c + weights[u64(bias + m)]
                above[u64(n * fan_out + p)] = d + weights[u64(bias + p)]
        activate(above[: batch * fan_out], layers[depth, 3])
        below = above


@kernel
def forward(weights: Floats, layers: Ints, inputs: Floats, activations: Floats) -> None:
    """For learning."""
    batch, below = len(inputs), inputs
    for depth in range(len(layers)):
        offset, fan_in, fan_out = layers[depth, 0], layers[depth, 1], layers[depth, 2]
        end = offset + fan_in * fan_out
        flat = activations[depth, : batch * fan_out]
        above = flat.reshape(batch, fan_out)
        if fan_in:
            apply(below, weights[offset:end].reshape(fan_out, fan_in), weights[end:], above)
        else:
            normalize(weights[offset : offset + 2 * fan_out], activations[depth - 1], flat)
        activate(flat, layers[depth, 3])
        below = above


@kernel
def backward(
    weights: Floats,
    layers: Ints,
    inputs: Floats,
    activations: Floats,
    grads: Floats,
    gradient: Floats,
    input_grads: Floats,
) -> None:
    """Writes these layers' part of `gradient`, and `input_grads`. An empty one is left out.

    `grads` is laid out like `activations`. Its last row holds the loss's gradient by each output.
    """
    batch = len(inputs)
    for depth in range(len(layers) - 1, -1, -1):
        offset, fan_in, fan_out = layers[depth, 0], layers[depth, 1], layers[depth, 2]
        end = offset + fan_in * fan_out
        flat, active = grads[depth, : batch * fan_out], activations[depth]
        if layers[depth, 3] == RELU:
            for i in range(len(flat)):
                flat[i] *= f32(active[i] > 0)
        elif layers[depth, 3] == TANH:
            for i in range(len(flat)):
                flat[i] *= f32(1) - active[i] * active[i]
        if not fan_in:
            own = slice(offset, offset + 2 * fan_out)
            normalize_backward(
                weights[own], activations[depth - 1], flat, grads[depth - 1], gradient[own]
            )
            continue
        above = flat.reshape(batch, fan_out)
        below = activations[depth - 1, : batch * fan_in].reshape(batch, fan_in) if depth else inputs
        if len(gradient):
            by_weights(above, below, gradient[offset:end].reshape(fan_out, fan_in))
            column_sums(above, gradient[end:])
        matrix = weights[offset:end].reshape(fan_out, fan_in)
        if depth:
            by_inputs(above, matrix, grads[depth - 1, : batch * fan_in].reshape(batch, fan_in))
        elif len(input_grads):
            by_inputs(above, matrix, input_grads)
