"""What an objective's kernel works on: some rows of a minibatch, and the heads that run on them."""

from typing import NamedTuple

import numpy as np

from briskrl.core.arrays import Floats
from briskrl.kernels.jit import kernel
from briskrl.kernels.pointers import (
    DoubleVector,
    Indices,
    Matrices,
    Matrix,
    Table,
    Vector,
    call,
    reader,
    reference_to,
)

u64 = np.uint64  # an unsigned index can't wrap around, so its loop vectorises
FIXED, UNUSED = -1, -2
"""In place of a head's part: it is one of the objective's `fixed_heads`, or it doesn't run."""


class MLPs(NamedTuple):
    """All of a model's heads, in the spec's order."""

    layers: Table  # end to end
    first_layers: Indices  # where each head's start, and then the count of all
    activations: Matrices  # for each thread
    grads: Matrices
    forward: int  # the addresses of `mlp`'s kernels
    backward: int


_mlps_at = reader(reference_to(MLPs))


class Heads(NamedTuple):
    """The heads as one thread runs them for one stage."""

    mlps: int  # their address
    weights: Vector
    parts: Indices  # of each head
    thread: int


class Shard(NamedTuple):
    """One part of a loss, on some rows of a minibatch."""

    part: int
    outputs: Matrix  # of that part's heads, side by side in the spec's order; it may be overwritten
    grads: Matrix  # to be filled: of the whole minibatch's loss, by each output
    signals: DoubleVector  # zeros, to be given this shard's terms of the minibatch's signals
    free_weights: Vector
    free_grads: Vector  # to be filled by part 0, if the loss has them
    cells: Indices
    start: int  # the first row's place among the cells of all the minibatches
    turn: int  # the minibatch's number
    size: int  # of the whole minibatch
    features: Matrix
    heads: Heads


@kernel
def joined(features: Floats, extra: Floats) -> Floats:
    if not extra.shape[1]:
        return features
    inputs = np.empty((len(features), features.shape[1] + extra.shape[1]), np.float32)
    for n in range(len(features)):
        for i in range(features.shape[1]):
            inputs[n, i] = features[n, i]
        for k in range(extra.shape[1]):
            inputs[n, u64(features.shape[1] + k)] = extra[n, k]
    return inputs


@kernel
def input_width(heads: Heads, part: int) -> int:
    m, width = _mlps_at(heads.mlps), 0
    for head in range(len(heads.parts)):
        if heads.parts[head] == part:
            width = m.layers[m.first_layers[head], 1]
    return width


@kernel
def forward(heads: Heads, part: int, inputs: Floats) -> Floats:
    m, width, column = _mlps_at(heads.mlps), 0, 0
    for head in range(len(heads.parts)):
        if heads.parts[head] == part:
            width += m.layers[m.first_layers[head + 1] - 1, 2]
    outputs = np.empty((len(inputs), width), np.float32)
    for head in range(len(heads.parts)):
        if heads.parts[head] == part:
            own = slice(m.first_layers[head], m.first_layers[head + 1])
            layers, activations = m.layers[own], m.activations[heads.thread][own]
            call(m.forward, (heads.weights, layers, inputs, activations))
            last, width = activations[-1], layers[-1, 2]
            for n in range(len(inputs)):
                for j in range(width):
                    outputs[n, u64(column + j)] = last[u64(n * width + j)]
            column += width
    return outputs


@kernel
def backward(
    heads: Heads, part: int, inputs: Floats, grads: Floats, gradient: Floats, input_grads: Floats
) -> None:
    """Adds to `input_grads`, which may lack the last columns. An empty result is left out."""
    m, column = _mlps_at(heads.mlps), 0
    by_inputs = np.empty((len(input_grads), inputs.shape[1]), np.float32)
    for head in range(len(heads.parts)):
        if heads.parts[head] == part:
            own = slice(m.first_layers[head], m.first_layers[head + 1])
            layers, activations = m.layers[own], m.activations[heads.thread][own]
            by_layer = m.grads[heads.thread][own]
            last, width = by_layer[-1], layers[-1, 2]
            for n in range(len(inputs)):
                for j in range(width):
                    last[u64(n * width + j)] = grads[n, u64(column + j)]
            column += width
            arguments = heads.weights, layers, inputs, activations, by_layer, gradient, by_inputs
            call(m.backward, arguments)
            for n in range(len(input_grads)):
                for i in range(input_grads.shape[1]):
                    input_grads[n, i] += by_inputs[n, i]


@kernel
def fixed_outputs(shard: Shard, inputs: Floats) -> Floats:
    """Runs the objective's `fixed_heads`. `inputs` are the features, `joined` with any extra."""
    return forward(shard.heads, FIXED, inputs)


@kernel
def extra_grads(shard: Shard, inputs: Floats, grads: Floats) -> Floats:
    """Takes the grads of `fixed_outputs` back to the extra inputs."""
    input_grads: Floats = np.zeros(inputs.shape, np.float32)
    backward(shard.heads, FIXED, inputs, grads, shard.free_grads[:0], input_grads)
    return input_grads[:, shard.features.shape[1] :]
