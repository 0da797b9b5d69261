"""Importing the user's own code, and saying where it failed."""

import functools
import importlib
import importlib.util
import os
import sys
import sysconfig
import tempfile
import traceback
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.machinery import PathFinder
from pathlib import Path
from types import CodeType, ModuleType

from briskrl.core.errors import InputError
from briskrl.system import process_state

FROM_PYTHON = "python:"
_OURS = Path(__file__).parent.parent
_INSTALLED = [Path(sysconfig.get_path(name)) for name in ("stdlib", "purelib", "platlib")]
_LOADED: set[str] = set()  # the modules that were made here, from the user's files
_ALIAS = """__file__ = {path}
exec(compile(__import__("pathlib").Path(__file__).read_bytes(), __file__, "exec"))
"""
FOLDERS: dict[str, Path] = {}
"""The working folder that a module moved to as it was imported, by its name."""


def object_name(given: object) -> str:
    """Describes a class, function or partial that was passed from Python."""
    inner = getattr(given, "func", given)
    return f"<{FROM_PYTHON}{getattr(inner, '__name__', type(inner).__name__).strip('<>')}>"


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


def is_users(module: ModuleType | None) -> bool:
    """Whether it is the user's own source, and not ours or an installed package's."""
    if module is None or module.__name__.partition(".")[0] == "briskrl":
        return False
    file = getattr(module, "__file__", None) or ""
    is_installed = "site-packages" in file or any(map(Path(file).is_relative_to, _INSTALLED))
    return module.__name__ == "__main__" or (file.endswith(".py") and not is_installed)


def code_objects(code: CodeType) -> Iterator[CodeType]:
    """A function's own, and those of the functions and comprehensions within it."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from code_objects(constant)


def absolute(name: str) -> str:
    """`file.py:Name`, so that it means the same from any folder."""
    location, colon, attribute = name.rpartition(":")
    is_file = location.endswith(".py")
    return f"{Path(location).expanduser().resolve()}{colon}{attribute}" if is_file else name


def absolute_if_there(name: str) -> str:
    path = Path(name).expanduser()
    return os.path.abspath(path) if os.path.exists(path) else name  # noqa: PTH100, PTH110


def import_module(location: str) -> ModuleType:
    """`location` is a .py file, or the name of a module.

    What it draws from the global generators is the same in every process. If it changes the
    working folder, that is undone, and noted in `FOLDERS`.
    """
    path, here = Path(location).expanduser().resolve(), Path.cwd()
    is_file = location.endswith(".py")
    if is_file and not path.is_file():
        raise InputError(f"there is no file {location}.")
    # A file may import its neighbours, and a module may be in the current folder.
    folder = str(path.parent if is_file else here)
    if folder not in sys.path:
        sys.path.append(folder)
    with blaming(f"importing {location}"), process_state.borrowed(seed=0):
        try:
            if is_file:
                module = _import_file(path, path.stat().st_mtime_ns)
            else:
                module = importlib.import_module(location)
        except SystemExit as error:
            raise InputError(f"importing {location} exited, with {error.code!r}.") from error
        if Path.cwd() != here:
            FOLDERS[module.__name__] = Path.cwd()
    return module


def _has_own_name(path: Path) -> bool:
    """Whether a fresh process with our `sys.path` would find this file by its stem."""
    name = path.stem
    is_taken = name in sys.modules and getattr(sys.modules[name], "__file__", None) != str(path)
    if is_taken or name in sys.stdlib_module_names:
        return False
    found = PathFinder.find_spec(name)
    return bool(found and found.origin and Path(found.origin).resolve() == path)


@functools.cache
def _aliases() -> tempfile.TemporaryDirectory[str]:
    folder = tempfile.TemporaryDirectory(prefix="briskrl-modules-")
    sys.path.append(folder.name)
    return folder


@functools.cache
def _import_file(path: Path, _version: int) -> ModuleType:
    """Gives it a name that workers, and any process that it starts itself, can import."""
    importlib.invalidate_caches()
    name = path.stem
    if not _has_own_name(path):
        name = f"_briskrl_user_{zlib.crc32(os.fsencode(path)):x}"
        if not PathFinder.find_spec(name):
            Path(_aliases().name, f"{name}.py").write_text(_ALIAS.format(path=ascii(str(path))))
    if name in sys.modules and name not in _LOADED:  # by the user's script, or by unpickling
        return sys.modules[name]
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec is not None
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    _LOADED.add(name)
    # Not through a .pyc, which misses an edit of the same length within the same second.
    exec(compile(path.read_bytes(), path, "exec"), vars(module))
    return module
