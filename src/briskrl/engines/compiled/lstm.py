"""An LSTM: one step for acting, and runs of steps with backpropagation through time.

A memory is the hidden state and then the cell. The gates are in PyTorch's order: input, forget,
candidate and output. Runs are *packed*: sorted by length, and laid out a step at a time, so that
each step is one matrix product over the runs that are still going.
"""

import numpy as np

from briskrl.core.arrays import Floats, Ints
from briskrl.core.specs import ENCODER
from briskrl.engines.architecture import Architecture
from briskrl.kernels.jit import kernel
from briskrl.kernels.matmul import (
    aligned_floats,
    apply,
    by_inputs,
    by_inputs_again,
    by_weights,
    column_sums,
    transpose,
)
from briskrl.kernels.mlp import LINEAR, TANH, activate, forward_by_row

f32 = np.float32


@kernel
def _parts(weights: Floats, inputs: int, size: int) -> tuple[Floats, Floats, Floats, Floats]:
    """The matrices for the inputs and for the state, and their biases."""
    first, second = 4 * size * inputs, 4 * size * (inputs + size)
    return (
        weights[:first].reshape(4 * size, inputs),
        weights[first:second].reshape(4 * size, size),
        weights[second : second + 4 * size],
        weights[second + 4 * size :],
    )


@kernel
def _cell(gates: Floats, recalled: Floats, before: Floats, cell: Floats, squashed: Floats) -> None:
    """One row. `gates` plus `recalled` are their sums, and `gates` gets their activations."""
    size = len(cell)
    for j in range(4 * size):  # a sigmoid is a tanh of half the sum, moved and halved
        gates[j] = (gates[j] + recalled[j]) * (f32(1) if 2 * size <= j < 3 * size else f32(0.5))
    activate(gates, TANH)
    for j in range(4 * size):
        gates[j] = gates[j] if 2 * size <= j < 3 * size else f32(0.5) * gates[j] + f32(0.5)
    enter, keep, new = gates[:size], gates[size : 2 * size], gates[2 * size :]
    for j in range(size):
        cell[j] = squashed[j] = keep[j] * before[j] + enter[j] * new[j]
    activate(squashed, TANH)


@kernel
def step(weights: Floats, inputs: Floats, memory: Floats, after: Floats, features: Floats) -> None:
    """`after` may be `memory` itself. `features` gets the inputs, and then the new hidden state."""
    (batch, width), size = inputs.shape, memory.shape[1] // 2
    first, second = 4 * size * width, 4 * size * (width + size)
    layers = np.array(
        [[0, width, 4 * size, LINEAR, second], [first, size, 4 * size, LINEAR, second + 4 * size]]
    )
    sums, squashed = np.empty((2, batch * 4 * size), f32), np.empty(size, f32)
    forward_by_row(weights, layers[:1], inputs, sums[:1])
    forward_by_row(weights, layers[1:], np.ascontiguousarray(memory[:, :size]), sums[1:])
    gates, recalled = sums[0].reshape(batch, -1), sums[1].reshape(batch, -1)
    for n in range(batch):
        _cell(gates[n], recalled[n], memory[n, size:], after[n, size:], squashed)
        for j in range(width):
            features[n, j] = inputs[n, j]
        for j in range(size):
            features[n, width + j] = after[n, j] = gates[n, 3 * size + j] * squashed[j]


@kernel
def pack(lengths: Ints, order: Ints, rows: Ints, starts: Ints) -> None:
    """Gives each packed place its row, and each step its first place. `order` is longest first."""
    firsts, place = np.cumsum(lengths) - lengths, 0
    for t in range(len(starts) - 1):
        starts[t] = place
        for run in order:
            if lengths[run] <= t:
                break
            rows[place] = firsts[run] + t
            place += 1
    starts[-1] = place


@kernel
def forward(
    weights: Floats,
    inputs: Floats,
    starts: Ints,
    hidden: Floats,
    cell: Floats,
    gates: Floats,
    states: Floats,
) -> None:
    """All is packed. `hidden` and `cell` have a row for each run, and end as its final state.

    `states` gets, by place: the hidden state and the cell before it, and the squashed cell and
    the hidden state after it.
    """
    size = hidden.shape[1]
    by_input, by_hidden, input_bias, hidden_bias = _parts(weights, inputs.shape[1], size)
    apply(inputs, by_input, input_bias + hidden_bias, gates)
    turned = aligned_floats(by_hidden.size).reshape(size, 4 * size)
    recalled = aligned_floats(4 * hidden.size).reshape(len(hidden), 4 * size)
    transpose(by_hidden, turned)
    for t in range(len(starts) - 1):
        count = starts[t + 1] - starts[t]
        by_inputs_again(hidden[:count], turned, recalled[:count], t)
        for n in range(count):
            place = starts[t] + n
            for j in range(size):
                states[0, place, j], states[1, place, j] = hidden[n, j], cell[n, j]
            _cell(gates[place], recalled[n], states[1, place], cell[n], states[2, place])
            for j in range(size):
                states[3, place, j] = hidden[n, j] = (
                    gates[place, 3 * size + j] * states[2, place, j]
                )


@kernel
def backward(
    weights: Floats,
    inputs: Floats,
    starts: Ints,
    gates: Floats,
    states: Floats,
    grads: Floats,
    gradient: Floats,
    input_grads: Floats,
) -> None:
    """`grads` are by each hidden state. `gates` is used up. An empty `input_grads` is left out."""
    size, one = grads.shape[1], f32(1)
    by_input, by_hidden, _, _ = _parts(weights, inputs.shape[1], size)
    matrix = aligned_floats(by_hidden.size).reshape(by_hidden.shape)
    matrix[:] = by_hidden
    # By the state that each run passes to its next step. A run's last step passes none on.
    hidden_grads, cell_grads = np.zeros((starts[1], size), f32), np.zeros((starts[1], size), f32)
    for t in range(len(starts) - 2, -1, -1):
        count = starts[t + 1] - starts[t]
        for n in range(count):
            place = starts[t] + n
            enter, keep = gates[place, :size], gates[place, size : 2 * size]
            new, leave = gates[place, 2 * size : 3 * size], gates[place, 3 * size :]
            before, squashed, passed = states[1, place], states[2, place], cell_grads[n]
            for j in range(size):
                i, f, g, o = enter[j], keep[j], new[j], leave[j]
                by_state = grads[place, j] + hidden_grads[n, j]
                by_cell = passed[j] + by_state * o * (one - squashed[j] * squashed[j])
                enter[j], keep[j] = by_cell * g * i * (one - i), by_cell * before[j] * f * (one - f)
                new[j], leave[j] = (
                    by_cell * i * (one - g * g),
                    by_state * squashed[j] * o * (one - o),
                )
                passed[j] = by_cell * f
        if t:
            by_inputs_again(gates[starts[t] : starts[t + 1]], matrix, hidden_grads[:count], t)
    for_input, for_hidden, for_input_bias, for_hidden_bias = _parts(gradient, inputs.shape[1], size)
    by_weights(gates, inputs, for_input)
    by_weights(gates, states[0, : len(gates)], for_hidden)
    column_sums(gates, for_input_bias)
    column_sums(gates, for_hidden_bias)
    if len(input_grads):
        by_inputs(gates, by_input, input_grads)


def span_of(architecture: Architecture) -> slice:
    """Of the weights. The LSTM ends the encoder."""
    assert architecture.lstm
    end = architecture.spans[ENCODER].stop
    return slice(end - architecture.lstm.size, end)


class Recurrence:
    """The LSTM over a minibatch of runs, with its buffers."""

    def __init__(self, architecture: Architecture, capacity: int) -> None:
        self._own, self._size = span_of(architecture), architecture.spec.memory
        self._gates = np.zeros((capacity, 4 * self._size), np.float32)
        self._states = np.zeros((4, capacity, self._size), np.float32)
        self._features = np.zeros((capacity, architecture.features), np.float32)

    def forward(self, weights: Floats, inputs: Floats, lengths: Ints, memory: Floats) -> Floats:
        """Returns the heads' features. `memory` has a row for the start of each run."""
        count, size = len(inputs), self._size
        self._order = np.argsort(-lengths, kind="stable")
        self._rows, self._starts = np.empty(count, np.int64), np.empty(lengths.max() + 1, np.int64)
        pack(lengths, self._order, self._rows, self._starts)
        self._inputs = inputs[self._rows]
        self._state = hidden, cell = memory[self._order, :size], memory[self._order, size:]
        gates, features = self._gates[:count], self._features[:count]
        forward(weights[self._own], self._inputs, self._starts, hidden, cell, gates, self._states)
        features[:, :-size], features[self._rows, -size:] = inputs, self._states[3, :count]
        return features

    def final_memory(self) -> Floats:
        memory: Floats = np.concatenate(self._state, axis=1)[self._order.argsort()]
        return memory

    def backward(self, weights: Floats, grads: Floats, gradient: Floats, goes_on: bool) -> Floats:
        """`grads` are by the features. If it `goes_on`, it returns those by its inputs."""
        size = self._size
        input_grads = np.empty_like(self._inputs if goes_on else self._inputs[:0])
        backward(
            weights[self._own],
            self._inputs,
            self._starts,
            self._gates[: len(grads)],
            self._states,
            grads[self._rows, -size:],
            gradient[self._own],
            input_grads,
        )
        if goes_on:
            grads[self._rows, :-size] += input_grads
        return grads[:, :-size]
