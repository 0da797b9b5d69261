"""Checksums of any Python value by its content: code by its instructions, and data by its bytes.

It follows what the user's code names, and leaves out comments, line numbers and the rest of its
file. So editing a script's plots, or its budget, changes nothing.
"""

import dis
import functools
import inspect
import itertools
import random
import sys
import zlib
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path, PurePath
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple

import gymnasium
import msgspec
import numpy as np
from gymnasium.envs.registration import EnvSpec

from briskrl.algorithms.definition import Algorithm
from briskrl.core import secrets
from briskrl.run.plan.fingerprint import data_files
from briskrl.run.plan.fingerprint.definitions import Definition, definitions
from briskrl.system.user_code import code_objects, is_users

STATE = ""
"""In place of the checksum of a part that the code changes as it runs."""
FILE, DEFINITION = "file ", "definition "
"""Come before the name of a part that is a file, or the source that defines a variable."""

_PLAIN = (bool, int, float, complex, type(None), np.generic, range)
_DEEPEST = 100
_FEW, _SPLITS = 64, 2  # a table of so few entries gives each a part, down to this depth
_NOT_CODE = ("__module__", "__doc__", "__firstlineno__", "__slotnames__", "_abc_impl")
_OLD_GENERATORS = (random.Random, np.random.RandomState)
_PYTHON = f"{sys.version_info.major}.{sys.version_info.minor}"  # another's bytecode differs


def is_users_code(value: Any) -> bool:
    return is_users(sys.modules.get(getattr(value, "__module__", None) or ""))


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
        self._globals: set[tuple[int, str]] = set()
        self._folders = {Path(): None}  # that a path may be relative to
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
        name = part.rpartition("/")[2]
        is_secret = secrets.is_secret(name, value)
        self._add(part, secrets.HIDDEN if is_secret else repr(str(value)))
        if not is_secret and data_files.names_a_path(name, value):
            self._files(value)

    def _files(self, path: str | PurePath) -> None:
        if not self._is_instance:
            found = data_files.checksums(path, self._folders)
            self._sums |= {FILE + name: checksum for name, checksum in found}

    def _variable(self, kind: str, key: str, value: object, file: str, depth: int) -> None:
        """A global or a class's attribute. Its definition counts too, in case it is state."""
        definition = Definition() if self._is_instance else definitions(file).get(key, Definition())
        if definition.text:
            self._add(f"{DEFINITION}{key}", definition.text)
        # An unseeded generator can't be told from a seeded one.
        if not (definition.is_volatile or isinstance(value, _OLD_GENERATORS)):
            self._root(f"{kind} {key}", value, depth)

    def _members(self, value: Any, part: str) -> Iterator[tuple[str, Any]]:
        if isinstance(value, Mapping | list | tuple | set | frozenset) and len(value) > _FEW:
            with suppress(TypeError, OverflowError, RuntimeError):  # it is not all plain data
                packed = msgspec.msgpack.encode(value, order="deterministic", enc_hook=_plain)
                return self._add(part, packed)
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
            case ModuleType():
                return ()
            case gymnasium.Space():
                return {key: inner for key, inner in vars(value).items() if key != "_np_random"}
            case random.Random() | np.random.RandomState():
                self.is_whole = False  # it may be unseeded, and so never the same again
                return value.getstate() if isinstance(value, random.Random) else value.get_state()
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
        return () if library in ("logging", "matplotlib") else None

    def _attributes(self, value: Any, part: str) -> Iterator[tuple[str, Any]]:
        yield part, type(value)
        members = getattr(value, "__dict__", None)
        members = members if isinstance(members, Mapping) else {}  # `__getattr__` may make one up
        if "__wrapped__" in members:  # as by Numba, or a cache
            yield part, members["__wrapped__"]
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
        for owner in filter(is_users_code, kind.__mro__):
            file = str(getattr(sys.modules[owner.__module__], "__file__", ""))
            for key, inner in list(vars(owner).items()):
                if callable(inner) or isinstance(inner, property | classmethod):
                    self._add(f"class {kind.__qualname__}", key)
                if key not in _NOT_CODE and not inspect.isgetsetdescriptor(inner):
                    self._variable("attribute", key, inner, file, depth)

    def _function(self, function: Any, depth: int) -> None:
        if not is_users_code(function):
            return
        code, scope, scanned = function.__code__, function.__globals__, _scan(function.__code__)
        self._folders[Path(code.co_filename).parent] = None
        self._add(f"code {_PYTHON} {function.__qualname__}", scanned.text)
        self._state.update(() if self._is_instance else scanned.assigned)
        for path in scanned.paths:
            self._files(path)
        defaults = function.__defaults__, function.__kwdefaults__
        self._root(f"defaults {function.__qualname__}", defaults, depth)
        for key, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            with suppress(ValueError):  # it has no value yet
                self._root(f"nonlocal {key}", cell.cell_contents, depth)
        named = [scope.get(key, sys.modules.get(key)) for key in scanned.names]
        modules = [value for value in named if isinstance(value, ModuleType) and is_users(value)]
        for kind, owner in (("global", scope), *(("attribute", vars(m)) for m in modules)):
            for key in (key for key in scanned.names if key in owner and key[:2] != "__"):
                if (id(owner), key) not in self._globals:
                    self._globals.add((id(owner), key))
                    self._variable(kind, key, owner[key], str(owner.get("__file__")), depth)


class _Scanned(NamedTuple):
    text: str  # its instructions
    names: list[str]
    assigned: set[str]  # the parts that it writes to, even if it has not done so yet
    paths: list[str]  # that its constants may name, alone or joined


def _scan(outer: CodeType) -> _Scanned:
    return _scanned(
        outer, id(outer)
    )  # code objects are equal even if their constants' types differ


@functools.lru_cache(maxsize=4096)
def _scanned(outer: CodeType, _identity: int) -> _Scanned:
    lines, names, assigned, words = [], dict[str, None](), set[str](), list[str]()
    for code in code_objects(outer):
        steps = list(dis.get_instructions(code))
        lines += [f"{step.opname} {_operand(step)!r}" for step in steps]
        names |= dict.fromkeys(code.co_names)
        assigned.update(_assigned(code, steps))
        words += [s.argval for s in steps if s.opname == "LOAD_CONST" and type(s.argval) is str]
    joined = (
        "/".join(words[max(end - n, 0) : end + 1]) for end in range(len(words)) for n in range(3)
    )
    paths = [path for path in dict.fromkeys(joined) if data_files.names_a_path("", path)]
    return _Scanned("\n".join(lines), list(names), assigned, paths)


def _operand(step: dis.Instruction) -> object:
    """A name or a constant in place of its index, which an edit elsewhere could move."""
    if isinstance(step.argval, CodeType):
        return None
    if isinstance(step.argval, frozenset):  # whose order differs between processes
        return sorted(map(repr, step.argval))
    return step.argval if step.opcode in dis.hasconst or isinstance(step.argval, str) else step.arg


def _assigned(code: CodeType, steps: list[dis.Instruction]) -> Iterator[str]:
    for before, step in itertools.pairwise(steps):
        if step.opname == "STORE_GLOBAL":
            yield from (f"global {step.argval}", f"attribute {step.argval}")
        elif step.opname == "STORE_DEREF" and step.argval in code.co_freevars:
            yield f"nonlocal {step.argval}"
        elif step.opname == "STORE_ATTR" and before.argval != "self":
            yield f"attribute {step.argval}"


def _plain(value: object) -> object:
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    raise NotImplementedError
