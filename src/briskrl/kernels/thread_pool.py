"""The thread pool, and the atomic counters by which its threads share out a kernel's tasks.

A thread's job should be a few long kernels, since threads that keep trading Python's global lock
wait on each other.
"""

import queue
import sys
import threading
import weakref
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from llvmlite import ir  # type: ignore[import-untyped]
from numba import types
from numba.core import cgutils

from briskrl.core.arrays import Ints
from briskrl.kernels.jit import kernel
from briskrl.kernels.simd import intrinsic

_APART = 16  # between two counters, so that they share no cache line
DISMISSED = 2**62  # a count at which nobody waits
_SPINS = 2000  # between two offers of the core to another thread
_LONGEST_LINGER = 1_000_000  # spins
_HEAD_START = 30_000  # spins, in which the main thread goes from Python into its own kernel
_YIELD = "SwitchToThread" if sys.platform == "win32" else "sched_yield"

_Jobs = queue.SimpleQueue[tuple[Callable[[], None], int] | None]


def _counter(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    array = context.make_array(signature.args[0])(context, builder, arguments[0])
    return builder.gep(array.data, [arguments[1]])


def _atomic(operation: str) -> Callable[..., Any]:
    """Makes a function of the counters, an index and a number, which returns the count before."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address = _counter(context, builder, signature, arguments)
        return builder.atomic_rmw(operation, address, arguments[2], "acq_rel")

    def change(typing: Any, counters: Any, index: Any, number: Any) -> Any:
        return types.int64(counters, types.intp, types.int64), emit

    return intrinsic(change)


_add, _raise_to = _atomic("add"), _atomic("max")


@intrinsic
def _read(typing: Any, counters: Any, index: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load_atomic(_counter(context, builder, signature, arguments), "acquire", 8)

    return types.int64(counters, types.intp), emit


@intrinsic
def _yield_core(typing: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        kind = ir.FunctionType(ir.IntType(32), [])
        builder.call(cgutils.get_or_insert_function(builder.module, kind, _YIELD), [])  # type: ignore[no-untyped-call]

    return types.void(), emit


@kernel
def cut(start: int, stop: int, piece: int, pieces: int) -> tuple[int, int]:
    return start + (stop - start) * piece // pieces, start + (stop - start) * (piece + 1) // pieces


def new_counters(tasks: int) -> Ints:
    """The first counts the tasks done. Each other has the last phase in which a task was taken."""
    return np.zeros(_APART * (1 + tasks), np.int64)


@kernel
def claim(counters: Ints, task: int, phase: int) -> bool:
    """Whether this thread is the first to ask for that task in that phase. Phases count from 1."""
    index = _APART * (1 + task)
    return bool(_read(counters, index) < phase and _raise_to(counters, index, phase) < phase)


@kernel
def finish(counters: Ints, own: int, total: int) -> None:
    """Counts this thread's `own` tasks as done, and waits until `total` are."""
    if own:
        _add(counters, 0, own)
    spins = 0
    while _read(counters, 0) < total:
        spins += 1
        if spins % _SPINS == 0:  # the thread that we wait for may need this core
            _yield_core()


@kernel
def meet(meetings: Ints, arrivals: int) -> None:
    """Waits until the count of arrivals, this one included, has reached that many."""
    finish(meetings, np.int64(1), arrivals)  # type: ignore[arg-type]


@kernel
def linger(counters: Ints, index: int, seen: int) -> None:
    """Keeps the core awake until that counter moves on, or for about a millisecond."""
    for spins in range(1, _LONGEST_LINGER):
        if _read(counters, index) != seen:
            return
        if spins % _SPINS == 0:
            _yield_core()


@kernel
def report(counters: Ints, thread: int, given: int) -> None:
    """Counts a thread's job as done, and lingers until counter 0 says that another is given."""
    _add(counters, thread, 1)
    linger(counters, 0, given)
    for _ in range(_HEAD_START):
        _read(counters, 0)


class ThreadPool:
    """The calling thread is thread 0. The others start when they are first needed."""

    def __init__(self, threads: int) -> None:
        self.threads = threads
        self._counters = np.zeros(threads, np.int64)  # jobs given, and then each thread's jobs done
        self._given = [0] * threads
        self._queues: list[_Jobs] = []
        self._errors: list[Exception] = []

    def start(self, work: Callable[[int], None], count: int, lingers: bool) -> None:
        """Has threads 1 to `count - 1` call `work` with their numbers.

        A core that has slept takes a tenth of a millisecond to wake. So if the next job will come
        soon, a thread `lingers`, outside Python.
        """
        while len(self._queues) < count - 1:
            self._add_thread()
        serial = int(self._counters[0]) + 1
        for thread in range(1, count):
            self._queues[thread - 1].put((partial(work, thread), serial if lingers else -1))
            self._given[thread] += 1
        self._counters[0] = serial

    def wait(self) -> None:
        """Until every job is done. Raises a job's error."""
        for thread in range(1, len(self._queues) + 1):
            while (done := self._counters[thread]) < self._given[thread]:
                linger(self._counters, thread, done)
        if self._errors:
            raise self._errors.pop()

    def bounds(self, total: int, least: int) -> list[int]:
        """Where each thread's part starts in `share_out`, and then `total`."""
        count = max(1, min(self.threads, total // least))
        return [total * k // count for k in range(count + 1)]

    def share_out(self, work: Callable[[int, slice], None], total: int, least: int) -> None:
        """Calls `work` with each thread's number, and its part of `total`: `least` or more."""
        bounds = self.bounds(total, least)
        self.start(lambda k: work(k, slice(bounds[k], bounds[k + 1])), len(bounds) - 1, True)
        work(0, slice(0, bounds[1]))
        self.wait()

    def _add_thread(self) -> None:
        report(np.zeros(1, np.int64), 0, -1)  # compiles it here, where signals are heard
        self._queues.append(jobs := _Jobs())
        weakref.finalize(self, jobs.put, None)
        arguments = (jobs, self._counters, len(self._queues), self._errors)
        threading.Thread(target=_serve, args=arguments, daemon=True).start()


def _serve(jobs: _Jobs, counters: Ints, thread: int, errors: list[Exception]) -> None:
    while given := jobs.get():
        job, serial = given
        try:
            job()
        except Exception as error:
            errors.append(error)
        del job, given  # or they would keep the pool's owner alive
        report(counters, thread, serial)
