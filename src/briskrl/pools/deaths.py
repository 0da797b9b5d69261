"""When a worker that has died is replaced, and when it is given up on."""

from collections import Counter, deque
from collections.abc import Sequence
from time import monotonic

from briskrl.core.errors import WorkerLost

_MOST_DEATHS, _SECONDS = 3, 600.0  # for each worker, within this time


class Deaths:
    def __init__(self, jobs: Sequence[str]) -> None:
        """`jobs` says in words what each worker does."""
        self._jobs = jobs
        self._times: list[deque[float]] = [deque(maxlen=_MOST_DEATHS) for _ in jobs]
        self._lives: Counter[int] = Counter()
        self.events: list[str] = []

    def record(self, worker: int, cause: WorkerLost) -> int:
        """Returns the number of the worker's next life, or raises if it is to have none."""
        times, job = self._times[worker], self._jobs[worker]
        if len(times) == _MOST_DEATHS and monotonic() - times[0] < _SECONDS:
            raise WorkerLost(
                f"{cause} It had just been replaced {_MOST_DEATHS} times. It ran {job}."
            ) from cause
        times.append(monotonic())
        self.events.append(f"{cause} It is replaced, and {job} start new episodes.")
        self._lives[worker] += 1
        return self._lives[worker]
