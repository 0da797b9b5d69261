"""Finds the algorithm that the user named, and the settings that go with it."""

import dataclasses
import typing
from typing import Any

import msgspec

from briskrl.algorithms import BUILT_IN
from briskrl.algorithms.definition import Algorithm, built_in
from briskrl.algorithms.settings import LearnerSettings
from briskrl.core.errors import InputError, unknown
from briskrl.settings.schema import GROUPS
from briskrl.system.user_code import FROM_PYTHON, blaming, import_module, is_from_python

SHARED = {f.name: f.type for group in GROUPS.values() for f in msgspec.structs.fields(group)}


def name_of(algo: object) -> str:
    """What a run's files call it. This imports none of the user's code."""
    if not isinstance(algo, Algorithm):
        name = str(algo).strip()
        return name if ":" in name or not isinstance(algo, str) else name.lower()
    is_ours = algo.name in BUILT_IN and algo is built_in(algo.name)
    return algo.name if is_ours else f"<{FROM_PYTHON}{algo.name}>"


def find(algo: object) -> Algorithm:
    """Takes a built-in name, `file.py:Name`, `module:name`, or the definition itself."""
    name, found = name_of(algo), algo
    if isinstance(algo, str):
        if is_from_python(name):
            raise InputError(f"the algorithm {name} came from Python: name it, as file.py:Name.")
        if name.endswith(".py"):
            raise InputError(f"name the algorithm in the file too, as in {algo}:MyAlgorithm.")
        location, _, attribute = name.rpartition(":")
        if not location:
            if name not in BUILT_IN:
                raise unknown("algorithm", name[:80], ("auto", *BUILT_IN))
            return built_in(name)
        members = vars(import_module(location))
        if attribute not in members:
            defined = [key for key, value in members.items() if isinstance(value, Algorithm)]
            raise unknown(f"algorithm in {location}:", attribute, defined)
        found = members[attribute]
    if not isinstance(found, Algorithm):
        raise InputError(
            f"{name:.80} is a {type(found).__name__}, and not an algorithm's definition. Make one "
            "with briskrl.extend.Algorithm(name=..., settings=..., learner=...)."
        )
    return found


def annotations(settings: type[LearnerSettings]) -> dict[str, Any]:
    """The type of every setting of a run with these as its algorithm's."""
    with blaming(f"reading the settings of {settings.__name__}"):
        hints = typing.get_type_hints(settings, include_extras=True)
    own = {field.name: hints[field.name] for field in dataclasses.fields(settings)}
    for key in own.keys() & SHARED.keys():
        raise InputError(
            f"{settings.__name__} defines {key}, which every run has already. To give it another "
            "default, put it in the algorithm's `defaults`."
        )
    return SHARED | own


def built_in_annotations(name: str) -> dict[str, Any]:
    return annotations(built_in(name).settings)
