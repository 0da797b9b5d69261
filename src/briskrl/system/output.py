"""Keeps a run going, and able to save, whatever has become of its output."""

import os
import select
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout, suppress
from typing import Any, TextIO, cast


def _silence(descriptor: int) -> None:
    with open(os.devnull, "wb") as nowhere:  # noqa: PTH123
        os.dup2(nowhere.fileno(), descriptor)


class _Tolerant:
    """Once its pipe or terminal has gone, it writes to nowhere."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def write(self, text: str) -> int:
        try:
            return self._stream.write(text)
        except UnicodeEncodeError:
            return self.write(text.encode("ascii", "backslashreplace").decode())
        except (OSError, ValueError):
            self._give_up()
            return len(text)

    def flush(self) -> None:
        try:
            self._stream.flush()
        except (OSError, ValueError):
            self._give_up()

    def _give_up(self) -> None:
        with suppress(OSError, ValueError):  # it may have no descriptor, or be closed
            _silence(self._stream.fileno())

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


@contextmanager
def tolerant_output() -> Iterator[None]:
    """It covers what an environment or a callback prints, too."""
    out, errors = (cast(TextIO, s and _Tolerant(s)) for s in (sys.stdout, sys.stderr))
    with redirect_stdout(out), redirect_stderr(errors):
        try:
            yield
        finally:
            if out:
                out.flush()


def abandon_blocked_output() -> None:
    """A reader that has stopped reading would hold every later write up for ever."""
    for descriptor in (1, 2):
        with suppress(OSError):
            if not select.select([], [descriptor], [], 0)[1]:
                _silence(descriptor)
