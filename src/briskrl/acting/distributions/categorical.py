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
from briskrl.kernels.exponential import exponentials
from briskrl.kernels.jit import kernel

if TYPE_CHECKING:
    from torch import Tensor

f32, u64 = np.float32, np.uint64  # an unsigned index can't wrap around, so its loop vectorises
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
                total += math.exp(logits[i] - top) if i != best else 1.0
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
    choices, mask, action = taken.choices, taken.mask, taken.action
    old = np.empty((len(cells), mask.shape[1]), np.float32)
    for n in range(len(cells)):
        cell, start = u64(cells[n]), u64(0)
        for k in range(len(choices)):
            end, top = start + u64(choices[k]), f32(ILLEGAL)
            for i in range(start, end):
                outputs[n, i] = outputs[n, i] if mask[cell, i] else f32(ILLEGAL)
                top = outputs[n, i] if outputs[n, i] > top else top
            for i in range(start, end):
                outputs[n, i] -= top
                old[n, i] = taken.head[cell, i]
            start = end
    weights, old_weights = exponentials(outputs), exponentials(old)
    for n in range(len(cells)):
        start, log_prob, entropy, kl = u64(0), 0.0, 0.0, 0.0
        for k in range(len(choices)):
            end, total, tilt, moved = start + u64(choices[k]), f32(0), f32(0), f32(0)
            for i in range(start, end):
                total += weights[n, i]
                tilt += weights[n, i] * outputs[n, i]
            log_total = np.log(total)
            for i in range(start, end):
                outputs[n, i] -= log_total
                moved += old_weights[n, i] * (old[n, i] - outputs[n, i])
            log_prob += outputs[n, start + u64(action[u64(cells[n]), k])]
            entropy, kl, start = entropy + float(log_total - tilt / total), kl + float(moved), end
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
    choices, p, bonus = taken.choices, exponentials(log_probs), f32(by_entropy)
    for n in range(len(cells)):
        cell, start, by_log_prob = u64(cells[n]), u64(0), f32(stats[LOG_PROB_GRAD, n])
        for k in range(len(choices)):
            end, entropy = start + u64(choices[k]), f32(0)
            for i in range(start, end):
                entropy -= p[n, i] * log_probs[n, i]
            for i in range(start, end):
                grads[n, i] = -p[n, i] * (by_log_prob + bonus * (log_probs[n, i] + entropy))
            grads[n, start + u64(taken.action[cell, k])] += by_log_prob
            start = end
        for i in range(start if by_kl else u64(0)):
            grads[n, i] += by_kl * (p[n, i] - math.exp(taken.head[cell, i]))
