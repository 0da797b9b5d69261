"""Any supported observation space as a list of leaves, and the checks of their values."""

import math
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, Literal

import numpy as np
from gymnasium import spaces
from msgspec import Struct

from briskrl.core.arrays import Array
from briskrl.core.errors import InputError, short_repr
from briskrl.core.specs import MOST_ROWS, PRESENT
from briskrl.core.trees import Path, path_name
from briskrl.envs.spaces import batches, supported, text

Channels = Literal["first", "last"]

MOST_FEATURES = 2**24
MOST_NESTING = 32
VECTOR_KINDS = ("numbers", "bits", "text", "choices")  # of leaf, in the order that they are stored
BYTES = {np.dtype("uint8"), np.dtype("bool")}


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
    elif leaf.dtype == "uint8" and rows.dtype not in BYTES:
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
