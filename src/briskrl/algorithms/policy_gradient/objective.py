"""The terms of the actor-critics' losses that are used twice, as autograd and as kernels."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar, NamedTuple

import numpy as np

from briskrl.acting.distributions import categorical, gaussian
from briskrl.core.arrays import Doubles, Floats, Ints
from briskrl.core.distribution import ENTROPY, KL, Differentiable, Measures, Taken
from briskrl.core.model import Batch
from briskrl.core.rollout import Rollout
from briskrl.core.specs import POLICY, VALUE
from briskrl.engines.compiled.shard import Shard
from briskrl.kernels.jit import kernel

if TYPE_CHECKING:
    from torch import Tensor


VALUE_PART = 1
_LOSS, _POLICY_LOSS, _VALUE_LOSS, _ENTROPY, _KL = range(5)  # among the signals


class Terms(NamedTuple):
    """An objective, as its kernel takes it."""

    taken: Taken
    log_prob: Floats  # by cell, as are the next two
    advantage: Floats
    value_target: Floats  # with a column for each of the critic's outputs
    scaling: Doubles  # for each minibatch: what to subtract from an advantage, and to multiply by
    entropy_weight: float
    value_weight: float
    clip: float
    kl_weight: float


@dataclass(kw_only=True)
class ActorCriticObjective:
    signals: ClassVar[tuple[str, ...]] = (
        "Loss",
        "Policy Loss",
        "Value Loss",
        "Entropy",
        "KL Divergence",
    )
    parts: ClassVar[tuple[tuple[str, ...], ...]] = ((POLICY,), (VALUE,))

    rollout: Rollout
    # Both are laid out like the rollout, and are in the network's units of value.
    advantage: Floats
    value_target: Floats  # with limits on costs, it has a last axis for the critic's outputs
    entropy_weight: float
    value_weight: float
    normalize_advantages: bool
    extra_by_cell: Floats | None = None  # the critic's own inputs

    def __post_init__(self) -> None:
        self.distribution: Differentiable = self.rollout.spec.distribution

    def advantages(self, batch: Batch) -> Tensor:
        advantage = batch.take(self.advantage)
        if not self.normalize_advantages:
            return advantage
        # The population deviation is 0, not NaN, for a minibatch of one.
        return (advantage - advantage.mean()) / (advantage.std(correction=0) + 1e-8)

    def with_value_and_entropy(
        self, policy_loss: Tensor, policy: Measures, batch: Batch
    ) -> tuple[Tensor, ...]:
        """Completes the loss, and returns a number for each of `signals`."""
        own, grid = self.extra_by_cell, self.advantage.shape
        values = batch.output(VALUE, None if own is None else batch.take(own.reshape(*grid, -1)))
        value_loss = (values - batch.take(self.value_target).view_as(values)).square().sum(1).mean()
        entropy = policy.entropy.mean()
        total = policy_loss + self.value_weight * value_loss - self.entropy_weight * entropy
        return total, policy_loss, value_loss, entropy, policy.kl.mean()

    def terms(self, cells: Ints, starts: Ints, clip: float = 0.0, kl_weight: float = 0.0) -> Terms:
        advantage = self.advantage.ravel()
        return Terms(
            taken=Taken.of(self.rollout),
            log_prob=self.rollout.by_cell.log_prob,
            advantage=advantage,
            value_target=self.value_target.reshape(len(advantage), -1),
            scaling=advantage_scaling(cells, starts, advantage, self.normalize_advantages),
            entropy_weight=float(self.entropy_weight),
            value_weight=float(self.value_weight),
            clip=float(clip),
            kl_weight=float(kl_weight),
        )


@kernel
def advantage_scaling(cells: Ints, starts: Ints, advantage: Floats, normalize: bool) -> Doubles:
    """The kernel of `advantages`. A shard can't do this, since it sees part of a minibatch."""
    scaling = np.empty((len(starts) - 1, 2))
    for k in range(len(scaling)):
        own, mean, variance = cells[starts[k] : starts[k + 1] if normalize else 0], 0.0, 0.0
        for cell in own:
            mean += advantage[cell] / len(own)
        for cell in own:
            variance += (advantage[cell] - mean) ** 2 / len(own)
        scaling[k, 0], scaling[k, 1] = mean, 1 / (math.sqrt(variance) + 1e-8) if normalize else 1.0
    return scaling


@kernel
def value_gradient(shard: Shard, terms: Terms) -> None:
    cells, value, grads, loss = shard.cells, shard.outputs, shard.grads, 0.0
    for n in range(len(cells)):
        for k in range(value.shape[1]):
            error = value[n, k] - terms.value_target[cells[n], k]
            grads[n, k] = 2.0 * terms.value_weight * error / shard.size
            loss += error * error / shard.size
    shard.signals[_LOSS], shard.signals[_VALUE_LOSS] = terms.value_weight * loss, loss


@kernel
def policy_gradient(shard: Shard, terms: Terms, stats: Doubles, summed_loss: float) -> None:
    """Adds the entropy's and the KL's terms to a loss whose `LOG_PROB_GRAD` is in `stats`."""
    outputs, cells, taken, entropy, kl = shard.outputs, shard.cells, terms.taken, 0.0, 0.0
    for n in range(len(cells)):
        entropy += stats[ENTROPY, n] / shard.size
        kl += stats[KL, n] / shard.size
    signals, loss = shard.signals, summed_loss / shard.size + terms.kl_weight * kl
    signals[_LOSS], signals[_POLICY_LOSS] = loss - terms.entropy_weight * entropy, loss
    signals[_ENTROPY], signals[_KL] = entropy, kl
    by_entropy, by_kl = -terms.entropy_weight / shard.size, terms.kl_weight / shard.size
    categorical.backward(outputs, cells, taken, stats, by_entropy, by_kl, shard.grads)
    log_std, by_log_std = shard.free_weights, shard.free_grads
    gaussian.backward(
        outputs, cells, log_std, taken, stats, by_entropy, by_kl, shard.grads, by_log_std
    )
