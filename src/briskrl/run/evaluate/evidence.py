"""How many episodes it takes to know a score."""

import math
from collections.abc import Sequence
from statistics import fmean, pstdev

from briskrl.insight.costs import are_kept
from briskrl.insight.levels import standard_error
from briskrl.insight.score import Score
from briskrl.run.evaluate.evaluator import Evaluation
from briskrl.run.train.statistics import RECENT

MOST_EPISODES = 2048  # in one evaluation
CLEAR = 3.0  # standard errors
_FEWEST_FOR_LIMITS = 8
_FEWEST_EPISODES = 4  # before a target is given up on
_COSTLY = 3000  # steps, after which two episodes will do
# A run may try for its target a hundred times, and a spread is ill known from few episodes.
_ERRORS_AT_FIRST, _ERRORS_LATER = 5.0, 2.0


def confirms(result: Evaluation, target: float) -> bool:
    """Whether luck can't explain that the mean has reached the target, within any limits."""
    count = len(result.scores)
    errors = _ERRORS_AT_FIRST if count < 2 * RECENT else _ERRORS_LATER
    # Luck is only in the starts that have not been played, so a mean of them all is exact.
    unplayed = max(1 - count / result.starts, 0) if result.starts else count < MOST_EPISODES
    is_reached = result.mean - errors * result.error * math.sqrt(unplayed) >= target
    return is_reached and are_kept(result.costs)


def settles(result: Evaluation, target: float, training: list[float], can_go_on: bool) -> bool:
    """Whether to stop playing for a target. `training` is the recent training scores."""
    count = len(result.scores)
    if count < (2 if result.cost >= _COSTLY else _FEWEST_EPISODES):
        return False
    if count < RECENT:
        # A few scores may be equal by chance, so training's spread stands in as the least.
        spread = max(pstdev(result.scores), pstdev(training or [0.0]))
        errors = CLEAR if result.cost <= _COSTLY else 1  # a later policy is then the better bet
        return result.mean + errors * spread / math.sqrt(count) < target
    if count == result.starts:
        return True
    # Each look is another chance to be lucky, so there is one for each doubling.
    if count.bit_count() > 1:
        return False
    is_short = result.mean < target or any(c.mean > c.limit for c in result.costs.values())
    return is_short or confirms(result, target) or (count > RECENT and not can_go_on)


def settles_limits(result: Evaluation) -> bool:
    """Whether to stop playing to confirm its limits. It looks once for each doubling."""
    if len(result.scores) < _FEWEST_FOR_LIMITS or len(result.scores).bit_count() > 1:
        return False
    # A bound is as far over the mean as luck may have put the mean over the truth.
    return are_kept(costs := result.costs) or any(
        cost.mean > cost.limit + (cost.bound - cost.mean) / 2 for cost in costs.values()
    )


def lead_on_limits(ours: Score, theirs: Score) -> float | None:
    """None where scores must decide. A policy that keeps the limits beats any that doesn't."""
    is_kept = [are_kept(score.costs) for score in (ours, theirs)]
    if all(is_kept):
        return None
    if any(is_kept):
        return math.inf if is_kept[0] else -math.inf
    own, other = (max(cost.excess for cost in score.costs.values()) for score in (ours, theirs))
    return None if own == other == 0 else math.inf if own <= other else -math.inf


def is_near(score: Score, target: float) -> bool:
    return score.mean + CLEAR * score.error > target


def lead(scores: Sequence[float], others: Sequence[float]) -> float:
    """How far one mean is above another, in standard errors. Equal, noiseless means lead."""
    gap = fmean(scores) - fmean(others)
    error = math.hypot(standard_error(scores), standard_error(others))
    return gap / error if error else math.copysign(math.inf, gap)


def paired_lead(scores: Sequence[float], others: Sequence[float]) -> float:
    """As `lead`, on the same seeds. Luck that both had, such as the weather's, then cancels out."""
    return lead([ours - theirs for ours, theirs in zip(scores, others, strict=False)], [0.0])
