"""Stops a command promptly when it is told to, at a moment from which its work can be saved."""

import signal
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from types import FrameType
from typing import TypeVar

from briskrl.core.errors import Terminated
from briskrl.system.output import abandon_blocked_output
from briskrl.system.processes import HANG_UP, STOP_SIGNALS, TICK, after_fork, start_ticking

# In seconds.
_TICK = 0.05
_ECHO = 0.5  # within which a second signal is taken for the first: `timeout` sends two
_PATIENCE = 2.0  # with blocked output, or a long import
_UNWINDING = 5.0  # after an abort, before the next
# An exception in these is swallowed, or printed, or leaves a library half loaded.
_FRAGILE = ("importlib._bootstrap", "numba.", "llvmlite.")

STOPPED = (KeyboardInterrupt, Terminated)
_T = TypeVar("_T")


class Stop:
    """A request to stop, by SIGINT, SIGTERM, SIGHUP or Windows' Ctrl-Break.

    The work at hand is aborted by an exception `grace` seconds after the signal. If `grace` is
    None, it is left to notice `signal` for itself. A compilation is always aborted, and a second
    signal aborts anything.
    """

    def __init__(self) -> None:
        self.signal: int | None = None
        self.grace: float | None = 0.0
        self.has_aborted = False  # at a moment that the work allowed
        self._since = self._not_before = 0.0
        self._undo = ExitStack()
        self._hears_numba = False

    @contextmanager
    def allowing(self, grace: float | None) -> Iterator[None]:
        before, self.grace = self.grace, grace
        try:
            yield
        finally:
            self.grace = before

    def after(self, work: Callable[[], _T]) -> _T:
        """For work that must not be cut in two: an abort that falls due waits for its end."""
        with self.allowing(None):
            result = work()
        if self.signal is not None and self.grace is not None and self.waited >= self.grace:
            self._abort()
        return result

    @property
    def waited(self) -> float:
        """Seconds since the signal."""
        return time.monotonic() - self._since

    def exception(self) -> BaseException:
        assert self.signal is not None
        return (
            KeyboardInterrupt() if self.signal == signal.SIGINT else Terminated(128 + self.signal)
        )

    def _listen(self) -> None:
        for number in STOP_SIGNALS:
            if number == HANG_UP and signal.getsignal(number) == signal.SIG_IGN:  # under nohup
                continue
            before = signal.signal(number, self._on_signal)
            self._undo.callback(signal.signal, number, before or signal.SIG_DFL)

    def _on_signal(self, number: int, frame: FrameType | None) -> None:
        if self.signal is None:
            self.signal, self._since = number, time.monotonic()
            before = signal.signal(TICK, self._on_tick)
            self._undo.callback(signal.signal, TICK, before or signal.SIG_DFL)
            self._undo.callback(start_ticking(_TICK))
        # A terminal that closes sends SIGHUP, and so does its shell.
        elif number != HANG_UP and time.monotonic() > self._since + _ECHO:
            self.has_aborted, self._not_before = False, time.monotonic() + _UNWINDING
            raise self.exception()

    def _on_tick(self, number: int, frame: FrameType | None) -> None:
        waited = self.waited
        if waited > _PATIENCE:
            abandon_blocked_output()
        frames = [each for each, _ in traceback.walk_stack(frame)] if frame else []
        modules = [str(each.f_globals.get("__name__")) for each in frames]
        is_compiling = any(each.f_code.co_name == "compile_extra" for each in frames)
        if is_compiling and not self._hears_numba:
            self._hear_numba()
        is_fragile = any(name.startswith(_FRAGILE) for name in modules)
        is_fragile |= any(each.f_code.co_name in ("__del__", "__exit__") for each in frames)
        if self.grace is None or waited < self.grace or time.monotonic() < self._not_before:
            return
        if not is_fragile or (waited > _PATIENCE and "numba.core.dispatcher" not in modules):
            self._abort()

    def _hear_numba(self) -> None:
        """Between two of its passes, an exception goes cleanly through."""
        from briskrl.kernels.jit import between_passes

        self._hears_numba = True
        self._undo.enter_context(between_passes(self._abort))

    def _abort(self) -> None:
        self.has_aborted, self._not_before = True, time.monotonic() + _UNWINDING
        raise self.exception()


_active: list[Stop] = []


def _leave_in_child() -> None:
    """A process that an environment forks must end on SIGTERM, as its author expects."""
    while _active:
        _active.pop()._undo.close()


after_fork(_leave_in_child)


@contextmanager
def stopping() -> Iterator[Stop]:
    """Ends with KeyboardInterrupt or Terminated, if a signal came. Nested blocks share one Stop."""
    if threading.current_thread() is not threading.main_thread():
        yield Stop()
        return
    if _active:
        with _active[0].allowing(0.0):
            yield _active[0]
        return
    _active.append(stop := Stop())
    try:
        with stop._undo:
            stop._listen()
            try:
                yield stop
            finally:
                stop.grace = None
    except Exception:
        if not stop.has_aborted:  # else it is our exception, in another's wrapping
            raise
    finally:
        _active.clear()
    if stop.signal is not None:
        raise stop.exception()
