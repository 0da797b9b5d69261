"""Notices an episode in which nothing happens any more."""

from briskrl.core.rollout import Rollout

_UNWATCHED = 50  # steps after a reward, so that dense rewards pay nothing for the watch


class StallWatch:
    """An episode has stalled after `patience` steps with no reward and no new observation."""

    def __init__(self, patience: int) -> None:
        self._patience = patience
        self._seen: set[int] = set()
        self._unpaid = self._dull = 0  # steps

    def has_stalled(self, now: Rollout, reward: float) -> bool:
        """Is shown each step's observation, and then its reward."""
        self._unpaid, self._dull = (0, 0) if reward else (self._unpaid + 1, self._dull + 1)
        if self._unpaid > _UNWATCHED:
            key = hash(tuple(stored[-1].tobytes() for stored in now.observations))
            if key not in self._seen:
                self._seen.add(key)
                self._dull = 0
        return self._dull >= max(self._patience, _UNWATCHED + 1)
