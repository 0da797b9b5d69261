"""The temporal-difference loss, as autograd and as a kernel."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar, NamedTuple

import numpy as np

from briskrl.core.arrays import Doubles, Floats, Ints
from briskrl.core.model import Batch, Call
from briskrl.core.specs import POLICY, VALUE
from briskrl.engines.compiled.shard import Shard
from briskrl.kernels.jit import kernel

if TYPE_CHECKING:
    from torch import Tensor


def q_values(batch: Batch, dueling: bool) -> Tensor:
    """With `dueling`, the policy head gives advantages (Wang et al. 2016, equation 9)."""
    outputs = batch.output(POLICY)
    return batch.output(VALUE) + outputs - outputs.mean(1, keepdim=True) if dueling else outputs


class _Fitted(NamedTuple):
    action: Floats
    target: Floats
    weight: Floats
    errors: Doubles
    huber: bool
    dueling: bool


@dataclass(kw_only=True)
class TDObjective:
    signals: ClassVar[tuple[str, ...]] = ("Loss", "Q")

    action: Floats  # the replay's
    # These are for the cells of all the minibatches, end to end.
    target: Floats  # in the network's units
    weight: Floats  # a minibatch's add up to 1 at most
    errors: Doubles  # to be filled
    huber: bool
    dueling: bool

    loss_checksum = 0xA718A78D  # tests/test_seams.py prints it; see `core.pairing`

    @property
    def parts(self) -> tuple[tuple[str, ...], ...]:
        return ((POLICY, VALUE) if self.dueling else (POLICY,),)

    def loss(self, batch: Batch) -> tuple[Tensor, ...]:
        """Half the squared error or, with `huber`, its straight continuation past an error of 1."""
        q = q_values(batch, self.dueling).gather(1, batch.take(self.action).long())[:, 0]
        error = q - batch.send(self.target[batch.rows])
        batch.keep(error, out=self.errors[batch.rows])
        clipped = error.clamp(-1, 1) if self.huber else error
        losses = batch.send(self.weight[batch.rows]) * clipped * (error - 0.5 * clipped)
        return losses.sum(), q.mean()

    def gradient(self, cells: Ints, starts: Ints) -> Call:
        arrays = self.action.ravel(), self.target, self.weight, self.errors
        return Call(_gradient, _Fitted(*arrays, self.huber, self.dueling))


@kernel
def duel(outputs: Floats) -> Floats:
    """Action values, from the advantages and then the state's value, as `q_values` has them."""
    q = np.empty((len(outputs), outputs.shape[1] - 1), np.float32)
    for n in range(len(q)):
        total = np.float32(0)
        for a in range(q.shape[1]):
            total += outputs[n, a]
        for a in range(q.shape[1]):
            q[n, a] = outputs[n, a] + (outputs[n, -1] - total / np.float32(q.shape[1]))
    return q


@kernel
def _gradient(shard: Shard, fitted: _Fitted) -> None:
    q, grads = duel(shard.outputs) if fitted.dueling else shard.outputs, shard.grads
    loss, taken = 0.0, 0.0
    for n in range(len(q)):
        row, a = shard.start + n, int(fitted.action[shard.cells[n]])
        error = fitted.errors[row] = q[n, a] - fitted.target[row]
        clipped = min(max(error, -1.0), 1.0) if fitted.huber else error
        grad = fitted.weight[row] * clipped
        loss += grad * (error - 0.5 * clipped)
        taken += q[n, a]
        for other in range(q.shape[1]):
            grads[n, other] = -grad / q.shape[1] if fitted.dueling else 0.0
        grads[n, a] += grad
        if fitted.dueling:
            grads[n, -1] = grad
    shard.signals[0], shard.signals[1] = loss, taken / shard.size
