"""How many episodes it takes to know a score."""

import math
from collections.abc import Sequence
from statistics import fmean, pstdev

from briskrl.insight.levels import standard_error
from briskrl.insight.score import Score
from briskrl.run.evaluate.evaluator import Evaluation
from briskrl.run.train.statistics import RECENT

MOST_EPISODES = 2048  # in one evaluation
CLEAR = 3.0  # standard errors
_FEWEST_EPISODES = 4  # before a target is given up on
_COSTLY = 3000  # steps, after which two episodes will do
# A run may try for its target a hundred times, and a spread is ill known from few episodes.
_ERRORS_AT_FIRST, _ERRORS_LATER = 5.0, 2.0


def confirms(result: Evaluation, target: float) -> bool:
    """Whether luck can't explain that the mean has reached the target."""
    count = len(result.scores)
    errors = _ERRORS_AT_FIRST if count < 2 * RECENT else _ERRORS_LATER
    return result.mean - errors * result.error * (count < MOST_EPISODES) >= target


def settles(result: Evaluation, target: float, training: list[float], can_go_on: bool) -> bool:
    """Whether to stop playing for a target. `training` is the recent training scores."""
    count = len(result.scores)
    if count < (2 if result.cost >= _COSTLY else _FEWEST_EPISODES):
        return False
    if count < RECENT:
        # A few scores may be equal by chance, so training's spread stands in as the least.
        spread = max(pstdev(result.scores), pstdev(training or [0.0]))
        return result.mean + CLEAR * spread / math.sqrt(count) < target
    # Each look is another chance to be lucky, so there is one for each doubling.
    if count.bit_count() > 1:
        return False
    is_short = result.mean < target
    return is_short or confirms(result, target) or (count > RECENT and not can_go_on)


def is_near(score: Score, target: float) -> bool:
    return score.mean + CLEAR * score.error > target


def lead(scores: Sequence[float], others: Sequence[float]) -> float:
    """How far one mean is above another, in standard errors. Equal, noiseless means lead."""
    gap = fmean(scores) - fmean(others)
    error = math.hypot(standard_error(scores), standard_error(others))
    return gap / error if error else math.copysign(math.inf, gap)
