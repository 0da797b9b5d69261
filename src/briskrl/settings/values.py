"""Reading one setting's value, and saying what is allowed when it can't be read."""

import ast
import os
import re
import reprlib
from collections.abc import Iterable
from decimal import Decimal
from typing import Any

import msgspec
import numpy as np
from msgspec import inspect

from briskrl.core.errors import InputError

_WORDS = {"true": True, "false": False, "none": None, "null": None}
_LONGEST = 10_000
_UNITS = {"k": 10**3, "m": 10**6, "b": 10**9}
_LARGEST = 2**63


def literal(text: str) -> Any:
    """What `text` means as a Python literal or as true, false or none. Otherwise it stays text."""
    text = text.strip()
    if text.lower() in _WORDS:
        return _WORDS[text.lower()]
    try:
        return ast.literal_eval(text) if len(text) < _LONGEST else text
    except (ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
        return text


def _count(text: str) -> int | None:
    """1M, 2.5k or 100,000. With a fraction, a comma or an m could mean something else."""
    if re.fullmatch(r"[1-9]\d{0,2}([, ']\d{3}){1,9}", text := text.strip().lower()):
        return int(re.sub(r"\D", "", text))
    if match := re.fullmatch(r"(\d{1,20}(?:\.\d{1,9})?) ?([kmb])", text):
        number = Decimal(match[1]) * _UNITS[match[2]]
        return int(number) if number == int(number) else None
    return None


def _from_text(key: str, text: str, kind: inspect.Type) -> Any:
    """Free text keeps its letter case. Every other value is read in lower case."""
    if text.strip().lower() != "none":
        for option in kind.types if isinstance(kind, inspect.UnionType) else (kind,):
            match option:
                case inspect.StrType():
                    return text.strip().lower() if option.pattern else text
                case inspect.IntType() if (count := _count(text)) is not None:
                    return count
                case inspect.VarTupleType(item_type=inspect.StrType()):
                    return [name.strip() for name in text.split(",")]
                case inspect.DictType():
                    return weights(text.split(","), key)
    return literal(text.lower())


def convert(key: str, value: Any, annotation: Any) -> Any:
    given = value
    if isinstance(value, np.generic | np.ndarray):
        value = value.tolist()
    if isinstance(value, os.PathLike):
        value = os.fspath(value)
    if isinstance(value, str):
        value = _from_text(key, value, inspect.type_info(annotation))
    # The second try lets `hidden=64` stand for one layer.
    for candidate in (value, [value]):
        try:
            result = msgspec.convert(candidate, annotation, strict=False)
        except (msgspec.ValidationError, OverflowError):
            continue
        if not isinstance(result, int | float) or abs(result) < _LARGEST:  # NaN fails this too
            return result
    hint = ""
    if isinstance(value, int | float) and abs(value) >= _LARGEST:
        hint = f" No number may be over {_LARGEST:.1e}."
    elif (
        isinstance(given, str)
        and re.match(r"\s*[-+]?\d+[^\d.e]", given)
        and "list" not in allowed(annotation)
    ):
        hint = " Write numbers as in 0.5, 100000 or 1e6."
    raise InputError(f"{key} must be {allowed(annotation)}, but is {reprlib.repr(given)}.{hint}")


def weights(pairs: Iterable[str], key: str = "goal") -> dict[str, float]:
    """A goal or some limits, from texts such as `frags=1` or `ammo:0.5`."""
    goal, number = {}, "weight" if key == "goal" else "limit"
    for pair in pairs:
        if not (match := re.fullmatch(r"\s*([^=:]*[^=:\s])\s*[=:](.*)", pair[:_LONGEST])):
            raise InputError(
                f"each part of {key} is NAME={number.upper()}, but got {reprlib.repr(pair)}."
            )
        goal[match[1]] = convert(f"the {number} for {match[1]}", match[2], float)
    return goal


def allowed(annotation: Any) -> str:
    return _describe(inspect.type_info(annotation))


def _describe(kind: inspect.Type) -> str:
    match kind:
        case inspect.UnionType(types=types):
            return ", or ".join(map(_describe, types))
        case inspect.LiteralType(values=values):
            return " or ".join(map(str, values))
        case inspect.IntType() | inspect.FloatType():
            noun = "a whole number" if isinstance(kind, inspect.IntType) else "a number"
            if kind.ge is not None and kind.le is not None:
                return f"{noun} from {kind.ge} to {kind.le}"
            bounds = (("above", kind.gt), ("at least", kind.ge), ("at most", kind.le))
            said = " and ".join(f"{word} {bound}" for word, bound in bounds if bound is not None)
            return f"{noun}, {said}" if said else noun
        case inspect.VarTupleType(item_type=item):
            return f"a list of up to {kind.max_length}, each {_describe(item)}"
        case inspect.TupleType(item_types=items):
            return f"a list of {len(items)}, each {_describe(items[0])}"
        case inspect.DictType():
            return "names with numbers, such as frags=1,ammo=0.5"
        case inspect.StrType(pattern=str(choices)):
            return choices.strip("^($)").replace("|", " or ").replace(r"\d+", "N")
        case inspect.StrType():
            return "text"
        case inspect.BoolType():
            return "true or false"
    return "none"
