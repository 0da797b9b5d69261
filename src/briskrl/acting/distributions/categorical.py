"""A softmax over the legal choices, for each part of a discrete action."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator
from typing import TYPE_CHECKING, ClassVar

import numpy as np
from msgspec import Struct

from briskrl.core.arrays import Bools, Doubles, Floats, Ints
from briskrl.core.distribution import (
    ENTROPY,
    FINE,
    KL,
    LOG_PROB,
    LOG_PROB_GRAD,
    NO_LEGAL_ACTION,
    NOT_FINITE,
    Estimates,
    Heads,
    Measures,
    Noise,
    Taken,
)
from briskrl.core.model import Batch
from briskrl.core.ranges import Count
from briskrl.core.rollout import Rollout
from briskrl.core.specs import POLICY, VALUE, ActionSpec
from briskrl.engines.compiled.acting import ActingMLP, policy_row
from briskrl.kernels.jit import kernel

if TYPE_CHECKING:
    from torch import Tensor

ILLEGAL = -1e9
"""The logit of a masked action. Finite, so that its zero probability times its log is zero."""


def best_legal(scores: Tensor, legal: Tensor | None, choices: tuple[int, ...]) -> Tensor:
    import torch

    if legal is not None:
        scores = torch.where(legal, scores, torch.tensor(torch.finfo(torch.float32).min))
    return torch.stack([group.argmax(1) for group in scores.split_with_sizes(choices, 1)], 1)


class Categorical(Struct, frozen=True, dict=True, tag="categorical", tag_field="kind"):
    """It takes logits, and stores log-probabilities. It ignores any columns after its own."""

    choices: tuple[Count, ...]
    draws: ClassVar = "uniform"
    has_epsilon: ClassVar = False

    @property
    def actions(self) -> ActionSpec:
        return ActionSpec(choices=self.choices)

    @property
    def outputs(self) -> int:
        return sum(self.choices)

    @property
    def stored(self) -> int:
        return self.outputs

    @functools.cached_property
    def counts(self) -> Ints:
        return np.array(self.choices, np.int64)

    def sample(
        self, outputs: Floats, rollout: Rollout, t: int, noise: Noise, greedy: bool
    ) -> tuple[int, int]:
        r = rollout
        return sample(
            t, self.counts, r.mask, r.last, noise.draws, greedy, r.head, r.action, r.log_prob
        )

    def sample_rows(self, mlp: ActingMLP, r: Rollout, noise: Noise) -> Iterator[tuple[int, int]]:
        return sample_rows(
            mlp, self.counts, r.mask, r.last, noise.draws, r.head, r.action, r.log_prob, r.value
        )

    def estimates(self, heads: Heads, now: Rollout) -> Estimates:
        return Estimates(probabilities=np.exp(now.head[0, 0]), value=heads(VALUE).item(0))

    def mode(self, outputs: Tensor, legal: Tensor | None) -> Tensor:
        return best_legal(outputs, legal, self.choices)

    def measure(self, batch: Batch, rollout: Rollout) -> Measures:
        return self.measure_outputs(batch.output(POLICY), batch, rollout)

    def measure_outputs(self, outputs: Tensor, batch: Batch, rollout: Rollout) -> Measures:
        """Works on log-probabilities throughout, so no sum has to come to exactly one."""
        import torch

        old, action = batch.take(rollout.head)[:, : self.outputs], batch.take(rollout.action).long()
        logits = outputs[:, : self.outputs].where(batch.take(rollout.mask), ILLEGAL)
        groups = [group.log_softmax(1) for group in logits.split_with_sizes(self.choices, 1)]
        taken = [group.gather(1, action[:, k, None]) for k, group in enumerate(groups)]
        new = torch.cat(groups, 1)
        return Measures(
            log_prob=torch.cat(taken, 1).sum(1),
            entropy=-(new.exp() * new).sum(1),
            kl=(old.exp() * (old - new)).sum(1),
        )


@kernel
def sample(
    t: int,
    choices: Ints,
    mask: Bools,
    last: Bools,
    uniform: Doubles,
    greedy: bool,
    head: Floats,
    action: Floats,
    log_prob: Floats,
) -> tuple[int, int]:
    """Turns row `t` of `head` from logits into masked log-probabilities, and draws from them.

    The masks of `last` rows are ignored.
    """
    for b in range(head.shape[1]):
        logits, start, total_log_prob = head[t, b], 0, 0.0
        for k in range(len(choices)):
            end, best = start + choices[k], -1
            for i in range(start, end):
                if not math.isfinite(logits[i]):
                    return NOT_FINITE, b
                if not (mask[t, b, i] or last[t, b]):
                    logits[i] = ILLEGAL
                elif best < 0 or logits[i] > logits[best]:
                    best = i
            if best < 0:
                return NO_LEGAL_ACTION, b

            top, total = float(logits[best]), 0.0
            for i in range(start, end):
                total += math.exp(logits[i] - top)
            if not greedy:
                # If rounding lets the draw run off the end, the likeliest action stands.
                left = uniform[t, b, k] * total
                for i in range(start, end):
                    left -= math.exp(logits[i] - top)
                    if left < 0:
                        best = i
                        break
            log_total = top + math.log(total)
            for i in range(start, end):
                logits[i] -= log_total
            action[t, b, k] = best - start
            total_log_prob += logits[best]
            start = end
        log_prob[t, b] = total_log_prob
    return FINE, 0


@kernel
def sample_rows(
    mlp: ActingMLP,
    choices: Ints,
    mask: Bools,
    last: Bools,
    uniform: Doubles,
    head: Floats,
    action: Floats,
    log_prob: Floats,
    value: Floats,
) -> Iterator[tuple[int, int]]:
    while True:
        for t in range(len(head)):
            policy_row(mlp, t, head, value)
            yield sample(t, choices, mask, last, uniform, False, head, action, log_prob)


@kernel
def measure(outputs: Floats, cells: Ints, taken: Taken, stats: Doubles) -> None:
    """Fills `stats`, and turns `outputs` from logits into masked log-probabilities."""
    choices, mask, action, old_head = taken.choices, taken.mask, taken.action, taken.head
    for n in range(len(cells)):
        logits, cell = outputs[n], cells[n]
        start, log_prob, entropy, kl = 0, 0.0, 0.0, 0.0
        for k in range(len(choices)):
            end, top, total = start + choices[k], ILLEGAL, 0.0
            for i in range(start, end):
                if not mask[cell, i]:
                    logits[i] = ILLEGAL
                top = max(top, logits[i])
            tilt = 0.0  # the entropy comes from these same exponentials
            for i in range(start, end):
                weight = math.exp(np.float32(logits[i] - top)) if logits[i] < top else 1.0
                total += weight
                tilt += weight * (logits[i] - top)
            log_total = math.log(total)
            entropy += log_total - tilt / total
            for i in range(start, end):
                logits[i] -= top + log_total
                kl += math.exp(old_head[cell, i]) * (old_head[cell, i] - logits[i])
            log_prob += logits[start + int(action[cell, k])]
            start = end
        stats[LOG_PROB, n], stats[ENTROPY, n], stats[KL, n] = log_prob, entropy, kl


@kernel
def backward(
    log_probs: Floats,
    cells: Ints,
    taken: Taken,
    stats: Doubles,
    by_entropy: float,
    by_kl: float,
    grads: Floats,
) -> None:
    choices, action, old_head = taken.choices, taken.action, taken.head
    for n in range(len(cells)):
        start, by_log_prob = 0, stats[LOG_PROB_GRAD, n]
        for k in range(len(choices)):
            end, entropy = start + choices[k], 0.0
            for i in range(start, end):
                grads[n, i] = math.exp(log_probs[n, i])
                entropy -= grads[n, i] * log_probs[n, i]
            for i in range(start, end):
                p, is_taken = grads[n, i], i - start == action[cells[n], k]
                grad = by_log_prob * (is_taken - p) - by_entropy * p * (log_probs[n, i] + entropy)
                if by_kl:
                    grad += by_kl * (p - math.exp(old_head[cells[n], i]))
                grads[n, i] = grad
            start = end
