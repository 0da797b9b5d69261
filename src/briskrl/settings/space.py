"""The settings that a search varies, and their ranges."""

import os
import tomllib
from collections.abc import Mapping
from importlib import resources
from typing import Any

from msgspec import Struct

from briskrl.algorithms.definition import Algorithm
from briskrl.core.errors import InputError, unknown
from briskrl.settings import files
from briskrl.settings.algorithms import annotations
from briskrl.settings.layers import Layer
from briskrl.settings.values import convert

MOST_CHOICES = 100
_NOT_SEARCHED = ("env", "algo", "preset", "seed", "steps", "seconds", "init_from", "demonstrations")
_ALIASES = {"min": "low", "max": "high", "values": "choices"}
_FORMS = "a list of choices, or a range such as { low = 1e-4, high = 1e-2, log = true }"


class Range(Struct, frozen=True):
    """Whole numbers, if both of its ends are."""

    low: float
    high: float
    log: bool = False


Space = dict[str, Range | list[Any]]
SpaceLike = str | os.PathLike[str] | Mapping[str, Any] | None


def read(given: SpaceLike, algorithm: Algorithm) -> Space:
    known = annotations(algorithm.settings)
    if given is None:
        usual = tomllib.loads((resources.files(__package__) / "presets/spaces.toml").read_text())
        table = usual["all"] | usual.get(algorithm.presets or "", {})
        layer = Layer({key: value for key, value in table.items() if key in known})
    else:
        layer = _layer(given)
    try:
        return {key: _dimension(key, value, known) for key, value in layer.values.items()}
    except InputError as error:
        raise InputError(f"{layer.origin}{error}") from None


def keys_of(given: SpaceLike) -> set[str]:
    """The settings in a space of the user's own."""
    return set() if given is None else {*_layer(given).values}


def _layer(given: str | os.PathLike[str] | Mapping[str, Any]) -> Layer:
    return Layer(dict(given)) if isinstance(given, Mapping) else files.read_table(given)


def _dimension(key: str, given: Any, known: dict[str, Any]) -> Range | list[Any]:
    if key in _NOT_SEARCHED:
        raise InputError(f"{key} can't be searched: it is the same for every trial.")
    if key not in known:
        raise unknown("setting", key, known)
    if isinstance(given, Mapping):
        spelt = Layer(dict(given)).values.items()
        given = {_ALIASES.get(name, name): value for name, value in spelt}
        given = given["choices"] if given.keys() == {"choices"} else given
    if isinstance(given, list | tuple) and 0 < len(given) <= MOST_CHOICES:
        return [convert(key, choice, known[key]) for choice in given]
    if not (isinstance(given, dict) and given.keys() - {"log"} == {"low", "high"}):
        raise InputError(f"{key} must be {_FORMS}. There may be 1 to {MOST_CHOICES} choices.")
    low, high = (convert(key, given[end], known[key]) for end in ("low", "high"))
    if not (type(low) in (int, float) and type(high) is type(low) and low < high):
        raise InputError(f"the range of {key} must rise from one number to another.")
    if (log := convert(f"{key}'s log", given.get("log", False), bool)) and low <= 0:
        raise InputError(f"the range of {key} is logarithmic, so it must start above 0.")
    return Range(low, high, log)
