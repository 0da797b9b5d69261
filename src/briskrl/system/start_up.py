"""Imports make some 300,000 objects that all stay, and the collector would keep visiting them."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

THRESHOLD = 100_000  # of the garbage collector


@contextmanager
def importing() -> Iterator[None]:
    usual = gc.get_threshold()
    gc.set_threshold(max(THRESHOLD, usual[0]) if usual[0] else 0)
    try:
        yield
    finally:
        gc.set_threshold(*usual)
