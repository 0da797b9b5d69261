"""A mask of legal actions, in any of its forms, as one flag for each choice."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from briskrl.core.arrays import Array, Bools
from briskrl.core.errors import InputError
from briskrl.envs.spaces import batches
from briskrl.envs.spaces.actions import ActionSpace
from briskrl.envs.spaces.nested_actions import layout_of, leaf_spaces


class Masks:
    """Takes one array, or the dicts and tuples of arrays that Gymnasium's `sample` takes."""

    def __init__(self, space: ActionSpace) -> None:
        self._wrap = space.wrap
        self._layout, self._sizes = 0, [space.own_count]  # a plain space is its own only leaf
        if space.leaves:
            self._layout = layout_of(space)
            self._sizes = [sum(own.counts) for own, _ in leaf_spaces(space)]
        self._names = [f"the mask of {leaf.name}" for leaf in space.leaves]

    def write(self, mask: Any, row: Bools) -> None:
        flags = self.flat(mask)
        if flags.dtype != bool and not _are_flags(flags):
            index = next(k for k, flag in enumerate(flags.tolist()) if flag not in (0, 1))
            raise InputError(
                f"element {index} of the action mask is {flags[index]!s}, but should be 1 for a "
                "legal action and 0 for any other."
            )
        row[:] = np.resize(flags, row.size) if self._wrap else flags

    def write_all(self, masks: Any, rows: Bools) -> None:
        masks = batches.Tree(masks) if isinstance(masks, Mapping) else masks
        if not hasattr(masks, "__len__") or len(masks) != len(rows):
            raise InputError(f"there must be {len(rows)} action masks: one for each observation.")
        with suppress(ValueError):  # the loop takes the nested forms, and says what is wrong
            flags = np.asarray(masks)
            if flags.shape == rows.shape and not self._wrap and ((flags == 0) | (flags == 1)).all():
                rows[:] = flags
                return
        for index, row in enumerate(rows):
            self.write(masks[index], row)

    def flat(self, mask: Any) -> Array:
        """A part that is left out, or is None, gets 1s."""
        return self._flat(mask, self._layout)

    def _flat(self, mask: Any, layout: Any) -> Array:
        size = self._sizes[layout] if type(layout) is int else self._size(layout)
        if mask is None or not size:
            return np.ones(size, bool)
        if type(layout) is not int and (isinstance(mask, Mapping) or _is_nested(mask)):
            return np.concatenate([self._flat(*pair) for pair in self._paired(mask, layout)])
        if (flags := _flatten(mask)).size != size:
            is_part = self._names and type(layout) is int
            name = self._names[layout] if is_part else "the action mask"
            raise InputError(f"{name} has {flags.size} entries, but should have {size}.")
        return flags

    def _paired(self, mask: Any, layout: Any) -> list[tuple[Any, Any]]:
        """Each part's mask and layout. A sequence may skip all the parts with no choices."""
        parts = _parts(layout)
        if isinstance(mask, Mapping):
            if strays := [key for key in mask if key not in parts]:
                raise InputError(f"the action mask has {strays[0]!r}, and the action has not.")
            return [(mask.get(key), inner) for key, inner in parts.items()]
        meant = [inner for inner in parts.values() if len(mask) == len(parts) or self._size(inner)]
        if len(mask) != len(meant):
            raise InputError(f"the action mask has {len(mask)} parts, and the action {len(parts)}.")
        return list(zip(mask, meant, strict=True))

    def _size(self, layout: Any) -> int:
        if type(layout) is int:
            return self._sizes[layout]
        return sum(map(self._size, _parts(layout).values()))


def _parts(layout: Any) -> dict[Any, Any]:
    return layout if type(layout) is dict else dict(enumerate(layout))


def _are_flags(values: Array) -> bool:
    if values.dtype.itemsize == 1:  # as Gymnasium's masks are; this is ten times as quick
        return not values.tobytes().translate(None, b"\0\1")
    return set(values.tolist()) <= {0, 1}


def _is_nested(mask: Any) -> bool:
    return isinstance(mask, tuple | list) and bool(mask) and not np.isscalar(mask[0])


def _flatten(mask: Any) -> Array:
    if _is_nested(mask):
        return np.concatenate([_flatten(inner) for inner in mask])
    return np.asarray(mask).ravel()
