"""From a network's outputs to actions. Both engines act through these."""

import math

from briskrl.core.arrays import Bools, Doubles, Floats, Ints
from briskrl.core.jit import kernel
from briskrl.core.specs import ILLEGAL

FINE, NOT_FINITE, NO_LEGAL_ACTION = 0, 1, 2


@kernel
def _discrete(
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
            for i in range(start, end):
                logits[i] -= top + math.log(total)
            action[t, b, k] = best - start
            total_log_prob += logits[best]
            start = end
        log_prob[t, b] = total_log_prob
    return FINE, 0


@kernel
def _continuous(
    t: int, normal: Doubles, greedy: bool, head: Floats, action: Floats, log_prob: Floats
) -> tuple[int, int]:
    """Draws from a diagonal Gaussian. The draw is stored as it is; bounds are applied later."""
    size = action.shape[2]
    for b in range(head.shape[1]):
        total = 0.0
        for k in range(size):
            noise, log_std = 0.0 if greedy else normal[t, b, k], head[t, b, size + k]
            action[t, b, k] = head[t, b, k] + noise * math.exp(log_std)
            if not math.isfinite(action[t, b, k]):
                return NOT_FINITE, b
            total -= 0.5 * noise * noise + log_std + 0.5 * math.log(2 * math.pi)
        log_prob[t, b] = total
    return FINE, 0


@kernel
def _by_value(
    t: int,
    mask: Bools,
    last: Bools,
    uniform: Doubles,
    epsilons: Doubles,
    greedy: bool,
    head: Floats,
    action: Floats,
) -> tuple[int, int]:
    """Takes the best legal action or, with its column's chance, any legal one."""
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
def choose(
    t: int,
    greedy: bool,
    rules: tuple[Ints, Bools, Bools, Doubles, Doubles],
    head: Floats,
    action: Floats,
    log_prob: Floats,
) -> tuple[int, int]:
    """Decides row `t`. Returns a status, and the column that it is about.

    `choices` is empty for continuous actions, and `epsilon` unless the head holds action values.
    """
    choices, mask, last, noise, epsilon = rules
    if len(epsilon):
        return _by_value(t, mask, last, noise, epsilon, greedy, head, action)
    if len(choices):
        return _discrete(t, choices, mask, last, noise, greedy, head, action, log_prob)
    return _continuous(t, noise, greedy, head, action, log_prob)
