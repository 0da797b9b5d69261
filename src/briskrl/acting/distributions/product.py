"""A softmax for each discrete part of an action, times a Gaussian for its real numbers."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING, ClassVar

import numpy as np
from msgspec import Struct

from briskrl.acting.distributions import categorical, gaussian
from briskrl.core.arrays import Doubles, Floats, Ints
from briskrl.core.distribution import Drawn, Estimates, Heads, Measures, Sampler, Taken
from briskrl.core.model import Batch
from briskrl.core.ranges import Count
from briskrl.core.rollout import Rollout
from briskrl.core.specs import POLICY, VALUE, ActionSpec
from briskrl.kernels.jit import kernel

if TYPE_CHECKING:
    from torch import Tensor


class Product(Struct, frozen=True, dict=True, tag="product", tag_field="kind"):
    """It takes and stores what a Categorical does, and then what a Gaussian does.

    The parts are independent, so their log-probabilities, entropies and divergences add up.
    """

    choices: tuple[Count, ...]
    size: Count
    draws: ClassVar = "normal"
    has_epsilon: ClassVar = False

    @functools.cached_property
    def softmax(self) -> categorical.Categorical:
        return categorical.Categorical(self.choices)

    @functools.cached_property
    def normal(self) -> gaussian.Gaussian:
        return gaussian.Gaussian(self.size)

    @property
    def actions(self) -> ActionSpec:
        return ActionSpec(choices=self.choices, continuous=self.size)

    @property
    def outputs(self) -> int:
        return sum(self.choices) + 2 * self.size

    @property
    def stored(self) -> int:
        return self.outputs

    @property
    def sampler(self) -> Sampler:
        return sample

    def estimates(self, heads: Heads, now: Rollout) -> Estimates:
        log_probs = now.head[0, 0, : self.softmax.outputs]
        return Estimates(probabilities=np.exp(log_probs), value=heads(VALUE).item(0))

    def mode(self, outputs: Tensor, legal: Tensor | None) -> Tensor:
        import torch

        logits, means = outputs.split_with_sizes([self.softmax.outputs, self.size], 1)
        return torch.cat([self.softmax.mode(logits, legal).float(), means], 1)

    def measure(self, batch: Batch, rollout: Rollout) -> Measures:
        outputs = batch.output(POLICY)
        discrete = self.softmax.measure_outputs(outputs, batch, rollout)
        continuous = self.normal.measure_outputs(outputs, batch, rollout)
        return Measures(*(a + b for a, b in zip(discrete, continuous, strict=True)))


@kernel
def sample(outputs: Floats, t: int, first: int, greedy: bool, d: Drawn) -> None:
    categorical.sample(outputs, t, first, greedy, d)
    gaussian.sample(outputs, t, first, greedy, d)


@kernel
def measure(outputs: Floats, cells: Ints, log_std: Floats, taken: Taken) -> Doubles:
    """Returns `stats`, for a softmax, a Gaussian or both. It overwrites the logits in `outputs`."""
    stats = np.empty((4, len(cells)))
    categorical.measure(outputs, cells, taken, stats)
    if len(log_std):
        gaussian.measure(outputs, cells, log_std, taken, stats)
    return stats
