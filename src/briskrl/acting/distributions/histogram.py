"""Epsilon-greedy on action values that are each the mean of a histogram."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING, Annotated, ClassVar

import numpy as np
from msgspec import Meta, Struct

from briskrl.acting.distributions.categorical import best_legal
from briskrl.acting.distributions.epsilon_greedy import sample
from briskrl.core.arrays import Floats
from briskrl.core.distribution import Estimates, Heads, Sampler
from briskrl.core.ranges import Count, Positive
from briskrl.core.rollout import Rollout
from briskrl.core.specs import ActionSpec
from briskrl.kernels.jit import kernel

if TYPE_CHECKING:
    from torch import Tensor

Bins = Annotated[int, Meta(ge=8, le=1024)]
_MARGIN = 3  # bins beyond each limit, so that a target at the limit keeps its mean
f32 = np.float32


class HistogramGreedy(Struct, frozen=True, dict=True, tag="histogram_greedy", tag_field="kind"):
    """It takes `bins` logits for each action, and stores the action's value.

    With `dueling`, those are advantages, and the state's own logits follow (Hessel et al. 2018).
    """

    choices: Count
    bins: Bins
    limit: Positive  # values run from minus this to this, in the network's units
    dueling: bool = False
    draws: ClassVar = "uniform"
    has_epsilon: ClassVar = True

    @property
    def actions(self) -> ActionSpec:
        return ActionSpec(choices=(self.choices,))

    @property
    def outputs(self) -> int:
        return (self.choices + self.dueling) * self.bins

    @property
    def stored(self) -> int:
        return self.choices

    @property
    def width(self) -> float:
        """Of a bin."""
        return 2 * self.limit / (self.bins - 2 * _MARGIN)

    @functools.cached_property
    def centres(self) -> Floats:
        return ((np.arange(self.bins) - (self.bins - 1) / 2) * self.width).astype(np.float32)

    @property
    def sampler(self) -> Sampler:
        return sample

    def scores(self, outputs: Floats, rollout: Rollout, t: int) -> Floats:
        means(outputs, self.centres, rollout.head[t])
        return rollout.head[t, :]

    def estimates(self, heads: Heads, now: Rollout) -> Estimates:
        q = np.where(now.mask[0, 0], now.head[0, 0], -np.inf)
        return Estimates(value=float(q.max()), q_values=q)

    def logits(self, outputs: Tensor) -> Tensor:
        """[rows, actions, bins]."""
        each = outputs.reshape(-1, self.choices + self.dueling, self.bins)
        own = each[:, : self.choices]
        return own + each[:, -1:] - own.mean(1, keepdim=True) if self.dueling else own

    def values(self, outputs: Tensor) -> Tensor:
        return (self.logits(outputs).softmax(2) * outputs.new_tensor(self.centres)).sum(2)

    def mode(self, outputs: Tensor, legal: Tensor | None) -> Tensor:
        return best_legal(self.values(outputs), legal, (self.choices,))


@kernel
def shared_logits(outputs: Floats, choices: int, shared: Floats) -> None:
    """What one row's `outputs` add to every action's logits: nothing, unless they are dueling."""
    bins = len(shared)
    shared[:] = 0
    if len(outputs) > choices * bins:
        for a in range(choices):
            own = outputs[a * bins : (a + 1) * bins]
            for i in range(bins):
                shared[i] += own[i]
        for i in range(bins):
            shared[i] = outputs[choices * bins + i] - shared[i] / f32(choices)


@kernel
def means(outputs: Floats, centres: Floats, values: Floats) -> None:
    """The kernel of `HistogramGreedy.values`."""
    bins, choices = len(centres), values.shape[1]
    shared = np.empty(bins, np.float32)
    for n in range(len(values)):
        shared_logits(outputs[n], choices, shared)
        for a in range(choices):
            own, top = outputs[n, a * bins : (a + 1) * bins], f32(-np.inf)
            for i in range(bins):
                top = max(top, own[i] + shared[i])
            total, moment = f32(0), f32(0)
            for i in range(bins):
                # exp(x) as the 32nd power of a short series, which vectorises.
                x = own[i] + shared[i] - top
                x = (f32(-20) if x < -20 else x) / f32(32)
                w = ((x / f32(720) + f32(1 / 120)) * x + f32(1 / 24)) * x + f32(1 / 6)
                w = ((w * x + f32(0.5)) * x + f32(1)) * x + f32(1)
                for _ in range(5):
                    w *= w
                total += w
                moment += w * centres[i]
            values[n, a] = moment / total
