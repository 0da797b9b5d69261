"""Action values and the temporal-difference loss, as autograd and as kernels."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

import numpy as np

from briskrl.core.arrays import Doubles, Floats, Ints
from briskrl.core.jit import kernel
from briskrl.core.model import Batch, CompiledBatch, Readout
from briskrl.core.specs import POLICY, VALUE

if TYPE_CHECKING:
    from torch import Tensor


def q_values(batch: Batch, dueling: bool) -> Tensor:
    """With `dueling`, the policy head gives advantages (Wang et al. 2016, equation 9)."""
    outputs = batch.output(POLICY)
    return batch.output(VALUE) + outputs - outputs.mean(1, keepdim=True) if dueling else outputs


def q_readout(dueling: bool) -> Readout:
    """[cells, actions]."""

    def arrays(batch: CompiledBatch) -> tuple[Floats]:
        q = batch.forward(POLICY).outputs[: len(batch.cells)].copy()
        if dueling:
            duel(q, batch.forward(VALUE).outputs)
        return (q,)

    return Readout(tensors=lambda batch: (q_values(batch, dueling),), arrays=arrays)


@dataclass(kw_only=True)
class TDObjective:
    signals: ClassVar[tuple[str, ...]] = ("Loss", "Q")

    action: Floats  # the replay's
    target: Floats  # [minibatches, cells], in the network's units
    weight: Floats  # of each cell of a minibatch; they add up to 1 at most
    errors: Doubles  # gets the last minibatch's
    huber: bool
    dueling: bool

    loss_checksum = 0x3618A92F  # tests/test_seams.py prints it; see `core.pairing`

    def loss(self, batch: Batch) -> tuple[Tensor, ...]:
        """Half the squared error or, with `huber`, its straight continuation past an error of 1."""
        q = q_values(batch, self.dueling).gather(1, batch.take(self.action).long())[:, 0]
        error = q - batch.send(self.target)[batch.index]
        batch.keep(error, out=self.errors)
        clipped = error.clamp(-1, 1) if self.huber else error
        return (batch.send(self.weight) * clipped * (error - 0.5 * clipped)).sum(), q.mean()

    def gradient(self, batch: CompiledBatch, signals: Doubles) -> None:
        q = batch.forward(POLICY)
        value_grads = q.grads[:0]
        if self.dueling:
            value = batch.forward(VALUE)
            duel(q.outputs[: len(batch.cells)], value.outputs)
            value_grads = value.grads
        signals[0], signals[1] = td_gradient(
            q.outputs,
            batch.cells,
            self.action,
            self.target[batch.index],
            self.weight,
            self.huber,
            q.grads,
            value_grads,
            self.errors,
        )


@kernel
def duel(outputs: Floats, values: Floats) -> None:
    """Turns advantages into action values, as `q_values` does."""
    for n in range(len(outputs)):
        shift = values[n, 0] - outputs[n].sum() / np.float32(outputs.shape[1])
        for a in range(outputs.shape[1]):
            outputs[n, a] += shift


@kernel
def td_gradient(
    q: Floats,
    cells: Ints,
    action: Floats,
    target: Floats,
    weight: Floats,
    huber: bool,
    grads: Floats,
    value_grads: Floats,
    errors: Doubles,
) -> tuple[float, float]:
    """Returns the loss, and the mean value of the actions taken.

    Unless `value_grads` is empty, `grads` are by the advantages that `duel` was given.
    """
    loss, taken = 0.0, 0.0
    for n in range(len(cells)):
        a = int(action.flat[cells[n]])
        error = errors[n] = q[n, a] - target[n]
        clipped = min(max(error, -1.0), 1.0) if huber else error
        loss += weight[n] * clipped * (error - 0.5 * clipped)
        taken += q[n, a]
        grad = weight[n] * clipped
        for other in range(q.shape[1]):
            grads[n, other] = -grad / q.shape[1] if len(value_grads) else 0.0
        grads[n, a] += grad
        if len(value_grads):
            value_grads[n, 0] = grad
    return loss, taken / len(cells)
