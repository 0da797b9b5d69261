"""Whether some episodes show that a limit on a cost is kept."""

import math
from collections.abc import Mapping, Sequence
from statistics import fmean, pstdev

from msgspec import Struct

_SURE = 1.645  # standard errors: 95%, on one side
_MANY = 128  # episodes, from which their own spread is trusted
_LIMIT_SHARE = 0.25  # of the limit, in the unit of an excess


class Cost(Struct, frozen=True):
    limit: float
    mean: float  # of an episode's sum
    bound: float  # that the true mean is very likely under
    sums: list[float] = []

    @classmethod
    def of(cls, limit: float, sums: Sequence[float], training: Sequence[float] = ()) -> "Cost":
        """A few episodes may all miss a rare cost, so the spread in `training` is the least."""
        spread = pstdev(sums) * math.sqrt(len(sums) / max(len(sums) - 1, 1))
        if training and len(sums) < _MANY:
            spread = max(spread, pstdev(training))
        mean = fmean(sums)
        return cls(limit, mean, mean + _SURE * spread / math.sqrt(len(sums)), list(sums))

    @property
    def is_kept(self) -> bool:
        return self.bound <= self.limit

    @property
    def excess(self) -> float:
        """Of the mean over the limit, from 0 to 1, whatever the cost's scale."""
        over = max(self.mean - self.limit, 0.0)
        return over and over / (over + pstdev(self.sums or [0]) + _LIMIT_SHARE * abs(self.limit))

    def describe(self, key: str) -> str:
        said = f"{key:.100} averages {self.mean:.4g} an episode"
        if self.mean > self.limit:
            return f"{said}, which is {self.mean - self.limit:.3g} over its limit of {self.limit:g}"
        if self.is_kept:
            return f"{said}, within its limit of {self.limit:g}"
        return (
            f"{said}, but {len(self.sums)} episodes can't confirm its limit of {self.limit:g}: it "
            f"may be up to {self.bound:.4g}"
        )


def are_kept(costs: Mapping[str, Cost]) -> bool:
    return all(cost.is_kept for cost in costs.values())


def broken(costs: Mapping[str, Cost]) -> str:
    """Empty if all are kept."""
    return "; ".join(cost.describe(key) for key, cost in costs.items() if not cost.is_kept)
