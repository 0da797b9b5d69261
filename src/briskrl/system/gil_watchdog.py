"""A process that notices a hang that holds the global interpreter lock, which no thread can.

The watchdog thread sends it heartbeats. If they stop, it signals the run, whose `faulthandler`
answers with its stack. The signal also ends the hang, unless the code never checks for signals.
This file is run as a script, and then imports nothing of ours.
"""

import faulthandler
import os
import re
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from types import FrameType
from typing import NamedTuple

DEBUGGER = re.compile(r"(bdb|pydevd\w*)\.py$")
"""The files that an environment waits in, at a breakpoint."""
_BEAT = b"\0"
_FRAME = re.compile(r'File "(.*)", line \S+ in (\S+)')
_SHOWN_FRAMES = 8
_SIGKILL = 9  # Windows has no name for it
_Handler = Callable[[int, FrameType | None], object]
_pipes: list[int] = []  # one for each block under way: a callback may evaluate another run


class Orders(NamedTuple):
    signal: int
    nap: float  # seconds
    timeout: float  # seconds without a heartbeat, before it signals
    grace: float  # seconds more, before it kills
    message: str
    watched: list[str]  # see `call_name`


def call_name(file: str, function: str) -> str:
    """Without the upper folders, whose names `faulthandler` may escape."""
    return "/".join([*file.split("/")[-2:], function])


@contextmanager
def watching(orders: Orders, handler: _Handler) -> Iterator[Callable[[], None]]:
    """Has `handler` take the signal. Gives the function that sends a heartbeat."""
    from briskrl.system.processes import DETACHED

    with ExitStack() as stack:
        stack.callback(_handle, orders.signal, signal.getsignal(orders.signal) or signal.SIG_DFL)
        if sys.platform == "win32":  # which has no `faulthandler.register`
            _handle(orders.signal, handler)
            yield lambda: None
            return
        words = [*map(str, (os.getpid(), *orders[:-1])), *orders.watched]
        command = [sys.executable, "-P", __file__, *words]
        read, pipe = os.pipe()
        stack.callback(os.close, pipe)
        with os.fdopen(read, "rb") as end:
            process = subprocess.Popen(command, stdin=end, stdout=subprocess.DEVNULL, **DETACHED)
        stack.callback(process.wait)
        stack.callback(process.kill)
        os.set_blocking(pipe, False)
        _pipes.append(pipe)
        stack.callback(_pipes.pop)
        _handle(orders.signal, handler)

        def beat() -> None:
            with suppress(OSError):
                os.write(pipe, _BEAT)

        yield beat


def _handle(number: int, handler: _Handler | int) -> None:
    """`faulthandler` passes the signal on to the handler that it finds, so it must come last."""
    if sys.platform != "win32":
        faulthandler.unregister(number)
    signal.signal(number, handler)
    if sys.platform != "win32" and _pipes:
        faulthandler.register(number, _pipes[-1], all_threads=False, chain=True)


def _is_suspended(pid: int) -> bool:
    import psutil

    return psutil.Process(pid).status() in (psutil.STATUS_STOPPED, psutil.STATUS_TRACING_STOP)


def _is_in_an_environment(stack: str, watched: list[str]) -> bool:
    for file, function in _FRAME.findall(stack):  # innermost first
        if DEBUGGER.search(file):
            return False
        if call_name(file, function) in watched:
            return True
    return False


def main(run: int, orders: Orders) -> None:
    os.set_blocking(0, False)
    silent = hung = 0.0  # counted in naps, since this process may be suspended along with the run
    while True:
        time.sleep(orders.nap)
        heard = b""
        with suppress(BlockingIOError):
            heard = os.read(0, 2**16)
        if os.getppid() != run:
            return
        if _BEAT in heard or _is_suspended(run):
            silent = hung = 0.0
            continue
        silent, stack = silent + orders.nap, heard.decode(errors="replace")
        hung = hung + orders.nap if _is_in_an_environment(stack, orders.watched) else 0.0
        if hung >= orders.grace:
            where = "\n".join(stack.splitlines()[: 1 + _SHOWN_FRAMES])
            with suppress(OSError):
                os.write(2, f"briskrl: error: an environment: {orders.message}\n{where}\n".encode())
            os.kill(run, _SIGKILL)
            return
        if silent >= orders.timeout:
            os.kill(run, orders.signal)


if __name__ == "__main__":
    pid, number, nap, timeout, grace, message, *names = sys.argv[1:]
    with suppress(Exception):  # the run has just ended
        main(
            int(pid), Orders(int(number), float(nap), float(timeout), float(grace), message, names)
        )
