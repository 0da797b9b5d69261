"""Bounds the time that resuming spends on playing episodes again."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

SECONDS = 5.0  # for all of an actor's environments together
_ALWAYS = 0.05  # seconds that each episode may take, which also show how fast it plays
_deadline: ContextVar[float] = ContextVar("deadline", default=math.inf)


class TooLong(Exception):
    pass


@contextmanager
def limited() -> Iterator[None]:
    token = _deadline.set(time.perf_counter() + SECONDS)
    try:
        yield
    finally:
        _deadline.reset(token)


def check(started: float, done: int, total: int) -> None:
    """Gives an episode up as soon as it is plain that its `total` steps would take too long."""
    spent = time.perf_counter() - started
    if done and spent > _ALWAYS and started + spent * total / done > _deadline.get():
        raise TooLong
