"""Starting, following and ending processes, and interrupting this one, on every platform."""

import _thread
import os
import shlex
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import psutil

if sys.platform == "win32":
    DETACHED: dict[str, Any] = {"creationflags": subprocess.CREATE_NEW_PROCESS_GROUP}
    ASK_TO_STOP = signal.CTRL_BREAK_EVENT
    STOP_SIGNALS = (signal.SIGINT, signal.SIGBREAK)
    HANG_UP = None
    # Windows has no signals for a program's own use, and never sends these two.
    TICK, WATCHDOG = signal.SIGFPE, signal.SIGTERM
else:
    DETACHED: dict[str, Any] = {"start_new_session": True}
    """For `Popen`: a terminal's Ctrl-C passes such a process by."""
    ASK_TO_STOP = signal.SIGTERM
    STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
    HANG_UP = signal.SIGHUP
    TICK, WATCHDOG = signal.SIGALRM, signal.SIGUSR2


def interrupt_main(number: int) -> None:
    """Has the main thread run that signal's handler. On Windows, it first finishes any wait."""
    if sys.platform == "win32":
        _thread.interrupt_main(signal.Signals(number))
    else:
        signal.pthread_kill(threading.main_thread().ident or 0, number)


def start_ticking(seconds: float) -> Callable[[], object]:
    """Sends TICK at that period, until the function that it returns is called."""
    if sys.platform != "win32":
        signal.setitimer(signal.ITIMER_REAL, seconds, seconds)
        return lambda: signal.setitimer(signal.ITIMER_REAL, 0)
    stopped = threading.Event()

    def tick() -> None:
        while not stopped.wait(seconds):
            interrupt_main(TICK)

    _thread.start_new_thread(tick, ())  # a `Thread` takes locks, and this is a signal's handler
    return stopped.set


def after_fork(call: Callable[[], object]) -> None:
    if sys.platform != "win32":
        os.register_at_fork(after_in_child=call)


def end_family(pid: int, gently: bool = False) -> None:
    """A process that was started as DETACHED, with all that it has started."""
    if sys.platform != "win32":  # its group also has those whose own parents have died
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(pid, signal.SIGTERM if gently else signal.SIGKILL)
        return
    with suppress(psutil.Error):
        head = psutil.Process(pid)
        for process in (*head.children(recursive=True), head):
            with suppress(psutil.Error):
                process.kill()


def die_with(parent: int, grace: float = 0.0) -> None:
    """Ends this process and its family, that many seconds after `parent` has ended."""

    def follow() -> None:
        with suppress(psutil.NoSuchProcess):
            followed = psutil.Process(parent)
            while followed.is_running() and followed.status() != psutil.STATUS_ZOMBIE:
                time.sleep(0.5)
        time.sleep(grace)
        end_family(os.getpid())

    threading.Thread(target=follow, daemon=True).start()


def command_line(words: Sequence[str]) -> str:
    """As this platform's shell takes it."""
    return subprocess.list2cmdline(words) if sys.platform == "win32" else shlex.join(words)
