"""Notices an environment that hangs. It looks at the stack now and then, so steps pay nothing."""

import os
import signal
import sys
import threading
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

from briskrl.acting.actor import locate
from briskrl.core.errors import Hung
from briskrl.core.processes import WATCHDOG, interrupt_main
from briskrl.core.watched import WATCHED

_LONGEST_NAP, _GRACE = 1.0, 10.0  # seconds


def _call_under_way(frame: FrameType | None) -> FrameType | None:
    while frame and frame.f_code not in WATCHED:
        frame = frame.f_back
    return frame


class _Watchdog:
    def __init__(self, seconds: float, status: int) -> None:
        self.done = threading.Event()
        self._seconds, self._status = seconds, status
        self._thread = threading.get_ident()
        self._call: FrameType | None = None
        self._message = f"it gave no answer in {seconds:g} s (step_timeout)."

    def watch(self) -> None:
        # Naps are counted, and not the clock read, so a suspended process hasn't hung.
        nap, waited = min(self._seconds / 4, _LONGEST_NAP), 0.0
        while not self.done.wait(nap):
            # No other frame may be kept: its locals would then be freed in this thread, at any
            # moment, and Ray's handles end the process if that is as it shuts down.
            call = _call_under_way(sys._current_frames().get(self._thread))
            waited = waited + nap if call and call is self._call else 0.0
            self._call = call
            if waited >= self._seconds + _GRACE:  # in compiled code, which no exception gets into
                top = sys._current_frames().get(self._thread)
                stack = "".join(traceback.format_stack(top, limit=8))
                os.write(2, f"briskrl: error: {locate(top)}: {self._message}\n{stack}".encode())
                os._exit(self._status)
            if waited >= self._seconds:
                interrupt_main(WATCHDOG)

    def interrupt(self, number: int, frame: FrameType | None) -> None:
        if self._call and _call_under_way(frame) is self._call:
            raise Hung(self._message)


@contextmanager
def watchdog(seconds: float | None, status: int = 1) -> Iterator[None]:
    """Raises Hung within a reset or step that lasts this long, if it is in the main thread.

    If that has no effect, the process exits with `status`.
    """
    if seconds is None or threading.current_thread() is not threading.main_thread():
        yield
        return
    dog = _Watchdog(seconds, status)
    before = signal.signal(WATCHDOG, dog.interrupt)
    thread = threading.Thread(target=dog.watch, daemon=True)
    thread.start()
    try:
        yield
    finally:
        dog.done.set()
        thread.join()
        signal.signal(WATCHDOG, before or signal.SIG_DFL)
