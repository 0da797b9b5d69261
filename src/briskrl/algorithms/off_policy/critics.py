"""What SAC and TD3 share: the stages that train the critics, as autograd and as kernels."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar, NamedTuple

import numpy as np

from briskrl.algorithms.off_policy.round import Round
from briskrl.algorithms.setup import Setup
from briskrl.core.arrays import Doubles, Floats, Ints
from briskrl.core.model import Batch, Call, Inference, Stage, Training
from briskrl.core.specs import ENCODER
from briskrl.engines.compiled.shard import Shard, extra_grads, fixed_outputs, joined
from briskrl.kernels.jit import kernel

if TYPE_CHECKING:
    from torch import Tensor


def critic_stages(
    setup: Setup, r: Round, next_action: Floats, log_prob: Floats, target_turns: range
) -> list[Stage]:
    """An earlier stage fills in the actions that the returns bootstrap from."""
    s, target = setup.settings, np.empty(r.rewards.shape, np.float32)
    known = r.rewards, r.mixture, r.discounts, r.temperature, float(s.pessimism)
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
    mixture: Doubles
    discounts: Doubles
    temperature: Floats
    pessimism: float
    target: Floats  # these two are to be filled
    temperatures: Doubles


@kernel
def first_share(q: Floats, n: int, mixture: Doubles, pessimism: float) -> float:
    """The first critic's share in row `n`'s value, where the last critic has the rest.

    The shares are equal at a `pessimism` of 0. At 1, the critic with the lower mixture has all.
    """
    lead, last = 0.0, q.shape[1] - len(mixture)
    for k in range(len(mixture)):
        lead += mixture[k] * (q[n, k] - q[n, last + k])
    return float(1 - pessimism * np.sign(lead)) / 2


@kernel
def soft_targets(q: Floats, start: int, turn: int, b: Backup) -> None:
    """`q` has the target critics' values of the next actions."""
    temperature = b.temperatures[turn] = math.exp(b.temperature[0])
    last = q.shape[1] - len(b.mixture)
    for n in range(len(q)):
        row, share = start + n, first_share(q, n, b.mixture, b.pessimism)
        for k in range(len(b.mixture)):
            later = share * q[n, k] + (1 - share) * q[n, last + k]
            later -= 0.0 if k else temperature * b.log_prob[row]
            b.target[row, k] = b.rewards[row, k] + b.discounts[row] * later


class Judges(NamedTuple):
    """The critics, as an actor's loss asks them."""

    inputs: Floats  # their own, for each of the actor's cells
    mixture: Doubles
    pessimism: float

    def value(self, batch: Batch, critics: tuple[str, ...], action: Tensor) -> Tensor:
        import torch

        extra = torch.cat([action, batch.send(self.inputs[batch.rows])], 1)
        q = [batch.output(critic, extra) @ action.new_tensor(self.mixture) for critic in critics]
        return (q[0] + q[-1] - self.pessimism * (q[0] - q[-1]).abs()) / 2


@kernel
def judge(shard: Shard, judges: Judges, action: Floats) -> tuple[float, Floats]:
    """The shard's term of the mean of `Judges.value`, and the grads of minus that by the action."""
    own, mixture = judges.inputs[shard.start : shard.start + len(action)], judges.mixture
    inputs = joined(shard.features, joined(action, own))
    q = fixed_outputs(shard, inputs)
    by_q, value, last = np.zeros(q.shape, np.float32), 0.0, q.shape[1] - len(mixture)
    for n in range(len(q)):
        share = first_share(q, n, mixture, judges.pessimism)
        for k in range(len(mixture)):
            value += mixture[k] * (share * q[n, k] + (1 - share) * q[n, last + k]) / shard.size
            by_q[n, k] -= mixture[k] * share / shard.size
            by_q[n, last + k] -= mixture[k] * (1 - share) / shard.size  # a lone critic is both
    return value, extra_grads(shard, inputs, by_q)


class _Targets(NamedTuple):
    target: Floats
    weight: Floats
    errors: Doubles


@dataclass(kw_only=True)
class CriticObjective:
    signals: ClassVar[tuple[str, ...]] = ("Loss", "Q")

    critics: tuple[str, ...]
    # These are for the cells of all the minibatches, end to end.
    extra: Floats  # the action that was taken, and any inputs of the critics' own
    target: Floats  # for each of a critic's outputs, in the network's units
    weight: Floats  # a minibatch's add up to 1 at most
    errors: Doubles  # gets the size of the largest error

    loss_checksum = 0x7A7A3951  # tests/test_seams.py prints it; see `core.pairing`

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
        error = q - target.repeat(1, len(self.critics))
        values = q[:, :: target.shape[1]]
        batch.keep(error.abs().amax(1), out=self.errors[rows])
        return (0.5 * batch.send(self.weight[rows])[:, None] * error.square()).sum(), values.mean()

    def gradient(self, cells: Ints, starts: Ints) -> Call:
        return Call(_gradient, _Targets(self.target, self.weight, self.errors))


@kernel
def _gradient(shard: Shard, known: _Targets) -> None:
    q, loss, total, outputs = shard.outputs, 0.0, 0.0, known.target.shape[1]
    for n in range(len(q)):
        row, largest = shard.start + n, 0.0
        for first in range(0, q.shape[1], outputs):
            total += q[n, first]
            for k in range(outputs):
                error = q[n, first + k] - known.target[row, k]
                shard.grads[n, first + k] = known.weight[row] * error
                loss += 0.5 * known.weight[row] * error * error
                largest = max(largest, np.float64(abs(error)))
        known.errors[row] = largest
    shard.signals[0], shard.signals[1] = loss, total * outputs / (shard.size * q.shape[1])
