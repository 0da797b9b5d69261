"""How kernels are compiled."""

import functools
import sys
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from types import ModuleType
from typing import Any, TypeVar, cast

from numba.core import event
from numba.core.extending import _Intrinsic

from briskrl.kernels.cache import POLLING, WAITING, KernelCache
from briskrl.kernels.linking import Linked, SelfContainedCompiler

Function = TypeVar("Function", bound=Callable[..., Any])

# Enough freedom to vectorise sums. NaN and infinity keep their meaning, since we test for them.
_FAST_MATH = {"reassoc", "contract", "arcp", "nsz"}


class Kernel(Linked):
    _cache: Any

    @property
    def is_missing(self) -> bool:
        """From a cache that could hold it."""
        return isinstance(self._cache, KernelCache) and self._cache.is_empty

    @property
    def is_being_compiled(self) -> bool:
        """By another process. If it is not, this one is to compile it."""
        return isinstance(self._cache, KernelCache) and not self._cache.claim()

    def compile(self, sig: Any) -> Any:
        try:
            return super().compile(sig)
        finally:
            if isinstance(self._cache, KernelCache):
                self._cache.release()


@functools.cache
def _edition(name: str) -> int:
    """A checksum of a module's source, and of the kernels and constants that it has imported.

    Numba's cache notices an edit to a kernel's own file, but not to another that it calls.
    """
    module = sys.modules[name]
    checksum = zlib.crc32(Path(str(module.__file__)).read_bytes())
    for key, value in vars(module).items():
        is_module = isinstance(value, ModuleType)
        origin = value.__name__ if is_module else getattr(value, "__module__", "")
        is_compiled = is_module or isinstance(value, Kernel | _Intrinsic)
        if is_compiled and origin.startswith("briskrl.") and origin != name:
            checksum = zlib.crc32(str(_edition(origin)).encode(), checksum)
        elif key.isupper() and isinstance(value, int | float | tuple):
            checksum = zlib.crc32(repr(value).encode(), checksum)
    return checksum


@functools.cache
def edition_of_folder(file: str) -> int:
    """A checksum of the source beside that file."""
    return zlib.crc32(b"".join(x.read_bytes() for x in sorted(Path(file).parent.glob("*.py"))))


def kernel(function: Function, is_cached: bool = True) -> Function:
    function.__qualname__ += f"_{_edition(function.__module__):x}"  # the cache goes by this name
    options: dict[str, Any] = {"fastmath": _FAST_MATH, "error_model": "numpy", "nogil": True}
    options["no_cfunc_wrapper"] = True
    # A kernel that is only called through a pointer compiles sooner without a way in from Python.
    options["no_cpython_wrapper"] = function.__name__.startswith("_")
    options["nopython"] = True
    dispatcher: Any = Kernel(function, targetoptions=options, pipeline_class=SelfContainedCompiler)
    # In a read-only install, the cache is in the user's cache folder.
    with suppress(RuntimeError):  # that can't be written either
        dispatcher._cache = KernelCache(function) if is_cached else dispatcher._cache
    return cast(Function, dispatcher)


class _AtStart(event.Listener):
    def __init__(self, call: Callable[[], None]) -> None:
        self._call = call

    def on_start(self, event: object) -> None:
        self._call()

    def on_end(self, event: object) -> None:
        pass


@contextmanager
def announcing_compilation(say: Callable[[str], None]) -> Iterator[None]:
    """Explains the pause, once, if a kernel turns out not to be cached."""
    message = "Compiling kernels for this machine. Later runs reuse them."
    with event.install_listener("numba:compile", _AtStart(functools.cache(lambda: say(message)))):
        yield


@contextmanager
def timing_compilation() -> Iterator[Callable[[], float]]:
    """Gives a function that returns the seconds spent on compiling so far."""
    timer = event.TimingListener()  # type: ignore[no-untyped-call]
    with event.install_listener("numba:compile", timer), event.install_listener(WAITING, timer):
        yield lambda: timer.duration if timer.done else 0.0


@contextmanager
def between_passes(call: Callable[[], None]) -> Iterator[None]:
    """Calls it before each pass of the compiler, and while waiting for another process's."""
    listener = _AtStart(call)
    with (
        event.install_listener("numba:run_pass", listener),
        event.install_listener(POLLING, listener),
    ):
        yield
