"""Many observations at once: a sequence, or a tree of arrays as vector environments give."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from briskrl.core.errors import InputError


def _row(tree: Any, index: int) -> Any:
    if isinstance(tree, Mapping):
        return {key: _row(inner, index) for key, inner in tree.items()}
    return tuple(_row(inner, index) for inner in tree) if type(tree) is tuple else tree[index]


def _length(tree: Any) -> int:
    if not (isinstance(tree, Mapping) or type(tree) is tuple):
        if not np.ndim(tree):
            raise InputError("each part of a batch needs a row for each observation.")
        return len(tree)
    lengths = set(map(_length, tree.values() if isinstance(tree, Mapping) else tree))
    if len(lengths) != 1:
        raise InputError(f"the parts of a batch have different lengths: {sorted(lengths)}.")
    return lengths.pop()


class Tree(Sequence[Any]):
    """Dicts and tuples of arrays, each with a row for each observation."""

    def __init__(self, arrays: Any) -> None:
        self.arrays, self._length = arrays, _length(arrays)

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, index: Any) -> Any:
        return _row(self.arrays, index)


def of(observations: Any) -> Any:
    """What a user has passed, as a sequence."""
    if isinstance(observations, Mapping):
        return Tree(observations)
    if not isinstance(observations, Iterable) or getattr(observations, "ndim", 1) == 0:
        raise InputError(f"a batch is a sequence of observations, but got {observations!r:.80}.")
    return observations if hasattr(observations, "__getitem__") else list(observations)


def under(observations: Any, *path: str | int) -> Any:
    """What each observation has at that path, or None if one of them has nothing there."""

    def find(value: Any) -> Any:
        for key in path:
            value = value[key]
        return value

    try:
        if isinstance(observations, Tree):
            found = find(observations.arrays)
            return Tree(found) if type(found) is tuple else found
        return [find(each) for each in observations] if path else observations
    except (LookupError, TypeError):
        return None
