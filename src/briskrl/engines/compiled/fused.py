"""The parts of an MLP's pass, for kernels that go on to sample or to descend in the same call.

Handing arrays to a kernel costs more than a small network does, so these paths hand them over once.
"""

from typing import NamedTuple

from briskrl.core.arrays import Array, Doubles, Floats, Ints
from briskrl.core.jit import kernel
from briskrl.engines.compiled.descent import adam, norm, shrinkage
from briskrl.engines.compiled.mlp import act, backward, forward_by_row
from briskrl.engines.inputs import gather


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
    kept: Floats


class LearningMLP(NamedTuple):
    """An MLP with one head, under Adam."""

    inputs: Floats  # of all the minibatches, end to end
    layers: Ints
    kept: Floats
    kept_grads: Floats
    outputs: Floats
    grads: Floats
    weights: Floats
    gradient: Floats
    means: Floats
    squares: Floats
    max_grad_norm: float
    rate: float
    epsilon: float
    updates: int  # before the first of these


@kernel
def _gather_row(m: ActingMLP, t: int) -> None:
    gather(m.stored, m.episode_step, m.cells[t], m.scaling, m.stack, m.differences, m.inputs, 0)


@kernel
def policy_row(m: ActingMLP, t: int, head: Floats, value: Floats) -> None:
    _gather_row(m, t)
    act(m.weights, m.policy, m.critic[:0], m.inputs, m.kept, head[t], value[t])


@kernel
def all_values(m: ActingMLP, value: Floats) -> None:
    """Comes after the last row, when the environments no longer push the weights out of cache."""
    for t in range(len(value) if len(m.critic) else 0):
        _gather_row(m, t)
        forward_by_row(m.weights, m.critic, m.inputs, m.kept)
        for b in range(len(m.inputs)):
            value[t, b] = m.kept[len(m.critic) - 1, b]


@kernel
def descend(m: LearningMLP, inputs: Floats, index: int) -> float:
    """Makes update number `index`, from `grads`. Returns the gradient's norm."""
    backward(m.weights, m.layers, inputs, m.kept, m.kept_grads, m.gradient, m.grads[:0])
    length = norm(m.gradient)
    shrink, count = shrinkage(length, m.max_grad_norm), m.updates + index + 1
    adam(m.weights, m.gradient, m.means, m.squares, shrink, m.rate, m.epsilon, count)
    return length
