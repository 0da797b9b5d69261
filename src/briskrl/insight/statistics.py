"""How sure a mean is, and whether one group of seeds beats another (Agarwal et al. 2021)."""

import math
import warnings
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import special

from briskrl.core.arrays import Doubles
from briskrl.insight.levels import standard_error

FEWEST_SEEDS = 3  # in each group, for a comparison
_RESAMPLES = 4000
_DOUBT = 0.05


class Estimate(NamedTuple):
    value: float
    low: float
    high: float


def mean_interval(scores: Sequence[float]) -> tuple[float, float] | None:
    """Student's 95% interval."""
    if len(scores) < 2:
        return None
    mean, margin = float(np.mean(scores)), _welch_margin([scores])
    return mean - margin, mean + margin


def interquartile_mean(values: Doubles) -> Doubles:
    """Along the last axis. A quarter, rounded down, is dropped from each end."""
    count = values.shape[-1]
    mean: Doubles = np.sort(values)[..., count // 4 : count - count // 4].mean(-1)
    return mean


def _welch_margin(groups: Sequence[Sequence[float]]) -> float:
    """Half the 95% interval of a difference of means. It is Student's if one group varies."""
    varied = [(error**2, len(g) - 1) for g in groups if (error := standard_error(g))]
    if not (variance := sum(each for each, _ in varied)):
        return 0.0
    freedom = 1 / sum((each / variance) ** 2 / degrees for each, degrees in varied)
    return math.sqrt(variance) * float(special.stdtrit(freedom, 1 - _DOUBT / 2))


def bootstrap(values: Sequence[float], less: Sequence[float] = (0.0,)) -> Estimate:
    """The interquartile mean of `values` less that of another group, and its 95% interval.

    A resample stays within the scores seen, so with 3 seeds the bootstrap's own interval holds the
    truth only 3 times in 4. It is widened to at least the margin of a t interval.
    """
    rng, groups = np.random.default_rng(0), [np.array(values), np.array(less)]
    ours, theirs = (interquartile_mean(rng.choice(g, (_RESAMPLES, len(g)))) for g in groups)
    low, high = np.quantile(ours - theirs, [_DOUBT / 2, 1 - _DOUBT / 2]).tolist()
    value = float(interquartile_mean(groups[0]) - interquartile_mean(groups[1]))
    margin = _welch_margin([values, less])
    return Estimate(value, min(low, value - margin), max(high, value + margin))


def beats(ours: Sequence[float], theirs: Sequence[float], comparisons: int = 1) -> bool:
    """The gap's interval must be above 0, and Welch's test must agree over all the comparisons."""
    if min(len(ours), len(theirs)) < FEWEST_SEEDS or bootstrap(ours, theirs).low <= 0:
        return False
    from scipy import stats

    with warnings.catch_warnings(action="ignore"):  # of groups whose scores are all equal
        return bool(stats.ttest_ind(ours, theirs, equal_var=False).pvalue < _DOUBT / comparisons)
