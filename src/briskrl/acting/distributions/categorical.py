"""A softmax over the legal choices, for each part of a discrete action."""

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
    NO_LEGAL_ACTION,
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

ILLEGAL = -1e9
"""The logit of a masked action. Finite, so that its zero probability times its log is zero."""


def best_legal(scores: Tensor, legal: Tensor | None, choices: tuple[int, ...]) -> Tensor:
    import torch

    if legal is not None:
        scores = torch.where(legal, scores, torch.tensor(torch.finfo(torch.float32).min))
    return torch.stack([group.argmax(1) for group in scores.split_with_sizes(choices, 1)], 1)


class Categorical(Struct, frozen=True, tag="categorical", tag_field="kind"):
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

    @property
    def sampler(self) -> Sampler:
        return sample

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
def sample(outputs: Floats, t: int, first: int, greedy: bool, d: Drawn) -> None:
    """Stores masked log-probabilities, and draws from them. The masks of `last` rows are ignored.

    Beside real numbers the draws are normal, and their distribution function makes them uniform.
    """
    choices, mask, last, action = d.choices, d.mask[t], d.last[t], d.action[t]
    for b in range(first, first + len(outputs)):
        logits, start, total_log_prob = d.head[t, b], 0, 0.0
        for k in range(len(choices)):
            end, best = start + choices[k], -1
            for i in range(start, end):
                logits[i] = outputs[b - first, i]
                if not math.isfinite(logits[i]):
                    d.faults[b] = NOT_FINITE
                    return
                if not (mask[b, i] or last[b]):
                    logits[i] = ILLEGAL
                elif best < 0 or logits[i] > logits[best]:
                    best = i
            if best < 0:
                d.faults[b] = NO_LEGAL_ACTION
                return

            top, total, draw = float(logits[best]), 0.0, d.draws[t, b, k]
            for i in range(start, end):
                total += math.exp(logits[i] - top)
            if action.shape[1] > len(choices):
                draw = 0.5 * math.erfc(-draw / math.sqrt(2.0))
            if not greedy:
                # If rounding lets the draw run off the end, the likeliest action stands.
                left = draw * total
                for i in range(start, end):
                    left -= math.exp(logits[i] - top)
                    if left < 0:
                        best = i
                        break
            log_total = top + math.log(total)
            for i in range(start, end):
                logits[i] -= log_total
            action[b, k] = best - start
            total_log_prob += logits[best]
            start = end
        d.log_prob[t, b] = total_log_prob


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
