"""The actors' losses, as autograd and as kernels. Each moves the actor alone."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

import numpy as np

from briskrl.acting.distributions.squashed import (
    LEAST_LOG_STD,
    LOG_STD_RANGE,
    LOG_STD_SHIFT,
    log_std,
)
from briskrl.core.arrays import Doubles, Floats
from briskrl.core.jit import kernel
from briskrl.core.model import Batch, CompiledBatch
from briskrl.core.specs import POLICY

if TYPE_CHECKING:
    from torch import Tensor

f32 = np.float32


@dataclass(kw_only=True)
class _ActorObjective:
    trains: ClassVar[tuple[str, ...]] = (POLICY,)

    critics: tuple[str, ...]
    noise: Floats  # standard normal, for each number of each cell's action
    temperature: float
    pessimism: float


class SoftActorObjective(_ActorObjective):
    signals: ClassVar[tuple[str, ...]] = ("Policy Loss", "Entropy")

    loss_checksum = 0xF2873157  # tests/test_seams.py prints it; see `core.pairing`

    def loss(self, batch: Batch) -> tuple[Tensor, ...]:
        """With a `pessimism` of 1, the value is the lower critic's."""
        from torch.nn.functional import softplus

        (mean, spread), noise = batch.output(POLICY).chunk(2, 1), batch.send(self.noise)
        log_deviation = LEAST_LOG_STD + LOG_STD_RANGE * (spread + LOG_STD_SHIFT).sigmoid()
        u = mean + log_deviation.exp() * noise
        log_slope = 2 * (math.log(2) - u - softplus(-2 * u))  # log(1 - tanh(u)^2), stably
        log_density = -0.5 * noise.square() - log_deviation - 0.5 * math.log(2 * math.pi)
        log_prob = (log_density - log_slope).sum(1)
        q = [batch.output(critic, extra=u.tanh())[:, 0] for critic in self.critics]
        value = (q[0] + q[-1] - self.pessimism * (q[0] - q[-1]).abs()) / 2
        return (self.temperature * log_prob - value).mean(), -log_prob.mean()

    def gradient(self, batch: CompiledBatch, signals: Doubles) -> None:
        policy, count = batch.forward(POLICY), len(batch.cells)
        action, log_prob = np.empty_like(self.noise), np.empty(count, np.float32)
        squash(policy.outputs, self.noise, action, log_prob)
        first, *others = (batch.forward(critic, extra=action) for critic in self.critics)
        last = others[0] if others else first
        value = ascend_values(
            first.outputs[:count], last.outputs, self.pessimism, count, first.grads, last.grads
        )
        by_action = np.sum([batch.extra_grads(critic) for critic in self.critics], axis=0)
        by_log_prob = self.temperature / count
        squash_backward(policy.outputs, self.noise, action, by_action, by_log_prob, policy.grads)
        signals[:2] = self.temperature * log_prob.mean() - value, -log_prob.mean()


class DeterministicActorObjective(_ActorObjective):
    signals: ClassVar[tuple[str, ...]] = ("Policy Loss",)

    loss_checksum = 0xAF8E704D  # tests/test_seams.py prints it; see `core.pairing`

    def loss(self, batch: Batch) -> tuple[Tensor, ...]:
        return (-batch.output(self.critics[0], extra=batch.output(POLICY).tanh()).mean(),)

    def gradient(self, batch: CompiledBatch, signals: Doubles) -> None:
        policy, count = batch.forward(POLICY), len(batch.cells)
        action = np.tanh(policy.outputs[:count])
        critic = batch.forward(self.critics[0], extra=action)
        signals[0], critic.grads[:] = -critic.outputs[:count].mean(), -1 / count
        policy.grads[:count] = batch.extra_grads(self.critics[0]) * (1 - action * action)


@kernel
def squash(outputs: Floats, noise: Floats, action: Floats, log_prob: Floats) -> None:
    """Draws each cell's action, and works out its log-probability."""
    size = noise.shape[1]
    for n in range(len(noise)):
        total = f32(-size * (0.5 * math.log(2 * math.pi) + 2 * math.log(2)))
        for k in range(size):
            log_deviation = log_std(outputs[n, size + k])
            u = outputs[n, k] + np.exp(log_deviation) * noise[n, k]
            small = np.exp(f32(-2) * abs(u))  # serves both tanh and softplus
            action[n, k] = math.copysign((f32(1) - small) / (f32(1) + small), u)
            total += f32(2) * (abs(u) + np.log(f32(1) + small))
            total -= f32(0.5) * noise[n, k] * noise[n, k] + log_deviation
        log_prob[n] = total


@kernel
def squash_backward(
    outputs: Floats,
    noise: Floats,
    action: Floats,
    by_action: Floats,
    by_log_prob: float,
    grads: Floats,
) -> None:
    size = noise.shape[1]
    for n in range(len(noise)):
        for k in range(size):
            a, log_deviation = action[n, k], log_std(outputs[n, size + k])
            by_u = grads[n, k] = by_action[n, k] * (1 - a * a) + by_log_prob * 2 * a
            share = (log_deviation - LEAST_LOG_STD) / LOG_STD_RANGE
            by_log_deviation = by_u * np.exp(log_deviation) * noise[n, k] - by_log_prob
            grads[n, size + k] = by_log_deviation * LOG_STD_RANGE * share * (1 - share)


@kernel
def cautious(first: float, last: float, pessimism: float) -> float:
    """From the mean of two critics' values, at 0, to the lower, at 1."""
    return (first + last - pessimism * abs(first - last)) / 2


@kernel
def ascend_values(
    first: Floats, last: Floats, pessimism: float, count: int, by_first: Floats, by_last: Floats
) -> float:
    """Returns these rows' part of the mean `cautious` value of `count` cells.

    Fills in the grads of its negative. With one critic, `first` and `last` are the same arrays.
    """
    total = 0.0
    for n in range(len(first)):
        total += cautious(first[n, 0], last[n, 0], pessimism)
        lean = pessimism * np.sign(first[n, 0] - last[n, 0])
        by_last[n, 0] = 0
        by_first[n, 0] = -(1 - lean) / (2 * count)
        by_last[n, 0] -= (1 + lean) / (2 * count)
    return total / count
