"""Who plays next, who leads and who is out. It is successive halving, with reserves.

A candidate plays in heats, each of which brings it to a set share of the budget and ends with an
evaluation on the same seeds as the others'. So two candidates' scores pair up, episode by episode.
"""

from collections.abc import Container, Sequence
from dataclasses import dataclass
from statistics import fmean

import numpy as np

from briskrl.insight.levels import standard_error
from briskrl.storage.folder import Entry

HEATS = (0.04, 0.08, 0.14, 0.22)
"""The share of the budget that a candidate has had by the end of each."""
DEADLINE = 0.6
"""The share of the budget by which the race is over. The winner needs the rest, to settle down."""
JUDGED = 2  # heats, before which a candidate's gain is unknown
_MOST_IN_LATE_HEATS = 2
# A candidate stays in while this many of its latest gains could still bring it level.
_HOPE, _FORECAST = 2.0, 0.5
_FEW = 3  # episodes, at which a lead needs two standard errors
_LEVEL = 0.12  # of its gain over random play, that the leader made in its latest heat


def _latest_gain(scores: Sequence[float]) -> float:
    """Over the best before it."""
    *before, latest = scores or [0.0]
    return max(latest - max(before, default=latest), 0.0)


def end_in_falls(scores: Sequence[float], lengths: Sequence[int]) -> bool:
    """Whether episodes end before any time limit, and earn by lasting and also by how they last."""
    own, steps = np.array(scores), np.array(lengths)
    if len(steps) <= _FEW or (steps == steps.max()).mean() >= 0.5 or not np.ptp(own):
        return False
    rates = own / np.maximum(steps, 1)
    return bool(np.corrcoef(own, steps)[0, 1] > 0.5 and rates.std() > 0.01 * abs(rates.mean()))


@dataclass
class Standings:
    entries: Sequence[Entry]
    scores: list[list[float]]  # of each one's latest heat
    leader: int = 0

    @property
    def is_open(self) -> bool:
        return self.entries[self.leader].status != "won"

    @property
    def racing(self) -> list[int]:
        return [k for k, entry in enumerate(self.entries) if entry.status in ("racing", "won")]

    def share_due(self, candidate: int) -> float:
        """That it will have had by the end of its heat."""
        return HEATS[min(len(self.entries[candidate].heats), len(HEATS) - 1)]

    def next(
        self, playing: int, gone: float, random: float | None, too_slow: Container[int] = ()
    ) -> int:
        """Takes stock after a heat of `playing`'s, and returns who plays the next.

        That share of the budget has `gone`. `random` is the score of random play, if it is known.
        Those that are `too_slow` to learn in their heats start only if no other is left.
        """
        entries = self.entries
        if len(entries[playing].heats) < JUDGED and playing in self.racing and gone < DEADLINE:
            return playing
        self._rank()
        if (new := self._newcomer(gone, random, too_slow)) is not None:
            entries[new].status = "racing"
            self.leader = self.leader if self.leader in self.racing else new
            return new
        # Time may run out before all have had this heat, so the best go first.
        best_first = sorted(self.racing, key=lambda k: (k != self.leader, -self._lead(k)[0]))
        behind = min(best_first, key=lambda k: len(entries[k].heats))
        is_contested = len(self.racing) > 1 or bool(self._reserves(too_slow))
        is_late = gone + self.share_due(behind) - entries[behind].share > DEADLINE
        if is_contested and len(entries[behind].heats) < len(HEATS) and not is_late:
            return behind
        return self.decide()

    def play_on(self, gone: float) -> int:
        """In place of `next`, no rival starts. The leader wins if it has had all of its heats."""
        has_heats = len(self.entries[self.leader].heats) < len(HEATS) and gone < DEADLINE
        return self.leader if has_heats else self.decide()

    def decide(self) -> int:
        """Ends the race. Of two that are close, the one that is still rising is the better bet.

        A reserve is a slower form of a starter, so it may only be rising to the same level.
        """
        for k in self._judged():
            lead, error = self._lead(k)
            rise = self._gain(k) * (not self.entries[k].is_reserve)
            if lead + _FORECAST * (rise - self._gain(self.leader)) > error:
                self.leader = k
        for k in self.racing:
            self.entries[k].status = "won" if k == self.leader else "out"
        return self.leader

    def can_spare(self, candidate: int) -> bool:
        """Whether another could go on in its place."""
        waiting = (e for e in self.entries if e.status == "waiting" and not e.is_reserve)
        return self.is_open and (self.racing != [candidate] or any(waiting))

    def _judged(self) -> list[int]:
        return [k for k in self.racing if len(self.entries[k].heats) >= JUDGED]

    def _rank(self) -> None:
        if self.leader not in self.racing and self.racing:
            self.leader = self.racing[0]
        for k in self._judged():
            lead, error = self._lead(k)
            if lead > error:
                self.leader = k
        hopes = {}
        for k in self._judged():
            lead, error = self._lead(k)
            hopes[k] = lead + error + _HOPE * self._gain(k) - _FORECAST * self._gain(self.leader)
        rivals = sorted(hopes.keys() - {self.leader}, key=lambda k: -hopes[k])
        late = [k for k in rivals if len(self.entries[k].heats) > JUDGED]
        for k in rivals:
            if hopes[k] <= 0 or k in late[_MOST_IN_LATE_HEATS - 1 :]:
                self.entries[k].status = "out"

    def _newcomer(self, gone: float, random: float | None, too_slow: Container[int]) -> int | None:
        entries = self.entries
        starters = [k for k, e in enumerate(entries) if e.status == "waiting" and not e.is_reserve]
        if not self.racing:
            return starters[0]
        # A newcomer needs at least the smallest share that any candidate has been judged on.
        if gone + min((e.share for e in entries if e.heats), default=0.0) > DEADLINE:
            return None
        starters = [k for k in starters if k not in too_slow]
        if not starters and self._has_levelled_off(random):
            starters = self._reserves(too_slow)
        return next(iter(starters), None)

    def _reserves(self, too_slow: Container[int]) -> list[int]:
        algo = self.entries[self.leader].values["algo"]
        waiting = (k for k, entry in enumerate(self.entries) if entry.status == "waiting")
        return [k for k in waiting if self.entries[k].values["algo"] == algo and k not in too_slow]

    def _has_levelled_off(self, random: float | None) -> bool:
        """Whether the leader has, and no rival is clearly rising, which would be the better bet.

        A few greedy episodes may hide a rise or show a false one, so training scores must agree.
        """
        entry = self.entries[self.leader]
        scores = [score for *_, score in entry.heats]
        start = min(scores[0], scores[0] if random is None else random)
        gains = {k: (self._gain(k), _latest_gain(self.entries[k].training)) for k in self.racing}
        gain = max([*gains.pop(self.leader), *map(min, gains.values())])
        return gain <= _LEVEL * (max(scores) - start)

    def _gain(self, candidate: int) -> float:
        return _latest_gain([score for *_, score in self.entries[candidate].heats])

    def _lead(self, candidate: int) -> tuple[float, float]:
        """Over the leader, on the episodes that both have played, and its margin of luck."""
        ours, theirs = self.scores[candidate], self.scores[self.leader]
        if not (count := min(len(ours), len(theirs))):
            return 0.0, 0.0
        differences = np.subtract(ours[:count], theirs[:count]).tolist()
        # The margin is wider with few episodes, whose standard error is itself uncertain.
        return fmean(differences), standard_error(differences) * (1 + _FEW / count)
