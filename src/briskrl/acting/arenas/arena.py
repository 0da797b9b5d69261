"""What evaluation asks of an arena."""

from collections.abc import Callable, Iterator
from typing import NamedTuple, Protocol

import numpy as np

from briskrl.core.arrays import Arrays


class Fixture(NamedTuple):
    """The episodes to play."""

    episodes: int
    cap: int  # steps in one
    seed: int
    rng: np.random.Generator | None  # for sampled actions; None is greedy
    watch: Callable[[], None] | None = None  # is called when there is something new to show


class Match(NamedTuple):
    """A game against an opponent."""

    seat: str
    outcome: int  # 1 for a win, 0 for a draw and -1 for a loss


class Played(NamedTuple):
    score: float
    shaped: float
    length: int
    is_capped: bool
    report: dict[str, float]
    cost: float  # in steps of one environment
    match: Match | None = None
    is_stalled: bool = False  # and so was cut short


class Arena(Protocol):
    def adopt(self, parameters: Arrays) -> None: ...

    def play(self, fixture: Fixture) -> Iterator[Played]:
        """Short episodes are no likelier to count than long ones, wherever the caller stops."""
