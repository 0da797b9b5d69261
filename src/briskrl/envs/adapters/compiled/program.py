"""Compiles the user's `reset` and `step` into kernels that take the addresses of one copy."""

import dis
import inspect
import warnings
from pathlib import Path
from types import FunctionType
from typing import Any, NamedTuple

import numba
import numpy as np
from numba import types
from numba.core import errors

from briskrl.core.errors import InputError, RunError
from briskrl.envs.adapters.compiled import additions  # noqa: F401
from briskrl.envs.adapters.compiled.explanations import explained, plainly
from briskrl.envs.adapters.compiled.functions import Copies
from briskrl.envs.adapters.compiled.generator import generator_at
from briskrl.envs.adapters.compiled.lines import take_line
from briskrl.kernels.jit import edition_of_folder, kernel
from briskrl.kernels.pointers import address_of, call
from briskrl.kernels.simd import intrinsic

_ARGUMENTS = {"reset": "state, observation, rng", "step": "state, action, observation, rng"}
# Each environment has these two functions again, with its own values for these.
_users: Any = None
_slot_at: Any = None
_compiled: dict[str, Any] = {}  # by digest. They must outlive their addresses.


@intrinsic
def _plain(typing: Any, value: Any) -> Any:
    """Numba can do more with an ordinary array than with one that lies in a record."""
    is_nested = isinstance(value, types.NestedArray)
    kind = types.Array(value.dtype, value.ndim, "C") if is_nested else value
    return kind(value), lambda context, builder, signature, arguments: arguments[0]


def _reset(address: int, bits: int) -> None:
    slot = _slot_at(address)
    _users(_plain(slot.state), _plain(slot.observation), generator_at(bits))


def _step(address: int, bits: int) -> None:
    slot = _slot_at(address)
    given = _plain(slot.state), _plain(slot.action), _plain(slot.observation), generator_at(bits)
    slot.reward, slot.terminated = _users(*given)


@kernel
def run(function: int, slot: int, bits: int) -> None:
    call(function, (slot, bits))


def located(error: Exception) -> Exception:
    """For an error that compiled code has just raised."""
    line = take_line()
    return RunError(f"{type(error).__name__}: {error} ({line})") if line else error


class Program(NamedTuple):
    """The addresses of two kernels, for `run`."""

    reset: int
    step: int

    @classmethod
    def of(cls, reset: Any, step: Any, slot: np.dtype[Any]) -> "Program":
        return cls(_compile("reset", reset, _reset, slot), _compile("step", step, _step, slot))


def _compile(name: str, function: Any, template: Any, slot: np.dtype[Any]) -> int:
    _require_function(name, getattr(function, "py_func", function))
    copies, record = Copies(), numba.from_dtype(slot)
    users = copies.of(function)
    copies.note(name, slot, edition_of_folder(__file__))
    key = copies.digest if copies.is_known else f"{len(_compiled)}"

    def slot_at(typing: Any, address: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            return builder.inttoptr(arguments[0], context.get_value_type(record))

        return record(types.intp), emit

    if key not in _compiled:
        scope = globals() | {"_users": users, "_slot_at": intrinsic(slot_at)}
        own = FunctionType(template.__code__, scope)
        own.__qualname__ += f"_{key}"
        compiled = kernel(own, is_cached=copies.is_known)
        try:
            # It warns that it won't cache code which reads a large array.
            with warnings.catch_warnings(action="ignore", category=errors.NumbaWarning):
                address_of(compiled, types.int64, types.int64)
        except Exception as error:  # Numba raises many kinds
            raise InputError(_why(name, error, users, copies)) from error
        _compiled[key] = compiled
    return address_of(_compiled[key], types.int64, types.int64)


def _why(name: str, error: Exception, users: Any, copies: Copies) -> str:
    if not users.nopython_signatures:
        return f"Numba can't compile `{name}`. {explained(error, copies.files)}"
    returned = plainly(str(users.nopython_signatures[0].return_type))
    return f"`step` must return (reward, terminated), a number and a flag, but gives {returned}."


def _require_function(name: str, function: object) -> None:
    expected = f"`{name}` must be a plain function of ({_ARGUMENTS[name]})"
    if not isinstance(function, FunctionType):
        raise InputError(f"{expected}, and not a {type(function).__name__}.")
    try:
        inspect.signature(function).bind(*_ARGUMENTS[name].split())
    except TypeError:
        raise InputError(f"{expected}, but takes {inspect.signature(function)}.") from None
    steps = list(dis.get_instructions(function))
    for step in steps:
        is_argument = step.argval in function.__code__.co_varnames[: function.__code__.co_argcount]
        if step.opname == "STORE_FAST" and is_argument and _is_never_read(step.argval, steps):
            line = step.positions and step.positions.lineno
            raise InputError(
                f"{Path(function.__code__.co_filename).name}, line {line}: `{name}` assigns to "
                f"`{step.argval}`, which changes nothing outside it. Write into it, as in "
                f"`{step.argval}[:] = ...`."
            )


def _is_never_read(name: str, steps: list[dis.Instruction]) -> bool:
    """Newer Pythons load two variables in one instruction."""
    loaded = (step.argval for step in steps if "LOAD_FAST" in step.opname)
    return not any(name == each or (type(each) is tuple and name in each) for each in loaded)
