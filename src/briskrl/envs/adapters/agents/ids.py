"""The names of PettingZoo's and MPE2's own environments."""

import functools
import importlib
import importlib.util
import re
from collections.abc import Callable
from typing import Any

_MODULE = re.compile(r"(?:pettingzoo\.[a-z]+|mpe2)\.([a-z_]+_v\d+):(?:env|raw_env|parallel_env)")


def is_stock(name: str) -> bool:
    """As `pettingzoo.classic.connect_four_v3:env` is."""
    return bool(_MODULE.fullmatch(name))


def short_name(name: str) -> str:
    """Their functions are all called `env`, so the module tells them apart."""
    return found[1] if (found := _MODULE.fullmatch(name)) else name


def registered(id: str) -> Callable[..., Any] | None:
    """The factory for an id in PettingZoo's registry, such as `classic/tictactoe-v3`."""
    if "/" not in id or not importlib.util.find_spec("pettingzoo"):
        return None
    library = _library(id)
    for api, registry in (("parallel", library.parallel_registry), ("aec", library.aec_registry)):
        if id in registry:
            return functools.partial(_make, api, id)
    return None


def _library(id: str) -> Any:
    if id.startswith("mpe/") and importlib.util.find_spec("mpe2"):
        importlib.import_module("mpe2")  # which registers its ids
    return importlib.import_module("pettingzoo")


def _make(api: str, id: str, /, **arguments: Any) -> Any:
    return _library(id).make(api, id, **arguments)
