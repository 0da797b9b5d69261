"""The slopes of the policy-gradient losses, by hand. A test holds them equal to autograd's.

`outputs` is the policy layer's output for each of `cells`. Arrays from the rollout have their
rows and columns flattened, so that a cell indexes them.
"""

import math

from briskrl.core.arrays import Bools, Doubles, Floats, Ints
from briskrl.core.jit import kernel
from briskrl.core.specs import ILLEGAL

# The rows of `stats`, which has a column for each cell.
LOG_PROB, ENTROPY, KL, BY_LOG_PROB = range(4)


@kernel
def measure_discrete(
    outputs: Floats,
    cells: Ints,
    choices: Ints,
    mask: Bools,
    action: Floats,
    old_head: Floats,
    stats: Doubles,
) -> None:
    """Fills `stats`, and turns `outputs` from logits into masked log-probabilities."""
    for n in range(len(cells)):
        logits, cell = outputs[n], cells[n]
        start, log_prob, entropy, kl = 0, 0.0, 0.0, 0.0
        for k in range(len(choices)):
            end, top, total = start + choices[k], ILLEGAL, 0.0
            for i in range(start, end):
                if not mask[cell, i]:
                    logits[i] = ILLEGAL
                top = max(top, logits[i])
            for i in range(start, end):
                total += math.exp(logits[i] - top)
            log_total = top + math.log(total)
            for i in range(start, end):
                logits[i] -= log_total
                entropy -= math.exp(logits[i]) * logits[i]
                kl += math.exp(old_head[cell, i]) * (old_head[cell, i] - logits[i])
            log_prob += logits[start + int(action[cell, k])]
            start = end
        stats[LOG_PROB, n], stats[ENTROPY, n], stats[KL, n] = log_prob, entropy, kl


@kernel
def measure_continuous(
    outputs: Floats, cells: Ints, log_std: Floats, action: Floats, old_head: Floats, stats: Doubles
) -> None:
    size = len(log_std)
    for n in range(len(cells)):
        cell, log_prob, entropy, kl = cells[n], 0.0, 0.0, 0.0
        for k in range(size):
            precision, old_log_std = math.exp(-2.0 * log_std[k]), old_head[cell, size + k]
            error, moved = action[cell, k] - outputs[n, k], old_head[cell, k] - outputs[n, k]
            log_prob -= 0.5 * error * error * precision + log_std[k] + 0.5 * math.log(2 * math.pi)
            entropy += log_std[k] + 0.5 * math.log(2 * math.pi * math.e)
            spread = (math.exp(2.0 * old_log_std) + moved * moved) * precision
            kl += log_std[k] - old_log_std + 0.5 * (spread - 1.0)
        stats[LOG_PROB, n], stats[ENTROPY, n], stats[KL, n] = log_prob, entropy, kl


@kernel
def objective(
    cells: Ints,
    old_log_prob: Floats,
    advantage: Floats,
    value_target: Floats,
    value: Floats,
    terms: Doubles,
    stats: Doubles,
    value_slope: Floats,
    signals: Doubles,
) -> None:
    """Fills the loss's slopes by log-probability and by value, and all `signals` but the last.

    `terms` and `signals` are in the order of `Terms` and ENGINE_SIGNALS.
    """
    use_ratio, clip, kl_weight = terms[0], terms[1], terms[2]
    entropy_weight, value_weight, normalize = terms[3], terms[4], terms[5]
    count, mean, scale = len(cells), 0.0, 1.0
    if normalize:
        variance = 0.0
        for cell in cells:
            mean += advantage[cell] / count
        for cell in cells:
            variance += (advantage[cell] - mean) ** 2 / count
        scale = 1.0 / (math.sqrt(variance) + 1e-8)

    policy_loss, value_loss, entropy, kl = 0.0, 0.0, 0.0, 0.0
    for n in range(count):
        gain = (advantage[cells[n]] - mean) * scale
        if use_ratio:
            ratio = math.exp(stats[LOG_PROB, n] - old_log_prob[cells[n]])
            clipped = min(max(ratio, 1.0 - clip), 1.0 + clip)
            is_flat = clipped * gain < ratio * gain
            policy_loss -= gain * (clipped if is_flat else ratio)
            stats[BY_LOG_PROB, n] = 0.0 if is_flat else -gain * ratio / count
        else:
            policy_loss -= gain * stats[LOG_PROB, n]
            stats[BY_LOG_PROB, n] = -gain / count
        error = value[n, 0] - value_target[cells[n]]
        value_slope[n, 0] = 2.0 * value_weight * error / count
        value_loss += error * error
        entropy += stats[ENTROPY, n]
        kl += stats[KL, n]

    policy_loss += kl_weight * kl
    signals[0] = (policy_loss + value_weight * value_loss - entropy_weight * entropy) / count
    signals[1], signals[2] = policy_loss / count, value_loss / count
    signals[3], signals[4] = entropy / count, kl / count


@kernel
def slopes_discrete(
    log_probs: Floats,
    cells: Ints,
    choices: Ints,
    action: Floats,
    old_head: Floats,
    terms: Doubles,
    stats: Doubles,
    grads: Floats,
) -> None:
    by_kl, by_entropy = terms[2] / len(cells), -terms[3] / len(cells)
    for n in range(len(cells)):
        start, by_log_prob = 0, stats[BY_LOG_PROB, n]
        for k in range(len(choices)):
            end, entropy = start + choices[k], 0.0
            for i in range(start, end):
                grads[n, i] = math.exp(log_probs[n, i])
                entropy -= grads[n, i] * log_probs[n, i]
            for i in range(start, end):
                p, taken = grads[n, i], i - start == action[cells[n], k]
                slope = by_log_prob * (taken - p) - by_entropy * p * (log_probs[n, i] + entropy)
                if by_kl:
                    slope += by_kl * (p - math.exp(old_head[cells[n], i]))
                grads[n, i] = slope
            start = end


@kernel
def slopes_continuous(
    means: Floats,
    cells: Ints,
    log_std: Floats,
    action: Floats,
    old_head: Floats,
    terms: Doubles,
    stats: Doubles,
    grads: Floats,
    log_std_gradient: Floats,
) -> None:
    size, by_kl = len(log_std), terms[2] / len(cells)
    for k in range(size):
        precision, total = math.exp(-2.0 * log_std[k]), -terms[3]
        for n in range(len(cells)):
            cell, by_log_prob = cells[n], stats[BY_LOG_PROB, n]
            error, moved = action[cell, k] - means[n, k], old_head[cell, k] - means[n, k]
            grads[n, k] = (by_log_prob * error - by_kl * moved) * precision
            total += by_log_prob * (error * error * precision - 1.0)
            if by_kl:
                old_variance = math.exp(2.0 * old_head[cell, size + k])
                total += by_kl * (1.0 - (old_variance + moved * moved) * precision)
        log_std_gradient[k] = total
