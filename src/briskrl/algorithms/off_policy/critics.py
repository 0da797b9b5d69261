"""What SAC and TD3 share: the stages that train the critics, as autograd and as kernels."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar, NamedTuple

import numpy as np

from briskrl.algorithms.off_policy.learner import Round
from briskrl.algorithms.setup import Setup
from briskrl.core.arrays import Doubles, Floats, Ints
from briskrl.core.model import Batch, Call, Inference, Stage, Training
from briskrl.core.specs import ENCODER
from briskrl.engines.compiled.shard import Shard
from briskrl.kernels.jit import kernel

if TYPE_CHECKING:
    from torch import Tensor


def critic_stages(
    setup: Setup, r: Round, next_action: Floats, log_prob: Floats, target_turns: range
) -> list[Stage]:
    """An earlier stage fills in the actions that the returns bootstrap from."""
    s, target = setup.settings, np.empty(len(log_prob), np.float32)
    known = r.rewards, r.discounts, r.temperature, float(s.pessimism)
    then = Call(soft_targets, Backup(log_prob, *known, target, r.temperatures))
    objective = setup.objectives[0](
        critics=r.critics, extra=r.action, target=target, weight=r.weight, errors=r.errors
    )
    tau, shards = s.target_tau, s.shards
    return [
        Inference(r.critics, r.later, then, of_copy=True, extra=next_action, shards=shards),
        Training(objective, r.cells, target_rate=tau, target_turns=target_turns, shards=shards),
    ]


class Backup(NamedTuple):
    log_prob: Floats
    rewards: Doubles
    discounts: Doubles
    temperature: Floats
    pessimism: float
    target: Floats  # these two are to be filled
    temperatures: Doubles


@kernel
def cautious(first: float, last: float, pessimism: float) -> float:
    """From the mean of two critics' values, at 0, to the lower, at 1."""
    return (first + last - pessimism * abs(first - last)) / 2


@kernel
def soft_targets(q: Floats, start: int, turn: int, b: Backup) -> None:
    """`q` has the target critics' values of the next actions."""
    temperature = b.temperatures[turn] = math.exp(b.temperature[0])
    for n in range(len(q)):
        row = start + n
        later = cautious(q[n, 0], q[n, -1], b.pessimism) - temperature * b.log_prob[row]
        b.target[row] = b.rewards[row] + b.discounts[row] * later


class _Targets(NamedTuple):
    target: Floats
    weight: Floats
    errors: Doubles


@dataclass(kw_only=True)
class CriticObjective:
    signals: ClassVar[tuple[str, ...]] = ("Loss", "Q")

    critics: tuple[str, ...]
    # These are for the cells of all the minibatches, end to end.
    extra: Floats  # the action that was taken
    target: Floats  # in the network's units
    weight: Floats  # a minibatch's add up to 1 at most
    errors: Doubles  # gets the size of the largest error

    loss_checksum = 0x3C6B3508  # tests/test_seams.py prints it; see `core.pairing`

    @property
    def trains(self) -> tuple[str, ...]:
        return (ENCODER, *self.critics)

    @property
    def parts(self) -> tuple[tuple[str, ...], ...]:
        return (self.critics,)

    def loss(self, batch: Batch) -> tuple[Tensor, ...]:
        """Half the squared error, summed over the critics."""
        import torch

        rows = batch.rows
        action, target = batch.send(self.extra[rows]), batch.send(self.target[rows])
        q = torch.cat([batch.output(critic, extra=action) for critic in self.critics], 1)
        error = q - target[:, None]
        batch.keep(error.abs().amax(1), out=self.errors[rows])
        return (0.5 * batch.send(self.weight[rows])[:, None] * error.square()).sum(), q.mean()

    def gradient(self, cells: Ints, starts: Ints) -> Call:
        return Call(_gradient, _Targets(self.target, self.weight, self.errors))


@kernel
def _gradient(shard: Shard, known: _Targets) -> None:
    q, loss, total = shard.outputs, 0.0, 0.0
    for n in range(len(q)):
        row, largest = shard.start + n, 0.0
        for k in range(q.shape[1]):
            error = q[n, k] - known.target[row]
            shard.grads[n, k] = known.weight[row] * error
            loss += 0.5 * known.weight[row] * error * error
            total, largest = total + q[n, k], max(largest, np.float64(abs(error)))
        known.errors[row] = largest
    shard.signals[0], shard.signals[1] = loss, total / (shard.size * q.shape[1])
