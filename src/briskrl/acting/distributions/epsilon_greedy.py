"""The legal action of the highest score or, with probability epsilon, any legal action."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, ClassVar

import numpy as np
from msgspec import Struct

from briskrl.acting.distributions.categorical import best_legal
from briskrl.core.arrays import Floats
from briskrl.core.distribution import (
    NO_LEGAL_ACTION,
    NOT_FINITE,
    Drawn,
    Estimates,
    Heads,
    Sampler,
)
from briskrl.core.ranges import Count
from briskrl.core.rollout import Rollout
from briskrl.core.specs import VALUE, ActionSpec
from briskrl.kernels.jit import kernel

if TYPE_CHECKING:
    from torch import Tensor


class EpsilonGreedy(Struct, frozen=True, tag="epsilon_greedy", tag_field="kind"):
    """It takes and stores a score for each action: its value, or its advantage."""

    choices: Count
    draws: ClassVar = "uniform"
    has_epsilon: ClassVar = True

    @property
    def actions(self) -> ActionSpec:
        return ActionSpec(choices=(self.choices,))

    @property
    def outputs(self) -> int:
        return self.choices

    @property
    def stored(self) -> int:
        return self.choices

    @property
    def sampler(self) -> Sampler:
        return sample

    def estimates(self, heads: Heads, now: Rollout) -> Estimates:
        q = now.head[0, 0]
        if now.spec.head(VALUE):  # a dueling network, whose scores are advantages
            q = heads(VALUE) + q - q.mean()
        q = np.where(now.mask[0, 0], q, -np.inf)
        return Estimates(value=float(q.max()), q_values=q)

    def mode(self, outputs: Tensor, legal: Tensor | None) -> Tensor:
        return best_legal(outputs, legal, (self.choices,))


@kernel
def sample(outputs: Floats, t: int, first: int, greedy: bool, d: Drawn) -> None:
    mask = d.mask[t]
    for b in range(first, first + len(outputs)):
        values, best, legal = d.head[t, b], -1, 0
        for a in range(len(values)):
            values[a] = outputs[b - first, a]
            if not math.isfinite(values[a]):
                d.faults[b] = NOT_FINITE
                return
            if mask[b, a]:
                legal += 1
                best = a if best < 0 or values[a] > values[best] else best
        if not (legal or d.last[t, b]):
            d.faults[b] = NO_LEGAL_ACTION
            return
        if d.draws[t, b, 0] < d.epsilon[b] and not greedy:
            # Given that it fell below epsilon, the draw is uniform again.
            left = int(d.draws[t, b, 0] / d.epsilon[b] * legal)
            for a in range(len(values)):
                if mask[b, a] and left >= 0:
                    best, left = a, left - 1
        d.action[t, b, 0] = max(best, 0)
