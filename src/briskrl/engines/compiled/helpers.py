"""Threads that each take a share of some work. Each share should be a few long kernels, since
threads that keep trading Python's global lock wait on each other.
"""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import numpy as np

from briskrl.engines.compiled.crew import linger

Result = TypeVar("Result")
LEAST_WEIGHTS = 100_000  # for a thread, in a pass over the weights


class Helpers:
    """A core that has slept takes a tenth of a millisecond to wake, so they linger between jobs."""

    def __init__(self, threads: int) -> None:
        self.threads = threads
        self._pools = [ThreadPoolExecutor(1) for _ in range(1, threads)]
        self._counters = np.zeros(threads, np.int64)  # jobs given, and then each helper's jobs done
        if self._pools:
            linger(self._counters, 0, -1)  # compiles it here, where signals are heard

    def share_out(
        self, work: Callable[[int, slice], Result], total: int, least: int
    ) -> list[Result]:
        """Calls `work` with each thread's number, and its part of `total`: `least` or more."""
        count, counters = min(self.threads, total // least), self._counters
        if count < 2:
            return [work(0, slice(0, total))]
        parts = [slice(total * k // count, total * (k + 1) // count) for k in range(count)]
        done, given = counters.tolist(), int(counters[0]) + 1

        def assist(thread: int) -> Result:
            try:
                return work(thread, parts[thread])
            finally:
                counters[thread] += 1

        jobs = [self._pools[thread - 1].submit(assist, thread) for thread in range(1, count)]
        for pool in self._pools[: count - 1]:
            pool.submit(linger, counters, 0, given)
        counters[0] = given
        results = [work(0, parts[0])]
        for thread, job in enumerate(jobs, start=1):
            linger(counters, thread, done[thread])
            results.append(job.result())
        return results
