"""Checksums of any Python value by its content: code by its instructions, and data by its bytes.

It follows what the user's code names, and leaves out comments, line numbers and the rest of its
file. So editing a script's plots, or its budget, changes nothing.
"""

import dis
import functools
import inspect
import itertools
import os
import sys
import zlib
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path, PurePath
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import gymnasium
import msgspec
import numpy as np
from gymnasium.envs.registration import EnvSpec

from briskrl.algorithms.definition import Algorithm
from briskrl.core import secrets
from briskrl.core.user_code import is_users

STATE = ""
"""In place of the checksum of a part that the code changes as it runs."""
FILE = "file "
"""Comes before the name of a part that is a file."""

_PLAIN = (bool, int, float, complex, type(None), np.generic, range)
_DEEPEST, _MOST_FILES = 100, 256
_FEW, _SPLITS = 64, 2  # a table of so few entries gives each a part, down to this depth
_NOT_CODE = ("__module__", "__doc__", "__firstlineno__", "__slotnames__", "_abc_impl")
_MUTATORS = {"append", "appendleft", "extend", "insert", "add", "update", "setdefault"}
_MUTATORS |= {"pop", "popleft", "remove", "discard", "clear"}
_PYTHON = f"{sys.version_info.major}.{sys.version_info.minor}"  # another's bytecode differs


def is_users_code(value: Any) -> bool:
    return is_users(sys.modules.get(getattr(value, "__module__", None) or ""))


def names_a_path(text: object) -> bool:
    """A bare word such as "val" is not taken for one, whatever the working folder holds."""
    if isinstance(text, PurePath):
        return True
    return isinstance(text, str) and len(text) < 1000 and bool(set(text.strip(".")) & {".", "/"})


class Content:
    """The checksum of a value in named parts, so that those which are state can be left out."""

    def __init__(self, value: object, name: str = "", is_instance: bool = False) -> None:
        """An environment's attributes are looked at only if `value` is such an instance."""
        self.is_whole = True  # or it has a handle, such as a socket, that hides some of it
        self.size = 0  # bytes
        self._is_instance = is_instance
        self._sums: dict[str, int] = defaultdict(int)
        self._state: set[str] = set()
        self._code: dict[int, object] = {}
        self._folders = {Path()}
        self._root(name, value)

    @property
    def parts(self) -> dict[str, str]:
        return {
            name: STATE if name.partition("/")[0] in self._state else f"{checksum:08x}"
            for name, checksum in self._sums.items()
        }

    def _add(self, part: str, content: Any) -> None:
        data = f"{content}\n".encode(errors="replace") if isinstance(content, str) else content
        self._sums[part] = zlib.crc32(data, self._sums[part])
        self.size += len(data)

    def _root(self, name: str, value: object, depth: int = 0) -> None:
        self._visit(value, name, {}, depth)

    def _visit(self, value: Any, part: str, seen: dict[int, object], depth: int) -> None:
        if isinstance(value, _PLAIN):
            self._add(part, repr(value))
        elif isinstance(value, str | PurePath):
            self._text(value, part)
        elif isinstance(value, bytes | bytearray):
            self._add(part, value)
        elif isinstance(value, FunctionType | type):
            self._add(part, value.__qualname__)
            if id(value) not in self._code and depth < _DEEPEST:
                self._code[id(value)] = value
                (self._class if isinstance(value, type) else self._function)(value, depth + 1)
        elif id(value) not in seen and depth < _DEEPEST:
            seen[id(value)] = value
            for name, inner in self._members(value, part):
                self._visit(inner, name, seen, depth + 1)

    def _text(self, value: str | PurePath, part: str) -> None:
        """A checksum could give a short password away."""
        is_secret = secrets.is_secret(
            "" if part.startswith("code ") else part.split("/")[-1], value
        )
        self._add(part, secrets.HIDDEN if is_secret else repr(str(value)))
        if is_secret or self._is_instance or not names_a_path(value):
            return
        for folder in self._folders:
            with suppress(OSError, ValueError, RuntimeError):  # most text is no file's name
                path = folder / Path(value).expanduser()
                is_listed = path.is_dir() and Path(value).name not in ("", "..")
                for file in sorted(path.iterdir())[:_MOST_FILES] if is_listed else [path]:
                    if file.is_file() and file.suffix != ".py":
                        name = Path(value, file.name) if is_listed else value
                        self._sums[f"{FILE}{name}"] = _file_checksum(file.resolve(), *_stamp(file))

    def _members(self, value: Any, part: str) -> Iterator[tuple[str, Any]]:
        if isinstance(value, Mapping | list | tuple) and len(value) > _FEW:
            with suppress(TypeError, OverflowError, RecursionError):  # it is not all plain data
                return self._add(part, msgspec.msgpack.encode(value, order="deterministic"))
        if isinstance(value, Mapping):
            yield from self._entries(dict(value), part)
        elif isinstance(value, list | tuple):
            yield from ((part, inner) for inner in (len(value), *value))
        elif isinstance(value, np.ndarray) and not value.dtype.hasobject:
            yield part, (value.shape, str(value.dtype), np.ma.getmask(value).tobytes())
            self._add(part, np.ascontiguousarray(value).reshape(-1).view(np.uint8).data)
        elif (inner := self._unpacked(value)) is not None:
            yield part, inner
        else:
            yield from self._attributes(value, part)

    def _entries(self, table: dict[Any, Any], part: str) -> Iterator[tuple[str, Any]]:
        is_named = all(type(key) is str for key in table)
        is_split = is_named and len(table) <= _FEW and part.count("/") < _SPLITS
        for key in sorted(table) if is_named else table:
            is_hidden = type(key) is str and type(table[key]) in (str, int)
            inner = None if is_hidden and secrets.is_secret(key, table[key]) else table[key]
            yield from ((part, key), (f"{part}/{key}" if is_split else part, inner))

    def _unpacked(self, value: Any) -> Any:
        """What stands for it, if it is of a type whose attributes would mislead."""
        library = type(value).__module__.partition(".")[0]
        match value:
            case functools.partial():
                return value.func, value.args, value.keywords
            case EnvSpec():
                return value.kwargs, value.max_episode_steps
            case MethodType():
                return value.__func__, value.__self__
            case staticmethod() | classmethod() | functools.cached_property():
                return getattr(value, "func", None) or getattr(value, "__func__", None)
            case property():
                return value.fget, value.fset
            case set() | frozenset():
                return sorted(sorted(Content(inner).parts.values()) for inner in value)
            case np.ndarray():
                return value.tolist()
            case Algorithm():  # its settings are compared one by one, as the run's
                parts = (value.learner, value.objectives, value.design, value.postprocess)
                return [p for p in parts if not isinstance(p, FunctionType) or is_users_code(p)]
            case ModuleType() | gymnasium.Space():
                return ()
            case gymnasium.Env() if not self._is_instance:
                return ()
            case np.random.Generator():  # by its seed, unless that came from the system
                seed = getattr(value.bit_generator.seed_seq, "entropy", None)
                return (seed if isinstance(seed, int) and seed < 2**64 else None,)
        if library == "torch" and hasattr(value, "detach"):
            # A new layer's weights are random, and have been written once.
            is_fresh = value.requires_grad and value._version == 1
            return tuple(value.shape) if is_fresh else value.detach().cpu().double().numpy()
        if library == "pandas" and hasattr(value, "axes"):
            with suppress(TypeError):  # a cell holds a list
                rows = sys.modules["pandas"].util.hash_pandas_object(value)
                return rows.to_numpy(), value.axes[-1].tolist() if value.ndim > 1 else None
        return () if library in ("logging", "random", "matplotlib") else None

    def _attributes(self, value: Any, part: str) -> Iterator[tuple[str, Any]]:
        yield part, type(value)
        members = getattr(value, "__dict__", None)
        if members and (wrapped := members.get("__wrapped__")):  # as by Numba, or a cache
            yield part, wrapped
        elif members and (is_users_code(type(value)) or hasattr(value, "step")):
            # Many environments pickle only their constructor's arguments.
            yield from self._entries(dict(members), part)
        else:
            try:
                reduced = value.__reduce_ex__(4)
                pieces = [list(p) if isinstance(p, Iterator) else p for p in reduced[1:]]
            except Exception:  # pickling runs the user's own code, which may raise anything
                self.is_whole, pieces = False, [members]
            yield from ((part, piece) for piece in pieces)

    def _class(self, kind: Any, depth: int) -> None:
        for owner in filter(is_users_code, kind.__mro__ * (not self._is_instance)):
            for key, inner in vars(owner).items():
                if callable(inner) or isinstance(inner, property | classmethod):
                    self._add(f"class {kind.__qualname__}", key)
                if key not in _NOT_CODE and not inspect.isgetsetdescriptor(inner):
                    self._root(f"attribute {key}", inner, depth)

    def _function(self, function: Any, depth: int) -> None:
        if self._is_instance or not is_users_code(function):
            return
        part, scope = f"code {_PYTHON} {function.__qualname__}", function.__globals__
        self._folders.add(Path(function.__code__.co_filename).parent)
        names: dict[str, None] = {}
        for code in _code_objects(function.__code__):
            steps = list(dis.get_instructions(code))
            for step in steps:
                self._add(part, step.opname)
                self._visit(_operand(step), part, {}, depth)
            self._state.update(_assigned(code, steps))
            names |= dict.fromkeys(code.co_names)
        defaults = function.__defaults__, function.__kwdefaults__
        self._root(f"defaults {function.__qualname__}", defaults, depth)
        for key, cell in zip(
            function.__code__.co_freevars, function.__closure__ or (), strict=True
        ):
            with suppress(ValueError):  # it has no value yet
                self._root(f"nonlocal {key}", cell.cell_contents, depth)
        named = [scope.get(key, sys.modules.get(key)) for key in names]
        modules = [value for value in named if isinstance(value, ModuleType) and is_users(value)]
        for prefix, owner in (("global", scope), *(("attribute", vars(m)) for m in modules)):
            for key in (key for key in names if key in owner and key[:2] != "__"):
                if self._code.setdefault(hash((id(owner), key)), function) is function:
                    self._root(f"{prefix} {key}", owner[key], depth)


def _stamp(file: Path) -> tuple[int, int]:
    status = file.stat()
    return status.st_size, status.st_ctime_ns if os.name == "posix" else status.st_mtime_ns


@functools.lru_cache(maxsize=4096)
def _file_checksum(path: Path, _size: int, _changed: int) -> int:
    with path.open("rb") as file:
        blocks = iter(functools.partial(file.read, 2**20), b"")
        return functools.reduce(lambda checksum, block: zlib.crc32(block, checksum), blocks, 0)


def _code_objects(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _code_objects(constant)


def _operand(step: dis.Instruction) -> object:
    """A name or a constant in place of its index, which an edit elsewhere could move."""
    if isinstance(step.argval, CodeType):
        return None
    return step.argval if step.opcode in dis.hasconst or isinstance(step.argval, str) else step.arg


def _assigned(code: CodeType, steps: list[dis.Instruction]) -> Iterator[str]:
    """The parts that this code plainly writes to, even if it has not done so yet."""
    for before, step in itertools.pairwise(steps):
        is_mutation = step.opname in ("LOAD_METHOD", "LOAD_ATTR") and step.argval in _MUTATORS
        subject = before if is_mutation else step
        if not (is_mutation or step.opname.startswith("STORE_")):
            continue
        if subject.opname.endswith("_GLOBAL"):
            yield from (f"global {subject.argval}", f"attribute {subject.argval}")
        elif subject.opname.endswith("_DEREF") and subject.argval in code.co_freevars:
            yield f"nonlocal {subject.argval}"
        elif step.opname == "STORE_ATTR" and before.argval != "self":
            yield f"attribute {step.argval}"
