"""A Dict or a Tuple of actions, as all its indices and then all its real numbers."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from briskrl.core.arrays import Array, Floats
from briskrl.core.errors import InputError
from briskrl.core.specs import ActionSpec
from briskrl.envs.spaces.actions import ActionLeaf, ActionSpace, Bounded, Choices


def spans(space: ActionSpace) -> list[slice]:
    """Where each leaf's numbers are in an action."""
    found, ends = [], {True: 0, False: len(space.counts)}
    for leaf in space.leaves:
        start = ends[leaf.is_discrete]
        ends[leaf.is_discrete] += math.prod(leaf.shape)
        found.append(slice(start, ends[leaf.is_discrete]))
    if (ends[True], ends[False]) != (len(space.counts), len(space.counts) + len(space.low)):
        raise ValueError("the parts of its actions don't add up")
    return found


def _layout(leaves: Sequence[tuple[int, ActionLeaf]], depth: int = 0) -> Any:
    """The dicts and tuples of an action, with each leaf's number in its place."""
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


class Nested:
    def __init__(self, space: ActionSpace) -> None:
        self.spec = ActionSpec(choices=space.counts, continuous=len(space.low))
        self.layout = _layout(list(enumerate(space.leaves)))
        self._leaves = space.leaves
        decoders = (Choices(own) if own.counts else Bounded(own) for own in space.of_leaves())
        self._parts = list(zip(decoders, spans(space), strict=True))

    def decode(self, numbers: list[float]) -> Any:
        return _filled(self.layout, [part.decode(numbers[span]) for part, span in self._parts])

    def decode_all(self, numbers: Floats) -> Any:
        """Dicts and tuples of arrays, as a vector environment takes them."""
        arrays = [part.decode_all(numbers[:, span]) for part, span in self._parts]
        return _filled(self.layout, arrays)

    def encode_all(self, actions: Any) -> Array:
        """The inverse of `decode_all`."""
        pieces = []
        for leaf, (part, span) in zip(self._leaves, self._parts, strict=True):
            found = actions
            try:
                for key in leaf.path:
                    is_text = isinstance(found, dict) and key not in found  # as a file's keys are
                    found = {} if isinstance(found, np.ndarray) else found
                    found = found[str(key) if is_text else key]
                pieces.append((span.start, part.encode_all(found)))
            except (LookupError, TypeError, AttributeError):
                raise InputError(f"it has no array for {leaf.name}.") from None
            except InputError as error:
                raise InputError(f"in {leaf.name}, {error}") from None
        return np.hstack([rows for _, rows in sorted(pieces, key=lambda piece: piece[0])])
