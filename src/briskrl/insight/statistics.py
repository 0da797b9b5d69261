"""How sure a mean is, and whether one group of seeds beats another (Agarwal et al. 2021)."""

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
    if (count := len(scores)) < 2:
        return None
    error = standard_error(scores)
    mean, reach = float(np.mean(scores)), error * float(special.stdtrit(count - 1, 1 - _DOUBT / 2))
    return mean - reach, mean + reach


def interquartile_mean(values: Doubles) -> Doubles:
    """Along the last axis. A quarter, rounded down, is dropped from each end."""
    from scipy import stats

    mean: Doubles = stats.trim_mean(values, proportiontocut=0.25, axis=-1)
    return mean


def bootstrap(values: Sequence[float], less: Sequence[float] = (0.0,)) -> Estimate:
    """The interquartile mean of `values` less that of another group, and its 95% interval."""
    rng, groups = np.random.default_rng(0), [np.array(values), np.array(less)]
    ours, theirs = (interquartile_mean(rng.choice(g, (_RESAMPLES, len(g)))) for g in groups)
    low, high = np.quantile(ours - theirs, [_DOUBT / 2, 1 - _DOUBT / 2]).tolist()
    return Estimate(float(interquartile_mean(groups[0]) - interquartile_mean(groups[1])), low, high)


def beats(ours: Sequence[float], theirs: Sequence[float], comparisons: int = 1) -> bool:
    """With few seeds a bootstrap is far too sure of itself, so Welch's test must agree."""
    from scipy import stats

    if min(len(ours), len(theirs)) < FEWEST_SEEDS or bootstrap(ours, theirs).low <= 0:
        return False
    with warnings.catch_warnings(action="ignore"):  # of groups whose scores are all equal
        return bool(stats.ttest_ind(ours, theirs, equal_var=False).pvalue < _DOUBT / comparisons)
