"""Any supported observation space, as images and one vector."""

import math
from collections.abc import Iterator
from typing import Any, Literal

import numpy as np
from gymnasium import spaces
from msgspec import Struct

from briskrl.core.arrays import Array
from briskrl.core.errors import InputError
from briskrl.core.specs import Part

Channels = Literal["first", "last"]
Path = tuple[str | int, ...]

MOST_FEATURES = 2**24
MOST_NESTING = 32


class Leaf(Struct, frozen=True):
    """One array or number inside an observation."""

    path: Path
    kind: Literal["numbers", "bits", "choices", "image"]
    shape: tuple[int, ...]
    dtype: str = "uint8"  # as stored
    counts: tuple[int, ...] = ()
    starts: tuple[int, ...] = ()
    channels_last: bool = False

    @property
    def name(self) -> str:
        return "observation" + "".join(f"[{key!r}]" for key in self.path)

    @property
    def size(self) -> int:
        return sum(self.counts) if self.kind == "choices" else math.prod(self.shape)

    @property
    def is_picture(self) -> bool:
        """An image too large for an MLP to be the better choice."""
        return self.kind == "image" and self.size > 512 and min(self.image_shape[1:]) > 2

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


def describe(space: spaces.Space[Any], channels: Channels | None = None) -> tuple[Leaf, ...]:
    leaves = tuple(_leaves(space, (), channels))
    size = sum(leaf.size for leaf in leaves)
    if not 0 < size <= MOST_FEATURES:
        raise InputError(
            f"an observation comes to {size:,} numbers, counting one for each value of a Discrete. "
            f"The range is 1 to {MOST_FEATURES:,}."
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
    else:
        raise InputError(
            f"{Leaf(path, 'bits', ()).name} is a {type(space).__name__} space. Supported: Box, "
            "Discrete, MultiDiscrete, MultiBinary, and Dicts and Tuples of them."
        )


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
        self._one_hot: list[tuple[Leaf, slice, Array, Array, Array]] = []
        size = measured = 0
        for kind in ("numbers", "bits", "choices"):
            for leaf in (leaf for leaf in leaves if leaf.kind == kind):
                span = slice(size, size + leaf.size)
                if kind == "choices":
                    counts = np.array(leaf.counts)
                    offsets = size + counts.cumsum() - counts
                    self._one_hot.append((leaf, span, np.array(leaf.starts), counts, offsets))
                else:
                    self._flat.append((leaf, span))
                size += leaf.size
                measured = size if kind == "numbers" else measured
        if size:
            dtype = np.result_type(*(leaf.dtype for leaf in leaves if leaf.kind != "image"))
            parts.append(Part((size,), dtype.name, one_hot=size - measured))
        self.parts = tuple(parts)
        only = leaves[0]
        self._is_plain = not only.path and only.kind == "numbers" and len(only.shape) == 1

    def write(self, observation: Any, parts: list[Array], row: int, column: int) -> None:
        if self._is_plain:
            parts[0][row, column] = observation
            return
        for leaf, part in zip(self._images, parts, strict=False):
            image = np.asarray(leaf.find(observation))
            image = np.moveaxis(image, -1, -3) if leaf.channels_last else image
            part[row, column].reshape(image.shape)[:] = image
        vector = parts[-1][row, column]
        for leaf, span in self._flat:
            vector[span] = np.ravel(leaf.find(observation))
        for leaf, span, starts, counts, offsets in self._one_hot:
            value = leaf.find(observation)
            vector[span] = 0
            if not leaf.shape:
                index = int(value) - leaf.starts[0]
                if 0 <= index < leaf.counts[0]:
                    vector[span.start + index] = 1
                    continue
            else:
                indices = np.ravel(value).astype(np.int64) - starts
                if indices.min() >= 0 and (indices < counts).all():
                    vector[offsets + indices] = 1
                    continue
            raise InputError(f"{leaf.name} is {value}, which is outside its space.")

    def check(self, observation: Any) -> None:
        for leaf in self._leaves:
            try:
                shape = np.asarray(leaf.find(observation), np.float64).shape
            except (KeyError, IndexError, TypeError, ValueError) as error:
                raise InputError(
                    f"{leaf.name} should be numbers of shape {leaf.shape}, but the observation is "
                    f"{observation!r:.80}. (`reset` returns a pair: observation, info.)"
                ) from error
            if shape != leaf.shape:
                raise InputError(f"{leaf.name} has shape {shape}, but its space has {leaf.shape}.")
