"""Notices asynchronous actors that play faster than the learner can learn."""

import math

_LOOK = 10.0  # seconds, over which the workers are judged
_IDLE = 0.4  # of their time


class ActorLag:
    """An actor waits for its next order, so the workers' busy time is what the learner can use."""

    def __init__(self, workers: int) -> None:
        self.enough: int | None = None  # workers, once there have been seen to be too many
        self._workers = workers
        self._first: tuple[float, float] | None = None

    def watch(self, seconds: float, busy: float, is_learning: bool) -> str | None:
        """`busy` is the seconds that all workers have played so far. It speaks once."""
        if self.enough or not is_learning:
            return None
        self._first = self._first or (seconds, busy)
        if (span := seconds - self._first[0]) < _LOOK:
            return None
        used, self._first = (busy - self._first[1]) / span, None
        needed = max(math.ceil(used), 1)
        if used > (1 - _IDLE) * self._workers or needed >= self._workers:
            return None
        self.enough = needed
        return (
            f"The actors outrun the learner: its {self._workers} workers wait for "
            f"{1 - used / self._workers:.0%} of their time. {needed} would have been enough: "
            f"--set workers={needed}."
        )
