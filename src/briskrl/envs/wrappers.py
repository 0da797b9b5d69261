"""The user's Gymnasium wrappers: their names in a run's files, and putting them on."""

import sys
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import gymnasium

from briskrl.core.errors import InputError
from briskrl.envs.families import family_of
from briskrl.system.user_code import blaming, is_users, object_name

WrapperLike = str | Callable[..., Any]
MOST = 64


def listed(given: Any) -> tuple[WrapperLike, ...]:
    """From a setting: one wrapper, a list, or names with commas between them."""
    if given is None or (isinstance(given, str) and given.strip().lower() == "none"):
        return ()
    if isinstance(given, str):
        given = given.split(",")
    each = given if isinstance(given, list | tuple) else [given]
    if len(each) > MOST:
        raise InputError(f"there may be up to {MOST} wrappers.")
    for wrapper in each:
        if not (isinstance(wrapper, str) or callable(wrapper)):
            raise InputError(
                "a wrapper is module:name, file.py:Name, or a class or function that takes an "
                f"environment. Got an object of type {type(wrapper).__name__}."
            )
    return tuple(wrapper.strip() if isinstance(wrapper, str) else wrapper for wrapper in each)


def name_of(wrapper: WrapperLike) -> str:
    if isinstance(name := getattr(wrapper, "name", wrapper), str) and not isinstance(wrapper, type):
        return name
    name = getattr(wrapper, "__name__", "")
    module = sys.modules.get(getattr(wrapper, "__module__", ""))
    if module and getattr(module, name, None) is wrapper and not is_users(module):
        return f"{module.__name__}:{name}"
    return object_name(wrapper)


def short_names(wrappers: Sequence[WrapperLike]) -> list[str]:
    """They stay the same if a file has moved, or a class is named from another module."""
    return [name_of(wrapper).rpartition(":")[2].rstrip(">") for wrapper in wrappers]


def is_stock(wrapper: WrapperLike) -> bool:
    """Whether it names one of Gymnasium's own, which a run folder may ask for by itself."""
    module, _, name = name_of(wrapper).rpartition(":")
    found = getattr(gymnasium.wrappers, name, None) if name in gymnasium.wrappers.__all__ else None
    return isinstance(found, type) and module in ("gymnasium.wrappers", found.__module__)


def put_on(env: Any, wrappers: Sequence[Callable[..., Any]]) -> Any:
    """The first is the innermost. If one fails, the environment is closed."""
    with ExitStack() as stack:
        stack.callback(env.close)
        for wrapper in wrappers:
            name = Path(name_of(wrapper)).name
            with blaming(f"applying the wrapper {name}"):
                env = wrapper(env)
            if not family_of(env):
                raise InputError(
                    f"the wrapper {name} returned a {type(env).__name__}, and not an environment."
                )
        stack.pop_all()
    return env
