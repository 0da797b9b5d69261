"""Reads the tables of a preset that apply to one algorithm and one task."""

import dataclasses
import functools
import tomllib
from collections.abc import Iterator, Mapping, Sequence
from importlib import resources
from typing import Any, NamedTuple

from briskrl.algorithms.definition import Algorithm
from briskrl.algorithms.settings import LearnerSettings
from briskrl.core.errors import InputError, unknown
from briskrl.settings.algorithms import SHARED, annotations
from briskrl.settings.traits import TRAITS, between

_ALL, _ENDS = "all", {"short", "long"}
# What `all` may give an algorithm that has no tables. Its own settings may mean something else.
_FOR_ANY = {*SHARED, *(f.name for f in dataclasses.fields(LearnerSettings)), "normalize_values"}


class Default(NamedTuple):
    value: Any
    cause: str | None  # one of `CAUSES`


@functools.cache
def read(name: str) -> dict[str, Any]:
    return tomllib.loads((resources.files(__package__) / "presets" / f"{name}.toml").read_text())


def defaults(
    name: str, algorithm: Algorithm, traits: Sequence[str], length: float = 0.0
) -> dict[str, Default]:
    """For no trait and then each in turn: `all`, the tables that it shares, and then its own.

    `length` is as `length_of` gives it.
    """
    data, known = read(name), annotations(algorithm.settings).keys()
    owners = [key for key in data if algorithm.presets in key.split()]
    if algorithm.presets and not owners:
        raise InputError(
            f"the {name} preset has no settings for {algorithm.presets}. Choose from: fast, paper."
        )
    for key, value in algorithm.defaults.items():
        if isinstance(value, Mapping) and key not in TRAITS:
            raise InputError(f"the defaults of {algorithm.name}: {unknown('trait', key, TRAITS)}")
    usable = {"budget", *(known if algorithm.presets else known & _FOR_ANY)}
    tables = [data[key] for key in (_ALL, *sorted(owners, key=lambda key: -len(key.split())))]
    ours = {key: default for key, default in _laid(tables, traits, length) if key in usable}
    return ours | dict(_laid([algorithm.defaults], traits, length))


def at_length(table: Mapping[str, Any], length: float) -> dict[str, Any]:
    return {key: default.value for key, default in _laid([table], (), length)}


def for_cheap_steps(
    algorithm: Algorithm, usual: Mapping[str, Default], cheapness: float
) -> dict[str, Default]:
    """That share of the way from the `usual` values to those in cheap_steps.toml."""
    tables = (own for key, own in read("cheap_steps").items() if algorithm.presets in key.split())
    return {
        key: Default(between(usual[key].value, value, cheapness), "cheap_steps")
        for table in tables
        for key, value in table.items()
        if cheapness and key in usual
    }


def _laid(
    owners: Sequence[Mapping[str, Any]], traits: Sequence[str], length: float
) -> Iterator[tuple[str, Default]]:
    """A table that names several traits needs them all, and comes after the last one's own."""
    held = [trait for trait in TRAITS if trait in traits]
    tables: list[tuple[str | None, Mapping[str, Any]]] = [(None, owner) for owner in owners]
    for count, trait in enumerate(held, 1):
        tables += [
            (trait, table)
            for owner in owners
            for key, table in owner.items()
            if trait in key.split() and {*key.split()} <= {*held[:count]}
            if isinstance(table, Mapping)
        ]
    for cause, table in tables:
        for key, value in table.items():
            if not isinstance(value, Mapping):
                yield key, Default(value, cause)
            elif value.keys() == _ENDS:
                yield key, Default(between(**value, length=length), cause or "budget")
