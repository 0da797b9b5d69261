"""Which endings are due to the goal, so that hindsight can work them out again for another."""

import numpy as np

from briskrl.core.arrays import Array, Bools, Doubles, State
from briskrl.core.protocols import Goals

_KEPT_CONTINUING, _KEPT_ENDING = 16, 256  # steps
_LEAST_MARGIN = 3  # endings, since a crash may happen to be the nearest step to the goal


class GoalEndings:
    """Asks `compute_terminated`, and infers from real steps whatever that leaves unexplained.

    A step's distance from its goal is how far its reward is from that of being exactly there. An
    environment ends at its goal if the nearest steps ended their episodes, and `radius` is how
    near they were. An ending that neither explains, such as a crash, is not the goal's.
    """

    def __init__(self, goals: Goals) -> None:
        self._goals = goals
        self._agreement = 0  # where `compute_terminated` was true: real endings, less other steps
        self._continuing: Doubles = np.empty(0)  # the least distances of steps that ended nothing
        self._ending: Doubles = np.empty(0)  # the latest distances of endings nearer than those
        self.radius: float | None = None

    def __call__(self, achieved: Array, desired: Array, rewards: Doubles) -> Bools:
        """Whether the goal ends each of these steps. `rewards` are `Goals.rewards` of them."""
        ends = np.zeros(len(achieved), bool)
        if self._agreement >= 0:
            ends |= self._goals.terminations(achieved, desired)
        if self.radius is not None:
            ends |= self._distances(achieved, rewards) <= self.radius
        return ends

    def add(self, achieved: Array, desired: Array, rewards: Doubles, terminal: Bools) -> None:
        """Real steps, and whether each did end its episode."""
        is_told = self._goals.terminations(achieved, desired)
        self._agreement += int((is_told & terminal).sum() - (is_told & ~terminal).sum())
        is_unexplained = terminal & ~is_told if self._agreement >= 0 else terminal
        distances = self._distances(achieved, rewards)
        self._continuing = np.sort(np.append(self._continuing, distances[~terminal]))
        self._continuing = self._continuing[:_KEPT_CONTINUING]
        ending = np.append(self._ending, distances[is_unexplained])
        if len(self._continuing) == _KEPT_CONTINUING:
            ending = ending[ending < self._continuing[-1]]
        self._ending = ending[-_KEPT_ENDING:]
        self._fit_radius()

    def _distances(self, achieved: Array, rewards: Doubles) -> Doubles:
        distances: Doubles = np.abs(self._goals.rewards(achieved, achieved) - rewards)
        return distances

    def _fit_radius(self) -> None:
        """The radius within which endings most outnumber the other steps."""
        radii = np.sort(self._ending)
        margins = radii.searchsorted(radii, "right") - self._continuing.searchsorted(radii, "right")
        is_clear = margins.max(initial=0) >= _LEAST_MARGIN
        self.radius = float(radii[margins.argmax()]) if is_clear else None

    def state(self) -> State:
        return {
            "agreement": self._agreement,
            "continuing": self._continuing.tolist(),
            "ending": self._ending.tolist(),
        }

    def restore(self, state: State) -> None:
        self._agreement = int(state["agreement"])
        self._continuing = np.array(state["continuing"], np.float64)
        self._ending = np.array(state["ending"], np.float64)
        self._fit_radius()
