"""The spaces that work, for the messages that refuse the others."""

from typing import Any

import gymnasium

from briskrl.core.errors import InputError

OBSERVATIONS = (
    "Box, Discrete, MultiDiscrete, MultiBinary, Text, a Sequence of Boxes, and Dicts and Tuples "
    "of them"
)
ACTIONS = "Discrete, MultiDiscrete, MultiBinary, Box, and Dicts and Tuples of them"


def named(space: Any) -> str:
    """With its class, which a space of the user's own may leave out of its repr."""
    kind, shown = type(space).__name__, " ".join(repr(space).split())
    if shown.startswith("<"):
        return kind
    shown = shown if len(shown) <= 120 else f"{shown[:120]}..."
    return shown if shown.startswith(kind) else f"{kind}: {shown}"


def require_space(space: Any, name: str) -> None:
    """`name` says whose it is, as in "the `action_space` of Maze"."""
    if isinstance(space, gymnasium.Space):
        return
    kind = type(space)
    found = "missing" if space is None else f"a {kind.__module__}.{kind.__name__}"
    works = OBSERVATIONS if "observation_space" in name else ACTIONS
    raise InputError(
        f"{name} is {found.replace('builtins.', '')}, and must be from gymnasium.spaces: {works}."
    )
