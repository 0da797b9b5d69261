"""Threads that each take a share of some work. Each share should be a few long kernels, since
threads that keep trading Python's global lock wait on each other.
"""

import queue
import threading
import weakref
from collections.abc import Callable
from functools import partial

import numpy as np

from briskrl.core.arrays import Ints
from briskrl.engines.compiled.crew import linger, report

LEAST_WEIGHTS = 100_000  # for a thread, in a pass over the weights
_Jobs = queue.SimpleQueue[Callable[[], None] | None]


class Helpers:
    """A core that has slept takes a tenth of a millisecond to wake, so they linger between jobs.

    For the same reason, they keep out of Python while the main thread is in it.
    """

    def __init__(self, threads: int) -> None:
        self.threads = threads
        self._counters = np.zeros(threads, np.int64)  # jobs given, and then each helper's jobs done
        self._given = [0] * threads  # to each helper
        self._queues: list[_Jobs] = []
        self._errors: list[Exception] = []

    def bounds(self, total: int, least: int) -> list[int]:
        """Where each thread's part starts in `share_out`, and then `total`."""
        count = max(1, min(self.threads, total // least))
        return [total * k // count for k in range(count + 1)]

    def share_out(self, work: Callable[[int, slice], None], total: int, least: int) -> None:
        """Calls `work` with each thread's number, and its part of `total`: `least` or more."""
        bounds, counters = self.bounds(total, least), self._counters
        count = len(bounds) - 1
        if count == 1:
            work(0, slice(0, total))
            return
        while len(self._queues) < count - 1:
            self._hire()
        for k in range(1, count):
            self._queues[k - 1].put(partial(work, k, slice(bounds[k], bounds[k + 1])))
            self._given[k] += 1
        counters[0] += 1
        work(0, slice(0, bounds[1]))
        for k in range(1, count):
            while (done := counters[k]) < self._given[k]:
                linger(counters, k, done)
        if self._errors:
            raise self._errors.pop()

    def _hire(self) -> None:
        report(np.zeros(1, np.int64), 0, -1)  # compiles it here, where signals are heard
        self._queues.append(jobs := _Jobs())
        weakref.finalize(self, jobs.put, None)
        arguments = (jobs, self._counters, len(self._queues), self._errors)
        threading.Thread(target=_serve, args=arguments, daemon=True).start()


def _serve(jobs: _Jobs, counters: Ints, thread: int, errors: list[Exception]) -> None:
    while job := jobs.get():
        try:
            job()
        except Exception as error:
            errors.append(error)
        del job  # or it would keep the helpers' owner alive
        report(counters, thread, counters[0])
