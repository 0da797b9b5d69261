"""Gets a greedy policy out of a loop, such as a ball that bounces round without hitting a brick."""

import zlib

from briskrl.core.rollout import Rollout

_REMEMBERED = 1000  # steps


class _Trail:
    """What one episode has shown lately."""

    def __init__(self) -> None:
        self.step, self.repeats = -1, 0
        self._seen: dict[int, int] = {}  # the latest step of each observation, oldest first

    def add(self, step: int, checksum: int) -> None:
        self.repeats = self.repeats + 1 if self._seen.pop(checksum, None) is not None else 0
        self.step = self._seen[checksum] = step
        if self._seen[oldest := next(iter(self._seen))] <= step - _REMEMBERED:
            del self._seen[oldest]


class LoopBreaker:
    """Replaces a discrete action with a random one, after `patience` steps with nothing new.

    The action is a hash of the observation and the step, so an episode still repeats exactly.
    """

    def __init__(self, patience: int) -> None:
        self._patience = patience
        self._trails: dict[int, _Trail] = {}

    def __call__(self, rollout: Rollout, row: int) -> None:
        """Comes after that row's actions are selected. A row may be selected twice."""
        for column, step in enumerate(rollout.episode_step[row].tolist()):
            if not step or column not in self._trails:
                self._trails[column] = _Trail()
            trail, checksum = self._trails[column], 0
            for stored in rollout.observations:
                checksum = zlib.crc32(stored[rollout.history + row, column].data, checksum)
            if step != trail.step:
                trail.add(step, checksum)
            if trail.repeats >= self._patience:
                (legal,) = rollout.mask[row, column].nonzero()
                rollout.action[row, column] = legal[hash((checksum, step)) % len(legal)]
