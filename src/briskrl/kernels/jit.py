"""How kernels are compiled."""

import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from numba.core import event

Function = TypeVar("Function", bound=Callable[..., Any])

# Enough freedom to vectorise sums. NaN and infinity keep their meaning, since we test for them.
_FAST_MATH = {"reassoc", "contract", "arcp", "nsz"}
# Numba's cache misses a change to a kernel that another file calls. It goes by name, so this does.
_EDITION = zlib.crc32(b"".join(map(Path.read_bytes, sorted(Path(__file__).parent.glob("*.py")))))


def kernel(function: Function) -> Function:
    function.__qualname__ += f"_{_EDITION:x}"
    options: dict[str, Any] = {"fastmath": _FAST_MATH, "error_model": "numpy", "nogil": True}
    options["no_cfunc_wrapper"] = True
    # A kernel that only kernels call compiles sooner without a way in from Python.
    options["no_cpython_wrapper"] = function.__name__.startswith("_")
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
