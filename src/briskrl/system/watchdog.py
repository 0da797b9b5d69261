"""Notices an environment that hangs. It looks at the stack now and then, so steps pay nothing."""

import os
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import CodeType, FrameType
from typing import Any, TypeVar

from briskrl.core.errors import Hung, raised
from briskrl.system import gil_watchdog
from briskrl.system.processes import WATCHDOG, interrupt_main

_LONGEST_NAP, _GRACE = 1.0, 10.0  # seconds
_SLACK = 2.0  # seconds for which a busy machine may keep the thread from running

Method = TypeVar("Method", bound=Callable[..., Any])

_WATCHED: set[CodeType] = set()
LOCATORS: dict[CodeType, Callable[[dict[str, Any]], str]] = {}
"""For a loop over environments: says from its local variables which one it is at."""


def watched(method: Method) -> Method:
    """Marks a function that calls an environment's own code. It adds no wrapper, and so no cost."""
    _WATCHED.add(method.__code__)
    return method


def _locate(frame: FrameType | None) -> str:
    while frame and frame.f_code not in LOCATORS:
        frame = frame.f_back
    return LOCATORS[frame.f_code](frame.f_locals) if frame else "an environment"


def _call_under_way(frame: FrameType | None) -> FrameType | None:
    while frame and frame.f_code not in _WATCHED:
        if gil_watchdog.DEBUGGER.search(frame.f_code.co_filename):
            return None
        frame = frame.f_back
    return frame


class _Watchdog:
    def __init__(self, seconds: float, status: int) -> None:
        self.done = threading.Event()
        self._seconds, self._status = seconds, status
        self._thread = threading.get_ident()
        self._call: FrameType | None = None
        self._message = f"it gave no answer in {seconds:g} s (step_timeout)."
        self._nap, self._woke_at = min(seconds / 4, _LONGEST_NAP), time.monotonic()

    def orders(self) -> gil_watchdog.Orders:
        names = [gil_watchdog.call_name(code.co_filename, code.co_name) for code in _WATCHED]
        timeout = self._seconds + _SLACK
        return gil_watchdog.Orders(int(WATCHDOG), self._nap, timeout, _GRACE, self._message, names)

    def watch(self, beat: Callable[[], None]) -> None:
        # Naps are counted, and not the clock read, so a suspended process hasn't hung.
        nap, waited = self._nap, 0.0
        while not self.done.wait(nap):
            self._woke_at = time.monotonic()
            beat()
            # No other frame may be kept: its locals would then be freed in this thread, at any
            # moment, and Ray's handles end the process if that is as it shuts down.
            call = _call_under_way(sys._current_frames().get(self._thread))
            waited = waited + nap if call and call is self._call else 0.0
            self._call = call
            if waited >= self._seconds + _GRACE:  # in compiled code, which no exception gets into
                top = sys._current_frames().get(self._thread)
                stack = "".join(traceback.format_stack(top, limit=8))
                os.write(2, f"briskrl: error: {_locate(top)}: {self._message}\n{stack}".encode())
                os._exit(self._status)
            if waited >= self._seconds:
                interrupt_main(WATCHDOG)

    def interrupt(self, number: int, frame: FrameType | None) -> None:
        call = _call_under_way(frame)
        is_locked_out = time.monotonic() - self._woke_at > self._seconds
        if call and (call is self._call or is_locked_out):
            raise Hung(self._message)


@contextmanager
def watchdog(seconds: float | None, status: int = 1) -> Iterator[None]:
    """Raises Hung within a `watched` call that lasts this long, if it is in the main thread.

    If that has no effect, the process exits with `status`. If the call also holds the global
    interpreter lock, the process is killed.
    """
    if seconds is None or threading.current_thread() is not threading.main_thread():
        yield
        return
    dog = _Watchdog(seconds, status)
    with gil_watchdog.watching(dog.orders(), dog.interrupt) as beat:
        thread = threading.Thread(target=dog.watch, args=(beat,), daemon=True)
        thread.start()
        try:
            yield
        except Hung as error:  # from a call whose caller names no place
            raise raised("the environment", error) from error
        finally:
            dog.done.set()
            thread.join()
