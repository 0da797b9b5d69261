"""A diagonal Gaussian, whose log deviations are free weights."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, ClassVar

import numpy as np
from msgspec import Struct

from briskrl.core.arrays import Doubles, Floats, Ints
from briskrl.core.distribution import (
    ENTROPY,
    KL,
    LOG_PROB,
    LOG_PROB_GRAD,
    NOT_FINITE,
    Drawn,
    Estimates,
    Heads,
    Measures,
    Sampler,
    Taken,
)
from briskrl.core.model import Batch
from briskrl.core.ranges import Count
from briskrl.core.rollout import Rollout
from briskrl.core.specs import POLICY, VALUE, ActionSpec
from briskrl.kernels.jit import kernel

if TYPE_CHECKING:
    from torch import Tensor


class Gaussian(Struct, frozen=True, tag="gaussian", tag_field="kind"):
    """It takes and stores the means, and then the log deviations.

    Training reads the last columns of the outputs and the record, so a softmax may come first.
    """

    size: Count
    draws: ClassVar = "normal"
    has_epsilon: ClassVar = False

    @property
    def actions(self) -> ActionSpec:
        return ActionSpec(continuous=self.size)

    @property
    def outputs(self) -> int:
        return 2 * self.size

    @property
    def stored(self) -> int:
        return self.outputs

    @property
    def sampler(self) -> Sampler:
        return sample

    def outputs_for(self, action: Floats) -> Floats:
        return action

    def estimates(self, heads: Heads, now: Rollout) -> Estimates:
        return Estimates(value=heads(VALUE).item(0))

    def mode(self, outputs: Tensor, legal: Tensor | None) -> Tensor:
        return outputs

    def measure(self, batch: Batch, rollout: Rollout) -> Measures:
        return self.measure_outputs(batch.output(POLICY), batch, rollout)

    def measure_outputs(self, outputs: Tensor, batch: Batch, rollout: Rollout) -> Measures:
        import torch

        outputs, action = outputs[:, -self.size :], batch.take(rollout.action)[:, -self.size :]
        mean, log_std = torch.cat([outputs, batch.free_weights.expand_as(outputs)], 1).chunk(2, 1)
        old_mean, old_log_std = batch.take(rollout.head)[:, -self.stored :].chunk(2, 1)
        precision = (-2 * log_std).exp()
        error = action - mean
        log_prob = -0.5 * error.square() * precision - log_std - 0.5 * math.log(2 * math.pi)
        entropy = log_std + 0.5 * math.log(2 * math.pi * math.e)
        spread = ((2 * old_log_std).exp() + (old_mean - mean).square()) * precision
        kl = log_std - old_log_std + 0.5 * (spread - 1)
        return Measures(log_prob=log_prob.sum(1), entropy=entropy.sum(1), kl=kl.sum(1))


@kernel
def sample(outputs: Floats, t: int, first: int, greedy: bool, d: Drawn) -> None:
    """It adds to any softmax's log-probability. The draw is stored as it is, with no bounds."""
    head, action, size = d.head[t], d.action[t], d.action.shape[2] - len(d.choices)
    for b in range(first, first + len(outputs)):
        total = np.float64(d.log_prob[t, b]) if len(d.choices) else 0.0
        for k in range(-size, 0):
            mean = head[b, k - size] = outputs[b - first, k - size]
            log_std = head[b, k] = outputs[b - first, k]
            noise = 0.0 if greedy else d.draws[t, b, k]
            action[b, k] = mean + noise * math.exp(log_std)
            if not math.isfinite(action[b, k]):
                d.faults[b] = NOT_FINITE
                return
            total -= 0.5 * noise * noise + log_std + 0.5 * math.log(2 * math.pi)
        d.log_prob[t, b] = total


@kernel
def measure(outputs: Floats, cells: Ints, log_std: Floats, taken: Taken, stats: Doubles) -> None:
    """Adds to `stats`."""
    size, action, old_head = len(log_std), taken.action, taken.head
    for n in range(len(cells)):
        cell, log_prob, entropy, kl = cells[n], 0.0, 0.0, 0.0
        for k in range(-size, 0):
            precision, old_log_std = math.exp(-2.0 * log_std[k]), old_head[cell, k]
            error, moved = action[cell, k] - outputs[n, k], old_head[cell, k - size] - outputs[n, k]
            log_prob -= 0.5 * error * error * precision + log_std[k] + 0.5 * math.log(2 * math.pi)
            entropy += log_std[k] + 0.5 * math.log(2 * math.pi * math.e)
            spread = (math.exp(2.0 * old_log_std) + moved * moved) * precision
            kl += log_std[k] - old_log_std + 0.5 * (spread - 1.0)
        stats[LOG_PROB, n] += log_prob
        stats[ENTROPY, n] += entropy
        stats[KL, n] += kl


@kernel
def backward(
    means: Floats,
    cells: Ints,
    log_std: Floats,
    taken: Taken,
    stats: Doubles,
    by_entropy: float,
    by_kl: float,
    grads: Floats,
    log_std_gradient: Floats,
) -> None:
    size, action, old_head = len(log_std), taken.action, taken.head
    for k in range(-size, 0):
        precision, total = math.exp(-2.0 * log_std[k]), by_entropy * len(cells)
        for n in range(len(cells)):
            cell, by_log_prob = cells[n], stats[LOG_PROB_GRAD, n]
            error, moved = action[cell, k] - means[n, k], old_head[cell, k - size] - means[n, k]
            grads[n, k] = (by_log_prob * error - by_kl * moved) * precision
            total += by_log_prob * (error * error * precision - 1.0)
            if by_kl:
                old_variance = math.exp(2.0 * old_head[cell, k])
                total += by_kl * (1.0 - (old_variance + moved * moved) * precision)
        log_std_gradient[k] = total
