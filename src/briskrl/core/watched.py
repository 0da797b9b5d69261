"""Marks the functions that call an environment's own code, so that the watchdog can time them."""

from collections.abc import Callable
from types import CodeType
from typing import Any, TypeVar

Method = TypeVar("Method", bound=Callable[..., Any])

WATCHED: set[CodeType] = set()


def watched(method: Method) -> Method:
    """Adds no wrapper, so a call costs nothing more."""
    WATCHED.add(method.__code__)
    return method
