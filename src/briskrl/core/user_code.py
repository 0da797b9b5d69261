"""Importing the user's own code, and saying where it failed."""

import functools
import importlib
import importlib.util
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.machinery import PathFinder
from pathlib import Path
from types import ModuleType

import cloudpickle

from briskrl.core.errors import InputError

FROM_PYTHON = "python:"
_OURS = Path(__file__).parent.parent
_LOADED: dict[str, Path] = {}  # the user's files, by the names of their modules


def is_from_python(name: str) -> bool:
    """Whether `name` only describes an object that was passed to `briskrl.train`."""
    return name.startswith(f"<{FROM_PYTHON}")


@contextmanager
def blaming(what: str) -> Iterator[None]:
    """Turns an exception in the user's set-up code into one line that says where it was."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        raise InputError(f"{what} failed: {explain(error)}") from error


def explain(error: Exception) -> str:
    frame = traceback.extract_tb(error.__traceback__)[-1]
    says_where = isinstance(error, SyntaxError | ImportError)
    is_ours = Path(frame.filename).is_relative_to(_OURS)
    where = "" if says_where or is_ours else f" ({Path(frame.filename).name}, line {frame.lineno})"
    return f"{type(error).__name__}: {error}{where}"


def import_module(location: str) -> ModuleType:
    """`location` is a .py file, or the name of a module."""
    path = Path(location).expanduser().resolve()
    is_file = location.endswith(".py")
    if is_file and not path.is_file():
        raise InputError(f"there is no file {location}.")
    # A file may import its neighbours, and a module may be in the current folder.
    folder = str(path.parent if is_file else Path.cwd())
    if folder not in sys.path:
        sys.path.append(folder)
    with blaming(f"importing {location}"):
        if is_file:
            return _import_file(path, path.stat().st_mtime_ns)
        return importlib.import_module(location)


def _has_own_name(path: Path) -> bool:
    """Whether a fresh process with our `sys.path` would find this file by its stem."""
    name = path.stem
    if name in sys.stdlib_module_names or (name in sys.modules and name not in _LOADED):
        return False
    found = PathFinder.find_spec(name)
    return bool(found and found.origin and Path(found.origin).resolve() == path)


@functools.cache
def _import_file(path: Path, _version: int) -> ModuleType:
    """A file keeps its own name if it can, so that the processes that it starts can import it."""
    loaded = sys.modules.get(path.stem)
    if path.stem not in _LOADED and getattr(loaded, "__file__", None) == str(path):
        assert loaded is not None
        return loaded
    importlib.invalidate_caches()
    name = path.stem if _has_own_name(path) else f"_briskrl_user_{path.stem}"
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec is not None and spec.loader is not None
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    _LOADED[name] = path
    spec.loader.exec_module(module)
    if name != path.stem:  # no worker could import it
        cloudpickle.register_pickle_by_value(module)
    return module
