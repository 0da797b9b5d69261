"""An actor's pass through MLPs, in parts for kernels that go on to sample in the same call.

Handing arrays to a kernel costs more than a small network does, so they are handed over once.
"""

from typing import Any, NamedTuple

import numpy as np

from briskrl.core.arrays import Array, Doubles, Floats, Ints
from briskrl.engines.inputs import gather
from briskrl.kernels.jit import kernel
from briskrl.kernels.mlp import forward_by_row

_FIRST: Any = np.int64(0)  # for a plain 0, Numba would compile `gather` a second time


class ActingMLP(NamedTuple):
    """An MLP, and the one-part observations of the rollout that it acts on."""

    stored: Array
    episode_step: Ints
    cells: Ints  # [rows, environments]
    scaling: Doubles
    stack: int
    differences: bool
    inputs: Floats
    weights: Floats
    policy: Ints
    critic: Ints
    activations: Floats


@kernel
def act(
    weights: Floats,
    policy: Ints,
    critic: Ints,
    inputs: Floats,
    activations: Floats,
    head: Floats,
    value: Floats,
) -> None:
    """What is left of `head` after the policy's outputs gets the free weights, which come first."""
    forward_by_row(weights, policy, inputs, activations)
    last, outputs = len(policy) - 1, policy[-1, 2]
    for n in range(len(inputs)):
        for j in range(head.shape[1]):
            head[n, j] = activations[last, n * outputs + j] if j < outputs else weights[j - outputs]
    if len(critic):
        forward_by_row(weights, critic, inputs, activations)
        for n in range(len(inputs)):
            value[n] = activations[len(critic) - 1, n]


@kernel
def policy_row(m: ActingMLP, t: int, head: Floats, value: Floats) -> None:
    """Values wait for the last row, since each step pushes the critic out of the cache."""
    into = m.scaling, m.stack, m.differences, m.inputs, _FIRST
    gather(m.stored, m.episode_step, m.cells[t], *into)
    act(m.weights, m.policy, m.critic[:0], m.inputs, m.activations, head[t], value[t])
    for row in range(len(value) if len(m.critic) and t == len(head) - 1 else 0):
        gather(m.stored, m.episode_step, m.cells[row], *into)
        forward_by_row(m.weights, m.critic, m.inputs, m.activations)
        for b in range(len(m.inputs)):
            value[row, b] = m.activations[len(m.critic) - 1, b]
