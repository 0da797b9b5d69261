"""Any supported observation space, as images and one vector."""

import math
import operator
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any, Literal

import numpy as np
from gymnasium import spaces
from msgspec import Struct
from numpy import ndarray  # `np.ndarray` is slow to look up, since NumPy has a `__getattr__`

from briskrl.core.arrays import Array, Ints
from briskrl.core.errors import InputError, short_repr
from briskrl.core.protocols import Place
from briskrl.core.specs import MOST_ROWS, PRESENT, Part
from briskrl.core.trees import Path, path_name
from briskrl.envs.spaces import batches, supported, text

Channels = Literal["first", "last"]

MOST_FEATURES = 2**24
MOST_NESTING = 32
VECTOR_KINDS = ("numbers", "bits", "text", "choices")  # of leaf, in the order that they are stored
_BYTES = {np.dtype("uint8"), np.dtype("bool")}
_NUMBERS = {np.dtype(code) for code in "?bBhHiIlLqQefd"}


class Leaf(Struct, frozen=True):
    """One array or number inside an observation."""

    path: Path
    kind: Literal["numbers", "bits", "choices", "image", "text"]
    shape: tuple[int, ...]
    dtype: str = "uint8"  # as stored
    counts: tuple[int, ...] = ()
    starts: tuple[int, ...] = ()
    channels_last: bool = False
    is_sequence: bool = False  # if so, it is stored with rows of zeros after its own

    @property
    def key(self) -> str:
        """As `entities` names it."""
        return "/".join(map(str, self.path)) or "observation"

    @property
    def name(self) -> str:
        return path_name("observation", self.path)

    @property
    def size(self) -> int:
        return sum(self.counts) if self.kind == "choices" else math.prod(self.shape)

    @property
    def is_picture(self) -> bool:
        """An image too large for an MLP to be the better choice."""
        return self.kind == "image" and self.size > 512 and min(self.image_shape[1:]) > 2

    def is_grid(self, longest: int) -> bool:
        return self.kind == "image" and all(4 <= side <= longest for side in self.image_shape[1:])

    @property
    def image_shape(self) -> tuple[int, ...]:
        if len(self.shape) == 2:
            return (1, *self.shape)
        # Any leading axis, as of stacked frames, is folded into the channels.
        sides = self.shape[-3:-1] if self.channels_last else self.shape[-2:]
        return (self.size // math.prod(sides), *sides)

    def find(self, observation: Any) -> Any:
        for key in self.path:
            observation = observation[key]
        return observation


def _fits(leaf: Leaf, rows: Array) -> Array | None:
    """Which numbers can be stored as they are, or None if any would."""
    fits: Array
    if leaf.kind == "choices":
        indices = rows - leaf.starts
        fits = (indices >= 0) & (indices < leaf.counts)
    elif leaf.kind == "bits":
        fits = (rows == 0) | (rows == 1)
    elif leaf.dtype == "uint8" and rows.dtype not in _BYTES:
        fits = (rows >= 0) & (rows <= 255)
    else:
        return None
    return fits & (rows == np.floor(rows)) if rows.dtype.kind == "f" else fits


def _padded(leaf: Leaf, rows: Array) -> Array:
    most, columns = leaf.shape
    if rows.size != len(rows) * columns:
        raise InputError(f"{leaf.name} has shape {rows.shape}, but a row has {columns} number(s).")
    if len(rows) > most:
        advice = "Raise max_rows or, if the action doesn't pick a row, set pointer=false."
        advice = f"The limit is {MOST_ROWS:,}." if len(rows) > MOST_ROWS else advice
        raise InputError(
            f"{leaf.name} has {len(rows):,} rows, and there is room for {most:,}. {advice}"
        )
    padded = np.zeros(leaf.shape, leaf.dtype)
    padded[: len(rows)] = rows.reshape(-1, columns)
    firsts = padded[: len(rows), 0]
    firsts[firsts == 0] = PRESENT
    return padded


def conform(leaf: Leaf, observation: Any) -> Array:
    """The leaf's value, or an error if storing it would cut, wrap or broadcast anything."""
    if leaf.kind == "text":
        with suppress(LookupError, TypeError):
            if isinstance(found := leaf.find(observation), str):
                return text.bits(found)
        raise InputError(
            f"{leaf.name} should be text, but the observation is {short_repr(observation)}."
        )
    try:
        value = np.asarray(leaf.find(observation))
    except (LookupError, TypeError, ValueError):
        value = np.asarray(None)
    if leaf.is_sequence and value.ndim and value.dtype.kind in "biuf":
        return _padded(leaf, value)
    if value.dtype.kind not in "biuf":
        raise InputError(
            f"{leaf.name} should be numbers of shape {leaf.shape}, but the observation is "
            f"{short_repr(observation)}."
            + " (`reset` returns a pair: observation, info.)"
            * (type(observation) is tuple)
        )
    if value.shape != leaf.shape:
        raise InputError(f"{leaf.name} has shape {value.shape}, but its space has {leaf.shape}.")
    is_free = leaf.dtype != "uint8"  # any number can be stored
    if not is_free and (fits := _fits(leaf, value.reshape(1, -1))) is not None and not fits.all():
        index = int(fits.argmin())
        place = f"element {index} of {leaf.name}" if leaf.shape else leaf.name
        holds = {"choices": "", "bits": " of 0s and 1s"}.get(
            leaf.kind, " of whole numbers, 0 to 255"
        )
        raise InputError(f"{place} is {value.flat[index]!s}, which is outside its space{holds}.")
    return value


def conform_all(leaf: Leaf, observations: Any) -> Array:
    """As `conform`, with a row for each observation of a batch."""
    with suppress(ValueError):  # they are of several shapes
        values = np.asarray(batches.under(observations, *leaf.path))
        if (
            not leaf.is_sequence
            and values.dtype.kind in "biuf"
            and values.shape == (len(observations), *leaf.shape)
        ):
            fits = _fits(leaf, values.reshape(len(values), -1))
            if fits is None or fits.all():
                return values
    each = []
    for index in range(len(observations)):
        try:
            each.append(conform(leaf, observations[index]))
        except InputError as error:
            raise InputError(f"at index {index}, {error}") from None
    return np.stack(each)


def describe(space: spaces.Space[Any], channels: Channels | None = None) -> tuple[Leaf, ...]:
    leaves = tuple(_leaves(space, (), channels))
    size = sum(leaf.size for leaf in leaves)
    if not 0 < size <= MOST_FEATURES:
        raise InputError(
            f"an observation of {supported.named(space)} comes to {size:,} numbers, counting one "
            f"for each value of a Discrete. The range is 1 to {MOST_FEATURES:,}."
        )
    return leaves


def _leaves(space: spaces.Space[Any], path: Path, channels: Channels | None) -> Iterator[Leaf]:
    if len(path) > MOST_NESTING:
        raise InputError(f"the observation space is nested more than {MOST_NESTING} deep.")
    if isinstance(space, spaces.Dict):
        for key in sorted(space.spaces, key=str):
            yield from _leaves(space[key], (*path, key), channels)
    elif isinstance(space, spaces.Tuple):
        for index, inner in enumerate(space.spaces):
            yield from _leaves(inner, (*path, index), channels)
    elif isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        counts = np.ravel(space.n if isinstance(space, spaces.Discrete) else space.nvec).tolist()
        starts = np.ravel(space.start).tolist()
        yield Leaf(path, "choices", space.shape or (), counts=tuple(counts), starts=tuple(starts))
    elif isinstance(space, spaces.MultiBinary):
        yield Leaf(path, "bits", tuple(map(int, space.shape)))
    elif isinstance(space, spaces.Box):
        yield _box(space, path, channels)
    elif isinstance(space, spaces.Sequence) and isinstance(row := space.feature_space, spaces.Box):
        dtype = "float32" if np.can_cast(row.dtype, "float32") else "float64"
        yield Leaf(path, "numbers", (MOST_ROWS, math.prod(row.shape)), dtype, is_sequence=True)
    elif space.dtype is not None and space.dtype.kind == "U":  # Text, or as MiniGrid's missions are
        yield Leaf(path, "text", (text.BITS,))
    else:
        raise InputError(
            f"{path_name('observation', path)} is a {supported.named(space)} space, which "
            f"no network here can read. These work: {supported.OBSERVATIONS}."
        )


def flat_order(space: spaces.Space[Any], leaves: tuple[Leaf, ...]) -> tuple[int, ...]:
    """The leaves' numbers, in the space's own order of keys."""

    def paths(inner: spaces.Space[Any], path: Path) -> Iterator[Path]:
        if not isinstance(inner, spaces.Dict | spaces.Tuple):
            yield path
            return
        for key, part in inner.items() if isinstance(inner, spaces.Dict) else enumerate(inner):
            yield from paths(part, (*path, key))

    numbers = {leaf.path: number for number, leaf in enumerate(leaves)}
    return tuple(numbers[path] for path in paths(space, ()))


def tuples_in(space: spaces.Space[Any], path: Path = ()) -> tuple[Path, ...]:
    """A leaf's path doesn't tell a Tuple from a Dict whose keys are numbers."""
    if not isinstance(space, spaces.Dict | spaces.Tuple):
        return ()
    parts = space.items() if isinstance(space, spaces.Dict) else enumerate(space)
    inner = (found for key, part in parts for found in tuples_in(part, (*path, key)))
    return (path, *inner) if isinstance(space, spaces.Tuple) else tuple(inner)


def _box(space: spaces.Box, path: Path, channels: Channels | None) -> Leaf:
    shape, own = tuple(map(int, space.shape)), np.dtype(space.dtype)
    dtype = next((d for d in ("uint8", "float32") if np.can_cast(own, d)), "float64")
    # A small 2-D array is more likely a table or a board than a picture.
    if len(shape) == 2 and min(shape) >= (8 if dtype == "uint8" else 32):
        return Leaf(path, "image", shape, dtype)
    if len(shape) in (3, 4):
        last = channels == "last" if channels else shape[-1] <= shape[-3]
        return Leaf(path, "image", shape, dtype, channels_last=last)
    return Leaf(path, "numbers", shape, dtype)


class Observations:
    """Writes each image to a part of its own, and all other leaves to one vector after them."""

    def __init__(self, leaves: tuple[Leaf, ...]) -> None:
        self._leaves = leaves
        self._images = [leaf for leaf in leaves if leaf.kind == "image"]
        parts = [Part(leaf.image_shape, leaf.dtype) for leaf in self._images]

        self._flat: list[tuple[Leaf, slice]] = []
        self._one_hot: list[tuple[Leaf, slice, Array]] = []
        size = measured = 0
        for kind in VECTOR_KINDS:
            for leaf in (leaf for leaf in leaves if leaf.kind == kind):
                span = slice(size, size + leaf.size)
                if kind == "choices":
                    counts = np.array(leaf.counts)
                    offsets = size + counts.cumsum() - counts
                    self._one_hot.append((leaf, span, offsets - leaf.starts))
                else:
                    self._flat.append((leaf, span))
                size += leaf.size
                measured = size if kind == "numbers" else measured
        if size:
            dtype = np.result_type(*(leaf.dtype for leaf in leaves if leaf.kind != "image"))
            parts.append(Part((size,), dtype.name, one_hot=size - measured))
        self.parts = tuple(parts)
        only = leaves[0]
        # An array of this shape and of one of these dtypes is stored with no further look.
        is_plain = not only.path and only.kind == "numbers" and len(only.shape) == 1
        self._plain_shape = only.shape if is_plain else None
        self._plain_dtypes = _BYTES if only.dtype == "uint8" else _NUMBERS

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
        for leaf, span in self._flat:
            vector[span] = _numbers(leaf, observation)
        if self._one_hot:
            vector[self._one_hot[0][1].start :] = 0
        for leaf, span, offsets in self._one_hot:
            if (index := _plain_index(leaf, observation)) is not None:
                vector[span.start + index] = 1
            elif (indices := _plain_indices(leaf, observation)) is not None:
                vector[offsets + indices] = 1
            else:
                vector[offsets + conform(leaf, observation).ravel().astype(np.int64)] = 1

    def write_all(self, observations: Any, parts: list[Array]) -> None:
        """Each of `parts` has a row for each observation of the batch."""
        count, vectors = len(observations), parts[-1]
        for leaf, part in zip(self._images, parts, strict=False):
            images = conform_all(leaf, observations)
            images = np.moveaxis(images, -1, -3) if leaf.channels_last else images
            part[:] = images.reshape(count, -1)
        for leaf, span in self._flat:
            vectors[:, span] = conform_all(leaf, observations).reshape(count, -1)
        for leaf, span, offsets in self._one_hot:
            vectors[:, span] = 0
            places = offsets + conform_all(leaf, observations).reshape(count, -1).astype(np.int64)
            np.put_along_axis(vectors, places, 1, axis=1)

    def place(self, leaf: Leaf) -> Place:
        if leaf in self._images:
            return Place(self._images.index(leaf), slice(0, leaf.size))
        spans = dict(self._flat) | {each: span for each, span, _ in self._one_hot}
        return Place(len(self._images), spans[leaf])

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


def _plain_array(leaf: Leaf, observation: Any) -> Array | None:
    """Its value, if that is a vector of the right length."""
    try:
        value = leaf.find(observation)
    except (LookupError, TypeError):
        return None
    return (
        value if type(value) is ndarray and value.ndim == 1 and value.shape == leaf.shape else None
    )


def _numbers(leaf: Leaf, observation: Any) -> Array:
    """For the usual vector, this is several times as quick as `conform`."""
    value = _plain_array(leaf, observation)
    if value is None or value.dtype not in _NUMBERS:
        return conform(leaf, observation).ravel()
    if leaf.dtype != "uint8" or (leaf.kind == "bits" and {*value.tolist()} <= {0, 1}):
        return value
    return conform(leaf, observation).ravel()


def _plain_indices(leaf: Leaf, observation: Any) -> Ints | None:
    if (value := _plain_array(leaf, observation)) is None or value.dtype.kind != "i":
        return None
    own = [*map(operator.sub, value.tolist(), leaf.starts)]
    return value if min(own) >= 0 and all(map(operator.lt, own, leaf.counts)) else None


def _plain_index(leaf: Leaf, observation: Any) -> int | None:
    """For the usual Discrete, this is ten times as quick as `conform`."""
    if leaf.shape:
        return None
    try:
        index: int = operator.index(leaf.find(observation)) - leaf.starts[0]
    except (LookupError, TypeError):
        return None
    return index if 0 <= index < leaf.counts[0] else None
