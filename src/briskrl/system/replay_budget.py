"""Bounds the time that resuming spends on playing episodes again."""

import math
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

Step = TypeVar("Step")
LONGEST_TRAIL = 2**20  # numbers of action that are kept for one episode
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


def paced(steps: Sequence[Step], numbers: int) -> Iterator[Step]:
    """An episode's steps, unless they would take too long. `numbers` counts those of action."""
    if numbers >= LONGEST_TRAIL:
        raise TooLong
    started = time.perf_counter()
    for done, step in enumerate(steps):
        spent = time.perf_counter() - started
        if done and spent > _ALWAYS and started + spent * len(steps) / done > _deadline.get():
            raise TooLong
        yield step
