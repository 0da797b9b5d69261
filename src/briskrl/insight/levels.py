"""The level of some scores, how sure it is, and whether it is clearly above another."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from briskrl.core.arrays import Array


def standard_error(scores: Sequence[float]) -> float:
    """Exactly 0 for equal scores."""
    if len(scores) < 2:
        return 0.0
    return float(np.std(np.subtract(scores, scores[0]), ddof=1)) / math.sqrt(len(scores))


class Level(NamedTuple):
    mean: float
    deviation: float
    episodes: int

    @classmethod
    def of(cls, scores: Array | list[float]) -> "Level":
        deviation = float(np.std(scores, ddof=1)) if len(scores) > 1 else 0.0
        return cls(float(np.mean(scores)), deviation, len(scores))

    def is_above(self, other: "Level", errors: float = 3.0) -> bool:
        """By that many standard errors, and by enough to matter."""
        if min(self.episodes, other.episodes) < 3:
            return False
        # Where a score is rare, a few episodes may all have none, and so seem to have no spread.
        theirs = max(self.deviation, other.deviation)
        error = math.sqrt(self.deviation**2 / self.episodes + theirs**2 / other.episodes)
        return self.mean - other.mean > max(
            errors * error, other.deviation / 4, 1e-9 * abs(other.mean)
        )
