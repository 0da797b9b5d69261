"""A Dict or a Tuple of actions, as all its indices and then all its real numbers."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from msgspec.structs import replace

from briskrl.core.arrays import Array, Floats
from briskrl.core.errors import InputError
from briskrl.core.specs import ActionSpec
from briskrl.envs.spaces.actions import ActionLeaf, ActionSpace, Bounded, Choices


def leaf_spaces(space: ActionSpace) -> list[tuple[ActionSpace, slice]]:
    """Each leaf's own space, and where its numbers are in an action."""
    found, choices, numbers, offset = [], 0, 0, len(space.counts)
    for leaf in space.leaves:
        own = ActionSpace(leaf.shape, leaf.dtype, is_scaled=space.is_scaled)
        size = math.prod(leaf.shape)
        if leaf.is_discrete:
            span = slice(choices, choices + size)
            own = replace(own, counts=space.counts[span], starts=space.starts[span])
            choices += size
        else:
            bounds = slice(numbers, numbers + size)
            own = replace(own, low=space.low[bounds], high=space.high[bounds])
            span = slice(offset + numbers, offset + numbers + size)
            numbers += size
        found.append((own, span))
    if (choices, numbers) != (len(space.counts), len(space.low)):
        raise ValueError("the parts of its actions don't add up")
    return found


def layout_of(space: ActionSpace) -> Any:
    """The dicts and tuples of an action, with each leaf's number in its place."""
    return _layout(list(enumerate(space.leaves)))


def _layout(leaves: Sequence[tuple[int, ActionLeaf]], depth: int = 0) -> Any:
    number, first = leaves[0]
    if len(first.path) == depth:
        return number
    groups = itertools.groupby(leaves, key=lambda pair: pair[1].path[depth])
    inner = {key: _layout(list(group), depth + 1) for key, group in groups}
    return inner if first.containers[depth] == "dict" else tuple(inner.values())


def _filled(layout: Any, values: list[Any]) -> Any:
    if type(layout) is int:
        return values[layout]
    if type(layout) is dict:
        return {key: _filled(inner, values) for key, inner in layout.items()}
    return tuple([_filled(inner, values) for inner in layout])


def _find(tree: Any, leaf: ActionLeaf) -> Any:
    """A file's keys are text, so a key that is a number is also looked up as text."""
    for key in leaf.path:
        if isinstance(tree, np.ndarray):  # whose rows would pass for the parts of a tuple
            raise KeyError(key)
        tree = tree[str(key) if isinstance(tree, dict) and key not in tree else key]
    return tree


class Nested:
    def __init__(self, space: ActionSpace) -> None:
        self.spec = ActionSpec(choices=space.counts, continuous=len(space.low))
        self._layout = layout_of(space)
        self._leaves = space.leaves
        self._parts = [
            (Choices(own) if own.counts else Bounded(own), span) for own, span in leaf_spaces(space)
        ]

    def decode(self, numbers: list[float]) -> Any:
        return _filled(self._layout, [part.decode(numbers[span]) for part, span in self._parts])

    def decode_all(self, numbers: Floats) -> Any:
        """Dicts and tuples of arrays, as a vector environment takes them."""
        arrays = [part.decode_all(numbers[:, span]) for part, span in self._parts]
        return _filled(self._layout, arrays)

    def encode_all(self, actions: Any) -> Array:
        """The inverse of `decode_all`."""
        pieces = []
        for leaf, (part, span) in zip(self._leaves, self._parts, strict=True):
            try:
                pieces.append((span.start, part.encode_all(_find(actions, leaf))))
            except (LookupError, TypeError, AttributeError):
                raise InputError(f"it has no array for {leaf.name}.") from None
            except InputError as error:
                raise InputError(f"in {leaf.name}, {error}") from None
        return np.hstack([rows for _, rows in sorted(pieces, key=lambda piece: piece[0])])
