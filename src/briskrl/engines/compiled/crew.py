"""Threads that share out a kernel's tasks, without Python's global lock.

The tasks are numbered, and come in phases of equal size. None starts before the phase before it is
done. Which thread takes a task changes no result, so a thread may join late, or never.
"""

import sys
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
from llvmlite import ir  # type: ignore[import-untyped]
from numba import types
from numba.core import cgutils

from briskrl.core.arrays import Ints
from briskrl.core.jit import kernel
from briskrl.engines.compiled.lanes import intrinsic

_CLAIMED, _DONE = 0, 16  # places in a job's counters, on different cache lines
DISMISSED = 2**62  # a count at which nobody waits
_SPINS = 2000  # between two offers of the core to another thread
_LONGEST_LINGER = 1_000_000  # spins
_HEAD_START = 30_000  # spins, in which the main thread goes from Python into its own kernel
_YIELD = "SwitchToThread" if sys.platform == "win32" else "sched_yield"

Work = Callable[[Ints, int], None]
"""Takes a job's counters and the thread's number, and does tasks until none is left."""


def _counter(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    array = context.make_array(signature.args[0])(context, builder, arguments[0])
    return builder.gep(array.data, [arguments[1]])


@intrinsic
def _increment(typing: Any, counters: Any, index: Any) -> Any:
    """Returns the count before."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address = _counter(context, builder, signature, arguments)
        return builder.atomic_rmw("add", address, ir.IntType(64)(1), "acq_rel")

    return types.int64(counters, types.intp), emit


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
def _wait_until(counters: Ints, index: int, count: int) -> None:
    spins = 0
    while _read(counters, index) < count:
        spins += 1
        if spins % _SPINS == 0:  # the thread that we wait for may need this core
            _yield_core()


@kernel
def next_task(counters: Ints, phases: int, width: int) -> tuple[int, int]:
    """Waits for a task, and returns its phase and its place in it. When all are done, `phases`."""
    phase, place = divmod(_increment(counters, _CLAIMED), width)
    phase = min(phase, phases)
    _wait_until(counters, _DONE, phase * width)
    return phase, place


@kernel
def task_done(counters: Ints) -> None:
    _increment(counters, _DONE)


@kernel
def meet(meetings: Ints, arrivals: int) -> None:
    """Waits until the count of arrivals, this one included, has reached that many."""
    _increment(meetings, 0)
    _wait_until(meetings, 0, arrivals)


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
    _increment(counters, thread)
    linger(counters, 0, given)
    for _ in range(_HEAD_START):
        _read(counters, 0)


class Crew:
    def __init__(self, threads: int) -> None:
        self._threads = threads
        self._helpers = ThreadPoolExecutor(threads)
        self._is_compiled = False

    def start(self, work: Work, is_shared: bool) -> Callable[[], None]:
        """Sets the helpers to work. The function that it returns joins in, until all is done."""
        if not self._is_compiled:  # here, since only the main thread hears signals
            work(np.full(_DONE + 1, DISMISSED), 0)
            self._is_compiled = True
        counters = np.zeros(2 * _DONE, np.int64)

        def assist(thread: int, begun: threading.Event) -> None:
            begun.set()
            work(counters, thread)

        for thread in range(1, self._threads if is_shared else 1):
            self._helpers.submit(assist, thread, begun := threading.Event())
            begun.wait()  # or it might wait for the global lock, while we step environments
        return lambda: work(counters, 0)
