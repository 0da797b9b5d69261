"""How kernels are compiled."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar, cast

import numba
from numba.core import event

Function = TypeVar("Function", bound=Callable[..., Any])

# Enough freedom to vectorise sums. NaN and infinity keep their meaning, since we test for them.
_FAST_MATH = {"reassoc", "contract", "arcp", "nsz"}


def kernel(function: Function) -> Function:
    options: dict[str, Any] = {"fastmath": _FAST_MATH, "error_model": "numpy"}
    try:
        # In a read-only install, Numba keeps its cache in the user's cache folder.
        return cast(Function, numba.njit(cache=True, **options)(function))
    except RuntimeError:  # that can't be written either
        return cast(Function, numba.njit(**options)(function))


class _Notice(event.Listener):
    def __init__(self, say: Callable[[str], None]) -> None:
        self._say = say
        self._said = False

    def on_start(self, event: object) -> None:
        if not self._said:
            self._said = True
            self._say("Compiling kernels for this machine. Later runs reuse them.")

    def on_end(self, event: object) -> None:
        pass


@contextmanager
def announcing_compilation(say: Callable[[str], None]) -> Iterator[None]:
    """Explains the pause, once, if a kernel turns out not to be cached."""
    with event.install_listener("numba:compile", _Notice(say)):
        yield
