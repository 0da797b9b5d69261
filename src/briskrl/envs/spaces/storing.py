"""Stores an observation's leaves as images and one vector."""

import itertools
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy import asarray, ndarray  # `np.` is slow to look up, since NumPy has a `__getattr__`

from briskrl.core.arrays import Array, Ints
from briskrl.core.protocols import Place
from briskrl.core.specs import Part
from briskrl.envs.spaces.observations import BYTES, VECTOR_KINDS, Leaf, conform, conform_all

_NUMBERS = {np.dtype(code) for code in "?bBhHiIlLqQefd"}
_INDICES = {np.dtype(code) for code in "bBhHiIlq"}


class _Group:
    """Leaves of one kind that are stored side by side. A Dict may have dozens, so they are read
    and checked together. Only unusual values are left to `conform`, which takes them one by one.
    """

    def __init__(self, leaves: Sequence[Leaf], start: int) -> None:
        first, self.leaves = leaves[0], leaves
        self.span = slice(start, start + sum(leaf.size for leaf in leaves))
        self._shapes = [leaf.shape for leaf in leaves]
        self._finders = [
            operator.itemgetter(*leaf.path) if len(leaf.path) == 1 else leaf.find for leaf in leaves
        ]
        self._is_plain = first.kind != "text" and not first.is_sequence
        self._is_discrete = len(leaves) == 1 and first.kind == "choices" and not first.shape
        self._are_bits = first.kind == "bits"
        starts = [each for leaf in leaves for each in leaf.starts]
        counts = [each for leaf in leaves for each in leaf.counts]
        self._ranges = [range(a, a + count) for a, count in zip(starts, counts, strict=True)]
        self._offsets = start + np.cumsum(counts, dtype=np.int64) - counts - starts
        is_bytes = first.kind == "numbers" and first.dtype == "uint8"
        self._dtypes = _INDICES if counts else BYTES if is_bytes else _NUMBERS

    def write(self, observation: Any, vector: Array) -> None:
        if self._ranges:
            vector[self.span] = 0
        if self._is_discrete and (index := self._index(observation)) is not None:
            vector[self.span.start + index] = 1
            return
        if (values := self._usual(observation) if self._is_plain else None) is None:
            values = np.concatenate([conform(leaf, observation) for leaf in self.leaves], None)
            values = values.astype(np.int64) if self._ranges else values
        if self._ranges:
            vector[self._offsets + values] = 1
        else:
            vector[self.span] = values

    def write_all(self, observations: Any, vectors: Array) -> None:
        each = [conform_all(leaf, observations).reshape(len(vectors), -1) for leaf in self.leaves]
        values = np.hstack(each) if each[1:] else each[0]
        vectors[:, self.span] = 0 if self._ranges else values
        if self._ranges:
            np.put_along_axis(vectors, self._offsets + values.astype(np.int64), 1, axis=1)

    def _index(self, observation: Any) -> int | None:
        try:
            return self._ranges[0].index(operator.index(self._finders[0](observation)))
        except (LookupError, TypeError, ValueError):
            return None

    def _usual(self, observation: Any) -> Array | None:
        """All their numbers end to end, if those are plainly within their spaces."""
        try:
            each = [asarray(find(observation)) for find in self._finders]
            values = np.concatenate(each, None) if each[1:] else each[0].ravel()
        except (LookupError, TypeError, ValueError):
            return None
        if [value.shape for value in each] != self._shapes or values.dtype not in self._dtypes:
            return None
        if self._ranges:
            return values if all(map(operator.contains, self._ranges, values.tolist())) else None
        return None if self._are_bits and {*values.tolist()} - {0, 1} else values


class Observations:
    """Writes each image to a part of its own, and all other leaves to one vector after them."""

    def __init__(self, leaves: tuple[Leaf, ...]) -> None:
        self._leaves = leaves
        self._images = [leaf for leaf in leaves if leaf.kind == "image"]
        parts = [Part(leaf.image_shape, leaf.dtype) for leaf in self._images]

        self._groups: list[_Group] = []
        self._spans: dict[Leaf, slice] = {}
        size = measured = 0
        for kind in VECTOR_KINDS:
            own = (leaf for leaf in leaves if leaf.kind == kind)
            for _, alike in itertools.groupby(own, lambda x: (x.dtype == "uint8", x.is_sequence)):
                self._groups.append(group := _Group([*alike], size))
                for leaf in group.leaves:
                    self._spans[leaf] = slice(size, size := size + leaf.size)
            measured = size if kind == "numbers" else measured
        if size:
            dtype = np.result_type(*(leaf.dtype for leaf in leaves if leaf.kind != "image"))
            parts.append(Part((size,), dtype.name, one_hot=size - measured))
        self.parts = tuple(parts)
        only = leaves[0]
        # An array of this shape and of one of these dtypes is stored with no further look.
        is_plain = not only.path and only.kind == "numbers" and len(only.shape) == 1
        self._plain_shape = only.shape if is_plain else None
        self._plain_dtypes = BYTES if only.dtype == "uint8" else _NUMBERS

    def write(self, observation: Any, parts: list[Array], row: int, column: int) -> None:
        if (
            type(observation) is ndarray
            and observation.shape == self._plain_shape
            and observation.dtype in self._plain_dtypes
        ):
            parts[0][row, column] = observation
            return
        for leaf, part in zip(self._images, parts, strict=False):
            image = conform(leaf, observation)
            # np.moveaxis takes twenty times as long.
            image = image.swapaxes(-1, -2).swapaxes(-2, -3) if leaf.channels_last else image
            part[row, column].reshape(image.shape)[:] = image
        vector = parts[-1][row, column]
        for group in self._groups:
            group.write(observation, vector)

    def write_all(self, observations: Any, parts: list[Array]) -> None:
        """Each of `parts` has a row for each observation of the batch."""
        for leaf, part in zip(self._images, parts, strict=False):
            images = conform_all(leaf, observations)
            images = np.moveaxis(images, -1, -3) if leaf.channels_last else images
            part[:] = images.reshape(len(part), -1)
        for group in self._groups:
            group.write_all(observations, parts[-1])

    def place(self, leaf: Leaf) -> Place:
        if leaf in self._images:
            return Place(self._images.index(leaf), slice(0, leaf.size))
        return Place(len(self._images), self._spans[leaf])

    def sources(self, order: Sequence[int]) -> list[Ints]:
        """For each part, the place of each of its numbers in a flattened observation.

        That has the leaves end to end in this `order`, with each choice one-hot, as Gymnasium's
        `flatten` gives them. An exported policy needs no more to do what `write` does.
        """
        found, start = [np.zeros(part.size, np.int64) for part in self.parts], 0
        for leaf in (self._leaves[number] for number in order):
            places = np.arange(start, start := start + leaf.size)
            if leaf.channels_last:
                places = np.moveaxis(places.reshape(leaf.shape), -1, -3).ravel()
            part, span = self.place(leaf)
            found[part][span] = places
        return found

    def read(self, leaf: Leaf, rows: Array) -> Array:
        """A batch of a leaf's values, from their stored rows."""
        if leaf.kind == "choices":
            pieces = np.split(rows, np.cumsum(leaf.counts)[:-1], axis=1)
            rows = np.stack([piece.argmax(1) for piece in pieces], axis=1) + leaf.starts
        elif leaf.channels_last:
            stored = (*leaf.shape[:-3], leaf.shape[-1], *leaf.shape[-3:-1])
            rows = np.moveaxis(rows.reshape(-1, *stored), -3, -1)
        return rows.reshape(-1, *leaf.shape)

    def check(self, observation: Any) -> None:
        for leaf in self._leaves:
            conform(leaf, observation)
