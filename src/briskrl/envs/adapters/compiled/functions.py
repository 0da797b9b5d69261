"""Copies of the user's functions for Numba, and a digest of all that their machine code depends on.

Numba freezes the globals that a function reads, and its own cache misses a change to those.
"""

import enum
import hashlib
import sys
from contextlib import suppress
from types import CellType, CodeType, FunctionType, ModuleType
from typing import Any

import numba
import numpy as np
from numba.core.dispatcher import Dispatcher

from briskrl.envs.adapters.compiled.lines import CompilerWithLines
from briskrl.system.user_code import code_objects, is_users

_PLAIN = bool | int | float | complex | str | bytes | None | np.dtype | range | slice
_LIBRARIES = ("builtins", "math", "cmath", "numba", "numpy", "operator", "_operator")
# An index out of bounds would otherwise corrupt another copy's state, without a word.
_OPTIONS: dict[str, Any] = {
    "boundscheck": True,
    "error_model": "python",
    "pipeline_class": CompilerWithLines,
}
_OPTIONS |= {"no_cpython_wrapper": True, "no_cfunc_wrapper": True}


def _package(value: object) -> str:
    name = value.__name__ if isinstance(value, ModuleType) else getattr(value, "__module__", None)
    return (name or type(value).__module__).partition(".")[0]


class Copies:
    """Any helper of the user's that a function calls is copied too, whether or not Numba has it."""

    def __init__(self) -> None:
        self.is_known = True  # or they use something whose content the digest may miss
        self.files: set[str] = set()
        self._hash = hashlib.sha256()
        self._packages: set[str] = set()  # of the functions that were named
        self._functions: dict[object, Any] = {}

    @property
    def digest(self) -> str:
        return self._hash.hexdigest()[:32]

    def note(self, *facts: object) -> None:
        self._hash.update(repr(facts).encode(errors="replace"))

    def of(self, function: Any) -> Any:
        self._packages.add(_package(function))
        return self._function(function)

    def _is_own(self, value: Any) -> bool:
        module = value if isinstance(value, ModuleType) else sys.modules.get(value.__module__)
        return _package(value) in self._packages or is_users(module)

    def _function(self, given: Any) -> Any:
        if given in self._functions:
            self.note([*self._functions].index(given))
            return self._functions[given]
        plain, asked = getattr(given, "py_func", given), getattr(given, "targetoptions", {})
        scope, cells = {"__name__": __name__}, [CellType() for _ in plain.__closure__ or ()]
        copy = FunctionType(plain.__code__, scope, plain.__name__, plain.__defaults__, (*cells,))
        copy.__kwdefaults__ = plain.__kwdefaults__
        fastmath, kinds = asked.get("fastmath", False), getattr(given, "locals", {})
        self._functions[given] = numba.njit(fastmath=fastmath, locals=kinds, **_OPTIONS)(copy)
        self.note(sorted(fastmath) if isinstance(fastmath, set) else fastmath, kinds)
        self.files.add(plain.__code__.co_filename)
        names: dict[str, None] = {}
        for code in code_objects(plain.__code__):
            constants = [each for each in code.co_consts if not isinstance(each, CodeType)]
            self.note([sorted(map(repr, x)) if type(x) is frozenset else x for x in constants])
            self.note(code.co_code, code.co_names, code.co_varnames, code.co_freevars)
            self.note(code.co_argcount, code.co_filename, code.co_firstlineno, code.co_linetable)
            names |= dict.fromkeys(code.co_names)
        self._value((plain.__defaults__, *(plain.__kwdefaults__ or {}).items()), names)
        scope |= self._members(plain.__globals__, names)
        for cell, theirs in zip(cells, plain.__closure__ or (), strict=True):
            with suppress(ValueError):  # it has no value yet
                cell.cell_contents = self._value(theirs.cell_contents, names)
        return self._functions[given]

    def _members(self, scope: dict[str, Any], names: dict[str, None]) -> dict[str, Any]:
        self.note(used := [name for name in names if name in scope])
        # A module may have itself among its members.
        return {x: self._value(scope[x], {y: None for y in names if y != x}) for x in used}

    def _value(self, value: Any, names: dict[str, None]) -> Any:
        """What the copy sees in its place. `names` are those that it may look up in a module."""
        if isinstance(value, Dispatcher) or (type(value) is FunctionType and self._is_own(value)):
            return self._function(value)
        if isinstance(value, ModuleType) and self._is_own(value):
            vars(module := ModuleType(value.__name__)).update(self._members(vars(value), names))
            return module
        if isinstance(value, tuple):
            self.note(len(value), getattr(value, "_fields", None))
            members = [self._value(each, names) for each in value]
            return getattr(value, "_make", tuple)(members)
        if isinstance(value, np.ndarray | np.generic):
            self.note(value.dtype, value.shape, value.flags.c_contiguous, type(value))
            self._hash.update(value.tobytes())
        elif isinstance(value, enum.Enum | enum.EnumType):
            self.note(value, [*(value if isinstance(value, type) else type(value))])
        elif isinstance(value, type) and issubclass(value, tuple):
            self.note(getattr(value, "_fields", ()), getattr(value, "_field_defaults", ()))
        elif isinstance(value, _PLAIN):
            self.note(value)
        elif _package(value) in _LIBRARIES and not hasattr(value, "_dispatcher"):
            self.note(_package(value), getattr(value, "__name__", value))
        else:
            self.is_known = False
        return value
