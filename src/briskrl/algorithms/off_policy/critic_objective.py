"""The critics' loss, as autograd and as a kernel."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

import numpy as np

from briskrl.core.arrays import Doubles, Floats
from briskrl.core.jit import kernel
from briskrl.core.model import Batch, CompiledBatch
from briskrl.core.specs import ENCODER

if TYPE_CHECKING:
    from torch import Tensor


@dataclass(kw_only=True)
class CriticObjective:
    signals: ClassVar[tuple[str, ...]] = ("Loss", "Q")

    critics: tuple[str, ...]
    action: Floats  # that was taken in each cell of the minibatch
    target: Floats  # in the network's units
    weight: Floats  # of each cell; they add up to 1 at most
    errors: Doubles  # gets the size of each cell's largest error

    loss_checksum = 0xF92BC8F0  # tests/test_seams.py prints it; see `core.pairing`

    @property
    def trains(self) -> tuple[str, ...]:
        return (ENCODER, *self.critics)

    def loss(self, batch: Batch) -> tuple[Tensor, ...]:
        """Half the squared error, summed over the critics."""
        import torch

        action = batch.send(self.action)
        q = torch.cat([batch.output(critic, extra=action) for critic in self.critics], 1)
        error = q - batch.send(self.target)[:, None]
        batch.keep(error.abs().amax(1), out=self.errors)
        return (0.5 * batch.send(self.weight)[:, None] * error.square()).sum(), q.mean()

    def gradient(self, batch: CompiledBatch, signals: Doubles) -> None:
        signals[:2] = self.errors[:] = 0
        for name in self.critics:
            critic = batch.forward(name, extra=self.action)
            loss, total = squared_error(
                critic.outputs, self.target, self.weight, critic.grads, self.errors
            )
            signals[:2] += loss, total / (len(self.target) * len(self.critics))


@kernel
def squared_error(
    q: Floats, target: Floats, weight: Floats, grads: Floats, errors: Doubles
) -> tuple[float, float]:
    """Returns one critic's loss, and the sum of its values."""
    loss, total = 0.0, 0.0
    for n in range(len(target)):
        error = q[n, 0] - target[n]
        grads[n, 0] = weight[n] * error
        errors[n] = max(errors[n], np.float64(abs(error)))
        loss += 0.5 * weight[n] * error * error
        total += q[n, 0]
    return loss, total
