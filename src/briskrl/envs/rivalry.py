"""Tells from the agents' returns who wins together, and whether the sides compete."""

import math
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from briskrl.core.arrays import Doubles, State

Sides = tuple[tuple[int, ...], ...]

RETURN = "Return/"
"""In an episode's report, comes before each agent's name."""
_ENOUGH_GAMES = 32  # with unequal returns, after which it is known whether they compete
_ZERO_SUM_GAMES = 14  # two agents that each toss a coin cancel that often once in 16,384 times
_CANCELLED = 0.5  # of the sides' variances: a sum that varies less shows that they compete
_STANDARD_ERRORS = 3.0


def sides_of(returns: Doubles) -> Sides:
    """Agents whose returns were always equal. `returns` has a row for each game."""
    alike = dict[bytes, list[int]]()
    for agent, own in enumerate(returns.T):
        alike.setdefault((own.round(6) + 0.0).tobytes(), []).append(agent)
    return tuple(map(tuple, alike.values()))


def compete(returns: Doubles, unpaid: int = 0) -> bool:
    """Whether they cancel out, in more games than chance would explain.

    `unpaid` counts further games, in which every return was 0.
    """
    games, paid = len(returns) + unpaid, int(np.count_nonzero(returns.any(1)))
    if paid < _ZERO_SUM_GAMES or len(sides := sides_of(returns)) < 2:
        return False
    by_side = returns[:, [side[0] for side in sides]]
    if any(np.allclose(each.sum(1), 0, atol=1e-6) for each in (by_side, returns)):
        return True

    def variance(columns: Doubles) -> float:
        mean = columns.sum(0) / games
        return float((np.square(columns - mean).sum(0) + unpaid * mean**2).sum()) / games

    # Among independent sides, the variance of the sum is about the sum of the variances.
    error = math.sqrt(2 * (1 - 1 / len(sides)) / paid)
    most = min(_CANCELLED, 1 - _STANDARD_ERRORS * error)
    return variance(by_side.sum(1)) < most * variance(by_side)


def is_settled(returns: Doubles) -> bool:
    """Equal returns settle nothing: all may pay for each move of a game that nobody has yet won."""
    return int(np.count_nonzero(np.ptp(returns, axis=1) > 1e-6)) >= _ENOUGH_GAMES


class Rivalry:
    """Watches a run's games, where random play left it open whether the agents compete."""

    def __init__(self, names: Sequence[str]) -> None:
        self.sides: Sides | None = None  # once they have been seen to compete
        self._keys = [RETURN + name for name in names]
        self._games: list[list[float]] = []  # that paid someone
        self._unpaid, self._is_settled = 0, False

    def watch(self, reports: Iterable[Mapping[str, float]]) -> None:
        for report in reports:
            if self._is_settled or self.sides:
                return
            if not any(returns := [report.get(key, 0.0) for key in self._keys]):
                self._unpaid += 1
                continue
            self._games.append(returns)
            if len(self._games) in (_ZERO_SUM_GAMES, 2 * _ENOUGH_GAMES):
                self._judge(np.array(self._games))

    def _judge(self, returns: Doubles) -> None:
        if compete(returns, self._unpaid):
            self.sides = sides_of(returns)
        elif len(returns) == _ZERO_SUM_GAMES:
            return
        self._games, self._unpaid = [], 0
        self._is_settled = not self.sides and is_settled(returns)

    def state(self) -> State:
        return {"games": list(self._games), "unpaid": self._unpaid, "is_settled": self._is_settled}

    def restore(self, state: State) -> None:
        self._games = [[float(each) for each in game] for game in state["games"]]
        self._unpaid, self._is_settled = int(state["unpaid"]), bool(state["is_settled"])
