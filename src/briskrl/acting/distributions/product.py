"""A softmax for each discrete part of an action, times a Gaussian for its real numbers."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator
from typing import TYPE_CHECKING, ClassVar

import numpy as np
from msgspec import Struct

from briskrl.acting.distributions import categorical, gaussian
from briskrl.core.arrays import Bools, Doubles, Floats, Ints
from briskrl.core.distribution import Estimates, Heads, Measures, Noise, Taken
from briskrl.core.model import Batch
from briskrl.core.ranges import Count
from briskrl.core.rollout import Rollout
from briskrl.core.specs import POLICY, VALUE, ActionSpec
from briskrl.engines.compiled.acting import ActingMLP, policy_row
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

    def sample(
        self, outputs: Floats, rollout: Rollout, t: int, noise: Noise, greedy: bool
    ) -> tuple[int, int]:
        r, counts = rollout, self.softmax.counts
        return sample(t, counts, r.mask, r.last, noise.draws, greedy, r.head, r.action, r.log_prob)

    def sample_rows(self, mlp: ActingMLP, r: Rollout, noise: Noise) -> Iterator[tuple[int, int]]:
        counts = self.softmax.counts
        return sample_rows(
            mlp, counts, r.mask, r.last, noise.draws, r.head, r.action, r.log_prob, r.value
        )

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
def sample(
    t: int,
    choices: Ints,
    mask: Bools,
    last: Bools,
    normal: Doubles,
    greedy: bool,
    head: Floats,
    action: Floats,
    log_prob: Floats,
) -> tuple[int, int]:
    """The normal distribution function turns the discrete parts' draws into uniform ones."""
    width, parts, logits, row = head.shape[1], len(choices), mask.shape[2], slice(t, t + 1)
    uniform, discrete = np.empty((1, width, parts)), np.empty((1, width), np.float32)
    for b in range(width):
        for k in range(parts):
            uniform[0, b, k] = 0.5 * math.erfc(-normal[t, b, k] / math.sqrt(2.0))
    status, column = categorical.sample(
        0, choices, mask[row], last[row], uniform, greedy, head[row], action[row], discrete
    )
    if not status:
        status, column = gaussian.sample(
            t, normal[:, :, parts:], greedy, head[:, :, logits:], action[:, :, parts:], log_prob
        )
        for b in range(width):
            log_prob[t, b] += discrete[0, b]
    return status, column


@kernel
def sample_rows(
    mlp: ActingMLP,
    choices: Ints,
    mask: Bools,
    last: Bools,
    normal: Doubles,
    head: Floats,
    action: Floats,
    log_prob: Floats,
    value: Floats,
) -> Iterator[tuple[int, int]]:
    while True:
        for t in range(len(head)):
            policy_row(mlp, t, head, value)
            yield sample(t, choices, mask, last, normal, False, head, action, log_prob)


@kernel
def measure(outputs: Floats, cells: Ints, log_std: Floats, taken: Taken) -> Doubles:
    """Returns `stats`, for a softmax, a Gaussian or both. It overwrites the logits in `outputs`."""
    stats = np.empty((4, len(cells)))
    categorical.measure(outputs, cells, taken, stats)
    if len(log_std):
        gaussian.measure(outputs, cells, log_std, taken, stats)
    return stats
