"""Lets a run finish its round, and save, when it is told to stop."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from briskrl.core.errors import Terminated


def exception_for(number: int) -> BaseException:
    return KeyboardInterrupt() if number == signal.SIGINT else Terminated(128 + number)


@contextmanager
def deferred_signals() -> Iterator[list[int]]:
    """Yields a list that gets the first SIGINT or SIGTERM. A second one is raised at once."""
    received: list[int] = []

    def handle(number: int, frame: object) -> None:
        received.append(number)
        if len(received) > 1:
            raise exception_for(number)

    is_main = threading.current_thread() is threading.main_thread()
    numbers = (signal.SIGINT, signal.SIGTERM) if is_main else ()
    before = {number: signal.signal(number, handle) for number in numbers}
    try:
        yield received
    finally:
        for number, handler in before.items():
            signal.signal(number, handler or signal.SIG_DFL)
