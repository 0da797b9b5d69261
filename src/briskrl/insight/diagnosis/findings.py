"""What a diagnosis finds, and the findings that are in the shape of a learning curve."""

from typing import NamedTuple

import numpy as np

from briskrl.insight.history import History
from briskrl.insight.levels import Level
from briskrl.insight.table import LENGTH, SCORE
from briskrl.insight.training_scores import Scores

_NEXT_TO_NOTHING = 0.02  # of the gain over random play
_STILL_RISING = 0.08  # of that gain, between the run's last two stretches
_UNTRIED, _SLIVER = 0.25, 0.02  # of the range between an action's bounds
_NEARLY_ALL, _SOONER = 0.9, 0.6  # of the episodes; of random play's length
_NO_CHEAPER = 0.8  # of what a step cost in random play
_FEWEST_EVALUATIONS = 8
_LOST, _UNSHARED = 0.05, 0.25  # of the gain in training
_LONG_AGO = 0.25  # of the steps


class Finding(NamedTuple):
    code: str
    evidence: str
    advice: str


def lower_rate(history: History, by: int) -> str:
    if rate := history.number("learning_rate", 0):
        return f"--set learning_rate={min(rate / by, 1e-3):.2g} (it is {rate:g})"
    return "a lower learning rate"


def more_exploration(history: History) -> str:
    if "longest_hold" not in history.settings:
        return "hold each random move for several steps"
    if history.number("longest_hold", 1) > 1:
        return "start episodes nearer to it"
    return "hold random moves: --set longest_hold=32"


def forgot(history: History, scores: Scores) -> Finding | None:
    if not (fall := scores.fall()):
        return None
    return Finding(
        "forgot",
        f"The score collapsed. It rose from {scores.random.mean:,.4g} to {fall.peak.mean:,.4g} by "
        f"step {fall.peak_steps:,}, and has averaged {fall.since.mean:,.4g} over the last "
        f"{fall.since.episodes:,} episodes.",
        f"Use the best checkpoint. To keep the score, try {lower_rate(history, 3)}, or stop with "
        "--target. Check too that the environment doesn't change as it runs.",
    )


def does_nothing(history: History, scores: Scores) -> Finding | None:
    """All that it gained over random play came from sparing itself what actions cost."""
    vitals, final, random = history.vitals, scores.final, scores.random
    lengths = history.table[LENGTH].values
    if not (len(lengths) and final.is_above(random)) or np.ptp(lengths[-final.episodes :]):
        return None
    margin = _NEXT_TO_NOTHING * (final.mean - random.mean)
    if vitals and vitals.idle_reward is not None:
        idle = vitals.idle_reward * float(lengths[-1])
    else:  # with no trial to go on, only a score that has closed in on 0 tells
        idle, has_gains = 0.0, history.table[SCORE].values.max() > 0
        if has_gains or final.mean < -margin or (vitals and vitals.has_dense_rewards):
            return None
    if final.mean > idle + margin or lengths[-1] < lengths.max():
        return None
    return Finding(
        "does-nothing",
        f"The policy has learned to do nothing. That scores {idle:,.4g}, and the last "
        f"{final.episodes:,} episodes averaged {final.mean:,.4g}. Each ran for the full "
        f"{lengths[-1]:,.0f} steps.",
        "Actions cost, and it stopped making them before it found a reward. Lower that cost, "
        f"reward progress toward the goal, or {more_exploration(history)}.",
    )


def _has_succeeded(history: History) -> bool:
    summary = history.summary
    rate = summary.best.success_rate if summary and summary.best else None
    return bool(summary and summary.stopped_by == "target") or (rate or 0) >= _NEARLY_ALL


def narrow_actions(history: History, scores: Scores) -> Finding | None:
    """A policy that has tried the whole range may rightly settle on a small part of it."""
    vitals = history.vitals
    is_untried = history.settings.get("scale_actions") is False
    if not vitals or vitals.action_spread is None or _has_succeeded(history):
        return None
    if is_untried and len({"scale_actions" in entry.values for entry in vitals.race}) > 1:
        return None  # it has beaten the candidates that used the whole range
    if vitals.action_spread >= (_UNTRIED if is_untried else _SLIVER):
        return None
    if is_untried:
        advice = (
            "Its noise is about 1 in the environment's own units, so it has never tried the rest. "
            "If the bounds are real, train with --set scale_actions=true."
        )
    else:
        advice = (
            "If the bounds only stand for no bound, narrow them, or --set scale_actions=false. If "
            "it should use more of them, raise its noise: entropy_weight, or SAC's target_entropy."
        )
    evidence = (
        f"The policy's actions, noise included, span {vitals.action_spread:.1%} of their bounds."
    )
    return Finding("narrow-actions", evidence, advice)


def ends_early(history: History, scores: Scores) -> Finding | None:
    """With nothing to gain, the quickest ending is the best, whether or not it is a success."""
    vitals, lengths = history.vitals, history.table[LENGTH].values
    if not vitals or vitals.has_gains or (vitals.ending_share or 0) < _NEARLY_ALL:
        return None
    first, late = scores.random_length, float(lengths[-scores.final.episodes :].mean())
    # If random play seldom finds an ending, reaching one is the task.
    if not (vitals.has_dense_rewards and first) or _has_succeeded(history):
        return None
    if (
        late > _SOONER * first
        or scores.final.mean / late >= _NO_CHEAPER * scores.random.mean / first
    ):
        return None
    return Finding(
        "ends-early",
        f"The policy has learned to end episodes: they last {late:,.0f} steps, where random play's "
        f"lasted {first:,.0f}. No reward was positive, so every further step costs.",
        "If an ending is a failure, add a reward for each step that outweighs its cost, or a large "
        "penalty for ending. If it is the goal, say so in info['is_success'].",
    )


def stopped_improving(history: History, scores: Scores) -> Finding | None:
    if not history.summary or _has_succeeded(history) or not scores.final.is_above(scores.random):
        return None
    steps = scores.levelled_at()
    if steps is None or steps > _LONG_AGO * history.steps or not scores.final.deviation:
        return None
    return Finding(
        "plateau",
        f"The score stopped improving long ago: it reached about {scores.final.mean:,.4g} by step "
        f"{steps:,} of {history.steps:,}.",
        "If that is good enough, a shorter run will do. If not, more of the same won't help: try "
        "another --algo, stack=4 if the observation hides something, a higher gamma, or `tune`.",
    )


def limits_broken(history: History) -> Finding | None:
    if not (history.summary and history.summary.broken_limits):
        return None
    return Finding(
        "limit-broken",
        history.summary.broken_limits,
        "Train for longer. If the cost has stopped falling, check that any policy could keep the "
        "limit, and that the observation shows what causes the cost, or how much has been spent.",
    )


def overfitting(history: History, scores: Scores) -> Finding | None:
    """Training has gained, and the held-out score has followed little or not at all."""
    _, rows, held_out = history.table["evaluation reward"]
    if not history.has_held_out or len(held_out) < _FEWEST_EVALUATIONS:
        return None
    window = max(len(held_out) // 5, 3)
    late, steps = Level.of(held_out[-window:]), history.table.steps[rows]
    means = np.convolve(held_out[:-window], np.ones(window) / window, "valid")
    start = int(means.argmax())
    peak, then = Level.of(held_out[start : start + window]), steps[start : start + window]
    training, gain = scores.between(then[0], then[-1]), scores.final.mean - scores.random.mean
    if not (training and scores.final.is_above(scores.random)):
        return None
    has_fallen = peak.is_above(late) and peak.mean - late.mean > _LOST * gain
    has_stalled = late.mean <= peak.mean and scores.final.mean - training.mean > _UNSHARED * gain
    if not (has_stalled or (has_fallen and scores.final.mean >= training.mean)):
        return None
    return Finding(
        "overfitting",
        f"Since step {then[-1]:,.0f}, training has gone from {training.mean:,.4g} to "
        f"{scores.final.mean:,.4g}, but the held-out score from {peak.mean:,.4g} to "
        f"{late.mean:,.4g}.",
        "The best checkpoint is chosen on the held-out environment, so use that one. To do better, "
        "train on more varied episodes, or remove inputs by which it can tell them apart.",
    )


def still_rising(history: History, scores: Scores) -> Finding | None:
    if not history.summary or history.summary.stopped_by not in ("steps", "seconds", "episodes"):
        return None
    if not (stretches := scores.last_two_stretches()):
        return None
    before, last = stretches
    least = _STILL_RISING * (last.mean - scores.random.mean)
    if not (last.is_above(scores.random) and last.is_above(before, 2)):
        return None
    # Training scores also rise as exploration fades, when the greedy policy may be done already.
    greedy = history.table["evaluation reward"].values
    is_level = len(greedy) > 1 and greedy[-1] - greedy[:-1].max() < least
    if is_level or last.mean - before.mean < least:
        return None
    return Finding(
        "still-rising",
        f"The score was still rising when the run ended: from {before.mean:,.4g} to "
        f"{last.mean:,.4g} over its last 30%.",
        f"Train for longer: --steps {3 * history.steps}. With another --out, the schedules stretch "
        "over the whole of it.",
    )
