"""The parts of an MLP's pass, for kernels that go on to sample in the same call.

Handing arrays to a kernel costs more than a small network does, so they are handed over once.
"""

from typing import NamedTuple

from briskrl.core.arrays import Array, Doubles, Floats, Ints
from briskrl.core.jit import kernel
from briskrl.engines.compiled.mlp import act, forward_by_row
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


@kernel
def _gather_row(m: ActingMLP, t: int) -> None:
    gather(m.stored, m.episode_step, m.cells[t], m.scaling, m.stack, m.differences, m.inputs, 0)


@kernel
def _all_values(m: ActingMLP, value: Floats) -> None:
    for t in range(len(value)):
        _gather_row(m, t)
        forward_by_row(m.weights, m.critic, m.inputs, m.kept)
        for b in range(len(m.inputs)):
            value[t, b] = m.kept[len(m.critic) - 1, b]


@kernel
def policy_row(m: ActingMLP, t: int, head: Floats, value: Floats) -> None:
    """Values wait for the last row, since each step pushes the critic out of the cache."""
    _gather_row(m, t)
    act(m.weights, m.policy, m.critic[:0], m.inputs, m.kept, head[t], value[t])
    if len(m.critic) and t == len(head) - 1:
        _all_values(m, value)
