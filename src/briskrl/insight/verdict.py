"""Whether any of a search's leaders beat its starting settings, on fresh seeds."""

import math
import warnings
from collections import defaultdict
from statistics import fmean
from typing import NamedTuple

from scipy import stats

from briskrl.insight.levels import standard_error
from briskrl.insight.statistics import FEWEST_SEEDS, mean_interval
from briskrl.storage.search import START, Ledger

_DOUBT = 0.05


class Contender(NamedTuple):
    trial: int
    scores: list[float]

    @property
    def mean(self) -> float:
        return fmean(self.scores)

    @property
    def cautious_mean(self) -> float:
        """Its mean less a standard error. Of two that score alike, the steadier is the safer."""
        return self.mean - standard_error(self.scores)

    @property
    def interval(self) -> tuple[float, float] | None:
        return mean_interval(self.scores) if len(self.scores) >= FEWEST_SEEDS else None

    @property
    def varies(self) -> bool:
        """Equal scores say nothing of the spread, so no level of confidence is claimed for them."""
        return standard_error(self.scores) > 0

    def __str__(self) -> str:
        if not self.varies:
            return f"{self.mean:.4g} on each of {len(self.scores)} fresh seeds"
        spread = " (95% interval {:.4g} to {:.4g})".format(*self.interval) if self.interval else ""
        return f"{self.mean:.4g}{spread} over {len(self.scores)} fresh seeds"


class Verdict(NamedTuple):
    contenders: list[Contender]  # the best first
    winner: Contender | None
    text: str


def _least_gain(ours: list[float], theirs: list[float], comparisons: int) -> float:
    """Welch's one-sided bound, with Bonferroni's allowance for picking the best of several."""
    with warnings.catch_warnings(action="ignore"):  # of groups whose scores are all equal
        test = stats.ttest_ind(ours, theirs, equal_var=False, alternative="greater")
        least = float(test.confidence_interval(1 - _DOUBT / comparisons).low)
    return fmean(ours) - fmean(theirs) if math.isnan(least) else least


def judge(ledger: Ledger) -> Verdict:
    """A rerun that failed counts with the lowest score of the whole search."""
    every = [each.score for each in ledger.trials] + [each.score for each in ledger.reruns]
    lowest = min((score for score in every if score is not None), default=0.0)
    scores = defaultdict(list)
    for rerun in ledger.reruns:
        scores[rerun.trial].append(lowest if rerun.score is None else rerun.score)
    contenders = sorted(
        (Contender(*each) for each in scores.items()), key=lambda c: -c.cautious_mean
    )
    tested = [each for each in contenders if len(each.scores) >= FEWEST_SEEDS]
    leaders = [each for each in tested if each.trial != START]
    start = next((each for each in tested if each.trial == START), None)
    if not (start and leaders):
        text = (
            "The search can't tell whether anything beats the start: too few runs finished. That "
            f"takes {FEWEST_SEEDS} fresh seeds of the start and of a leader. Type the command "
            "again with more --seconds, or search elsewhere with fewer --steps."
        )
        return Verdict(contenders, None, text)
    for leader in leaders:
        if (gain := _least_gain(leader.scores, start.scores, len(leaders))) > 0:
            text = f"The winner is trial {leader.trial}: {leader}. The start has {start}."
            if leader.varies or start.varies:
                text += f" The gain is at least {gain:.3g}, with 95% confidence."
            return Verdict(contenders, leader, text)
    text = (
        f"Nothing beat the start by more than luck would explain. It has {start}. The best leader, "
        f"trial {leaders[0].trial}, has {leaders[0]}."
    )
    return Verdict(contenders, None, text)
