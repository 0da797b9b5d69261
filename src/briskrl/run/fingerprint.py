"""A checksum of the user's code that a run depends on, so that an edit to it is noticed.

It follows what that code names, and leaves out comments, line numbers and the rest of its file. So
editing a script's plots, or its budget, changes nothing.
"""

import dis
import functools
import inspect
import itertools
import sys
import zlib
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import gymnasium
import numpy as np
from gymnasium.envs.registration import EnvSpec

from briskrl.algorithms.definition import Algorithm
from briskrl.core.user_code import is_users
from briskrl.envs import sources
from briskrl.envs.doom.scenarios import Scenario
from briskrl.envs.families import layers
from briskrl.envs.probe import EnvProbe
from briskrl.run.recipe import Recipe

_PLAIN = (bool, int, float, complex, str, bytes, type(None), np.generic, Path, range)
_DEEPEST, _MOST_ITEMS = 24, 10_000
_NOT_CODE = ("__module__", "__doc__", "__firstlineno__", "__slotnames__", "__abstractmethods__")


def fingerprints(recipe: Recipe, probe: EnvProbe) -> dict[str, str]:
    """Each starts with the version of Python, whose bytecode differs from another's."""
    source: Any = recipe.task.source
    if isinstance(source, Scenario):
        source = (
            Path(source.path).is_absolute()
            and Path(source.path).read_text(errors="replace").split()
        )
    elif isinstance(source, sources.Maker):
        *_, inner = layers(probe.env)
        spec = getattr(inner, "spec", None)  # which has what a function passed to `gymnasium.make`
        kinds = [type(layer) for layer in layers(probe.env)]
        source = [
            source.factory,
            getattr(spec, "kwargs", None),
            [k for k in kinds if _is_users(k)],
            source.wrappers,
        ]
    parts = {
        "environment": source,
        "algorithm": recipe.settings.definition,
        "encoder": recipe.encoder,
    }
    version = f"{sys.version_info.major}.{sys.version_info.minor}"
    return {name: f"{version} {_Walk().checksum(value):08x}" for name, value in parts.items()}


def changed(old: dict[str, str], new: dict[str, str]) -> list[str]:
    comparable = (
        name for name in old.keys() & new if old[name].split()[:1] == new[name].split()[:1]
    )
    return sorted(name for name in comparable if old[name] != new[name])


def _is_users(value: Any) -> bool:
    return is_users(sys.modules.get(getattr(value, "__module__", None) or ""))


def _code_objects(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _code_objects(constant)


def _instruction(step: dis.Instruction) -> tuple[str, object]:
    """With a name or a constant in place of its index, which an edit elsewhere could move."""
    if isinstance(step.argval, CodeType):
        return step.opname, False
    is_named = step.opcode in dis.hasconst or isinstance(step.argval, str)
    return step.opname, step.argval if is_named else step.arg


def _assigned(code: CodeType) -> Iterator[str]:
    """The state that outlives a call, as `_Walk` names it. An instance's own is never walked."""
    for before, step in itertools.pairwise(dis.get_instructions(code)):
        if step.opname == "STORE_GLOBAL":
            yield from (f"global {step.argval}", step.argval)
        elif step.opname == "STORE_DEREF" and step.argval in code.co_freevars:
            yield f"nonlocal {step.argval}"
        elif step.opname == "STORE_ATTR" and before.argval != "self":
            yield step.argval


class _Walk:
    def __init__(self) -> None:
        self._seen: dict[int, object] = {}
        self._stored: set[str] = set()  # names that the code assigns to, which are state
        self._words: list[tuple[str, str]] = []  # each with the name that it was found under

    def checksum(self, value: object) -> int:
        self._visit(value, "", 0)
        kept = (word for name, word in self._words if name not in self._stored)
        return zlib.crc32("\n".join(kept).encode(errors="replace"))

    def _visit(self, value: Any, name: str, depth: int) -> None:
        if isinstance(value, _PLAIN):
            self._words.append((name, repr(value)))
        elif isinstance(value, np.ndarray):
            content = b"" if value.dtype.hasobject else value.tobytes()
            self._words.append((name, f"{value.shape} {zlib.crc32(content)}"))
        elif depth < _DEEPEST and id(value) not in self._seen:
            self._seen[id(value)] = value
            for inner_name, inner in self._members(value, name):
                self._visit(inner, inner_name, depth + 1)

    def _members(self, value: Any, name: str) -> Iterator[tuple[str, Any]]:
        if isinstance(value, sources.Named):
            yield name, value.find()
        elif isinstance(value, functools.partial):
            yield name, (value.func, value.args, value.keywords)
        elif isinstance(value, EnvSpec):
            yield name, (value.kwargs, value.max_episode_steps)
        elif isinstance(value, dict):
            yield from ((name, pair) for pair in list(value.items())[:_MOST_ITEMS])
        elif isinstance(value, list | tuple):
            yield from ((name, inner) for inner in value[:_MOST_ITEMS])
        elif isinstance(value, set | frozenset):
            yield name, sorted(repr(inner) for inner in value if isinstance(inner, _PLAIN))
        elif isinstance(value, MethodType | staticmethod | classmethod):
            yield name, value.__func__
        elif isinstance(value, property):
            yield name, (value.fget, value.fset)
        elif isinstance(value, FunctionType):
            yield from self._function(value) if _is_users(value) else [("", value.__name__)]
        elif inspect.isclass(value):
            for kind in filter(_is_users, value.__mro__):
                yield from ((key, v) for key, v in vars(kind).items() if key not in _NOT_CODE)
        elif isinstance(value, Algorithm):
            # Its settings and defaults are compared, one by one, as the run's settings.
            parts = (value.learner, value.objectives, value.design, value.postprocess)
            yield from (
                (name, part)
                for part in parts
                if not isinstance(part, FunctionType) or _is_users(part)
            )
        elif not isinstance(value, ModuleType | gymnasium.Env):
            yield name, getattr(value, "__wrapped__", None)
            if _is_users(type(value)) or type(value).__name__.endswith("Namespace"):
                yield from (
                    (name, part) for part in (type(value), getattr(value, "__dict__", None))
                )

    def _function(self, function: FunctionType) -> Iterator[tuple[str, Any]]:
        names: dict[str, None] = {}
        for code in _code_objects(function.__code__):
            yield from (("", _instruction(step)) for step in dis.get_instructions(code))
            self._stored.update(_assigned(code))
            names |= dict.fromkeys(code.co_names)
        yield "", (function.__defaults__, function.__kwdefaults__)
        for key, cell in zip(
            function.__code__.co_freevars, function.__closure__ or (), strict=True
        ):
            with suppress(ValueError):  # it has no value yet
                yield f"nonlocal {key}", cell.cell_contents
        named = [function.__globals__.get(key, sys.modules.get(key)) for key in names]
        modules = [value for value in named if isinstance(value, ModuleType) and is_users(value)]
        for prefix, scope in (("global ", function.__globals__), *(("", vars(m)) for m in modules)):
            found = (key for key in names if key in scope and key[:2] != "__")
            yield from ((prefix + key, scope[key]) for key in found)
