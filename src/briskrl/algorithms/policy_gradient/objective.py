"""The terms of the actor-critics' losses that are used twice, as autograd and as kernels."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

from briskrl.core.arrays import Doubles, Floats, Ints
from briskrl.core.distribution import ENTROPY, KL, LOG_PROB, LOG_PROB_GRAD, Differentiable, Measures
from briskrl.core.jit import kernel
from briskrl.core.model import Batch
from briskrl.core.rollout import Rollout
from briskrl.core.specs import VALUE

if TYPE_CHECKING:
    from torch import Tensor


@dataclass(kw_only=True)
class ActorCriticObjective:
    signals: ClassVar[tuple[str, ...]] = (
        "Loss",
        "Policy Loss",
        "Value Loss",
        "Entropy",
        "KL Divergence",
    )

    rollout: Rollout
    # Both are laid out like the rollout, and are in the network's units of value.
    advantage: Floats
    value_target: Floats
    entropy_weight: float
    value_weight: float
    normalize_advantages: bool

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
        value_loss = (batch.output(VALUE)[:, 0] - batch.take(self.value_target)).square().mean()
        entropy = policy.entropy.mean()
        total = policy_loss + self.value_weight * value_loss - self.entropy_weight * entropy
        return total, policy_loss, value_loss, entropy, policy.kl.mean()


@kernel
def advantage_scaling(cells: Ints, advantage: Floats, normalize: bool) -> tuple[float, float]:
    """The kernel of `advantages`: what to subtract, and then what to multiply by."""
    if not normalize:
        return 0.0, 1.0
    count, mean, variance = len(cells), 0.0, 0.0
    for cell in cells:
        mean += advantage.flat[cell] / count
    for cell in cells:
        variance += (advantage.flat[cell] - mean) ** 2 / count
    return mean, 1.0 / (math.sqrt(variance) + 1e-8)


@kernel
def clipped_surrogate(
    cells: Ints,
    old_log_prob: Floats,
    advantage: Floats,
    normalize: bool,
    clip: float,
    kl_weight: float,
    stats: Doubles,
) -> float:
    """Returns the policy loss, summed, and fills in its mean's gradient by each log-probability."""
    (mean, scale), policy_loss = advantage_scaling(cells, advantage, normalize), 0.0
    for n in range(len(cells)):
        gain = (advantage.flat[cells[n]] - mean) * scale
        ratio = math.exp(stats[LOG_PROB, n] - old_log_prob[cells[n]])
        clipped = min(max(ratio, 1.0 - clip), 1.0 + clip)
        is_clipped = clipped * gain < ratio * gain
        policy_loss += kl_weight * stats[KL, n] - gain * (clipped if is_clipped else ratio)
        stats[LOG_PROB_GRAD, n] = 0.0 if is_clipped else -gain * ratio / len(cells)
    return policy_loss


@kernel
def value_and_entropy(
    policy_loss: float,
    cells: Ints,
    value: Floats,
    value_target: Floats,
    stats: Doubles,
    value_weight: float,
    entropy_weight: float,
    value_grads: Floats,
    signals: Doubles,
) -> None:
    """The kernel of `with_value_and_entropy`. `policy_loss` is a sum over the cells."""
    count, value_loss, entropy, kl = len(cells), 0.0, 0.0, 0.0
    for n in range(count):
        error = value[n, 0] - value_target.flat[cells[n]]
        value_grads[n, 0] = 2.0 * value_weight * error / count
        value_loss += error * error
        entropy += stats[ENTROPY, n]
        kl += stats[KL, n]
    signals[0] = (policy_loss + value_weight * value_loss - entropy_weight * entropy) / count
    signals[1], signals[2] = policy_loss / count, value_loss / count
    signals[3], signals[4] = entropy / count, kl / count
