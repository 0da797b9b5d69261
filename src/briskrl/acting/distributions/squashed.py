"""Continuous actions that tanh keeps within -1 and 1. While epsilon is 1, they are uniform."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, ClassVar

import numpy as np
from msgspec import Struct

from briskrl.core.arrays import Floats
from briskrl.core.distribution import NOT_FINITE, Drawn, Estimates, Heads, Sampler
from briskrl.core.ranges import Count, Weight
from briskrl.core.rollout import Rollout
from briskrl.core.specs import ActionSpec
from briskrl.kernels.jit import kernel

if TYPE_CHECKING:
    from torch import Tensor

f32 = np.float32
LEAST_LOG_STD, LOG_STD_RANGE = -5.0, 7.0
LOG_STD_SHIFT = math.log(5 / 2)  # so that an output of 0 is a deviation of 1
_NEARLY_ONE = 0.99
_LITTLE_NOISE = -1.0  # as an output, a deviation of 0.2


class _Squashed(Struct, frozen=True, tag_field="kind"):
    size: Count
    draws: ClassVar = "normal"
    has_epsilon: ClassVar = True

    @property
    def actions(self) -> ActionSpec:
        return ActionSpec(continuous=self.size)

    @property
    def stored(self) -> int:
        return 0

    @property
    def sampler(self) -> Sampler:
        return sample

    def outputs_for(self, action: Floats) -> Floats:
        before: Floats = np.arctanh(action.clip(-_NEARLY_ONE, _NEARLY_ONE))
        return before

    def estimates(self, heads: Heads, now: Rollout) -> Estimates:
        """The first critic's value of the greedy action. A second may never have been trained."""
        critic = next(head.name for head in now.spec.heads if head.extra_inputs)
        return Estimates(value=heads(critic, extra=now.action[0, 0]).item(0))

    def mode(self, outputs: Tensor, legal: Tensor | None) -> Tensor:
        return outputs[:, : self.size].tanh()


class SquashedGaussian(_Squashed, frozen=True, tag="squashed_gaussian"):
    """The tanh of a Gaussian draw. It takes the means, and then what `log_std` takes."""

    @property
    def outputs(self) -> int:
        return 2 * self.size

    def outputs_for(self, action: Floats) -> Floats:
        means = super().outputs_for(action)
        return np.concatenate([means, np.full_like(means, _LITTLE_NOISE)], axis=-1)


class NoisyTanh(_Squashed, frozen=True, tag="noisy_tanh"):
    """The tanh of each output, with Gaussian noise of a fixed deviation, and then clipped."""

    deviation: Weight

    @property
    def outputs(self) -> int:
        return self.size


@kernel
def log_std(output: np.float32) -> np.float32:
    """Bounded smoothly, so that its gradient is never cut off."""
    bounded: np.float32 = f32(LOG_STD_RANGE) / (f32(1) + np.exp(-output - f32(LOG_STD_SHIFT)))
    return f32(LEAST_LOG_STD) + bounded


@kernel
def sample(outputs: Floats, t: int, first: int, greedy: bool, d: Drawn) -> None:
    action, size = d.action[t], d.action.shape[2]
    for n in range(len(outputs)):
        b = first + n
        for k in range(size):
            noise, before = 0.0 if greedy else d.draws[t, b, k], np.float64(outputs[n, k])
            if outputs.shape[1] > size:
                before += noise * math.exp(log_std(outputs[n, size + k]))
            if not math.isfinite(before):
                d.faults[b] = NOT_FINITE
                return
            if d.epsilon[b] >= 1 and not greedy:
                action[b, k] = math.erf(noise / math.sqrt(2))
            else:
                action[b, k] = min(max(math.tanh(before) + d.deviation * noise, -1.0), 1.0)
