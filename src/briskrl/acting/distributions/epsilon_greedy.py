"""The legal action of the highest score or, with probability epsilon, any legal action."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import TYPE_CHECKING, ClassVar

import numpy as np
from msgspec import Struct

from briskrl.acting.distributions.categorical import best_legal
from briskrl.core.arrays import Bools, Doubles, Floats
from briskrl.core.distribution import (
    FINE,
    NO_LEGAL_ACTION,
    NOT_FINITE,
    Estimates,
    Heads,
    Noise,
)
from briskrl.core.ranges import Count
from briskrl.core.rollout import Rollout
from briskrl.core.specs import VALUE, ActionSpec
from briskrl.engines.compiled.acting import ActingMLP, policy_row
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

    def sample(
        self, outputs: Floats, rollout: Rollout, t: int, noise: Noise, greedy: bool
    ) -> tuple[int, int]:
        r = rollout
        return sample(t, r.mask, r.last, noise.draws, noise.epsilon, greedy, r.head, r.action)

    def sample_rows(self, mlp: ActingMLP, r: Rollout, noise: Noise) -> Iterator[tuple[int, int]]:
        return sample_rows(
            mlp, r.mask, r.last, noise.draws, noise.epsilon, r.head, r.action, r.value
        )

    def estimates(self, heads: Heads, now: Rollout) -> Estimates:
        q = now.head[0, 0]
        if now.spec.head(VALUE):  # a dueling network, whose scores are advantages
            q = heads(VALUE) + q - q.mean()
        q = np.where(now.mask[0, 0], q, -np.inf)
        return Estimates(value=float(q.max()), q_values=q)

    def mode(self, outputs: Tensor, legal: Tensor | None) -> Tensor:
        return best_legal(outputs, legal, (self.choices,))


@kernel
def sample(
    t: int,
    mask: Bools,
    last: Bools,
    uniform: Doubles,
    epsilons: Doubles,
    greedy: bool,
    head: Floats,
    action: Floats,
) -> tuple[int, int]:
    for b in range(head.shape[1]):
        values, best, legal = head[t, b], -1, 0
        for a in range(len(values)):
            if not math.isfinite(values[a]):
                return NOT_FINITE, b
            if mask[t, b, a]:
                legal += 1
                best = a if best < 0 or values[a] > values[best] else best
        if not (legal or last[t, b]):
            return NO_LEGAL_ACTION, b
        if uniform[t, b, 0] < epsilons[b] and not greedy:
            # Given that it fell below epsilon, the draw is uniform again.
            left = int(uniform[t, b, 0] / epsilons[b] * legal)
            for a in range(len(values)):
                if mask[t, b, a] and left >= 0:
                    best, left = a, left - 1
        action[t, b, 0] = max(best, 0)
    return FINE, 0


@kernel
def sample_rows(
    mlp: ActingMLP,
    mask: Bools,
    last: Bools,
    uniform: Doubles,
    epsilons: Doubles,
    head: Floats,
    action: Floats,
    value: Floats,
) -> Iterator[tuple[int, int]]:
    while True:
        for t in range(len(head)):
            policy_row(mlp, t, head, value)
            yield sample(t, mask, last, uniform, epsilons, False, head, action)
