"""One copy's memory: a record of its state, its observation, its action and the step's result."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from gymnasium import spaces

from briskrl.core.arrays import CACHE_LINE, Array, aligned
from briskrl.core.errors import InputError, short_repr
from briskrl.core.trees import Path, path_name
from briskrl.envs.spaces import supported
from briskrl.envs.spaces.observations import MOST_NESTING

NUMBERS = (
    *("float32", "float64", "int8", "int16", "int32", "int64"),
    *("uint8", "uint16", "uint32", "uint64", "bool"),
)
MOST_BYTES = 2**26
_ARRAYS = spaces.Box | spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary

Space = spaces.Space[Any]


def parts_of(space: Any) -> Iterator[tuple[Any, Space]]:
    return iter(space.items() if isinstance(space, spaces.Dict) else enumerate(space))


def _dtype(space: Space, name: str, path: Path = ()) -> np.dtype[Any]:
    """A Dict or a Tuple is a record."""
    if isinstance(space, spaces.Dict | spaces.Tuple) and len(path) < MOST_NESTING:
        fields = [(str(key), _dtype(inner, name, (*path, key))) for key, inner in parts_of(space)]
        return np.dtype(fields, align=True)
    if not (isinstance(space, _ARRAYS) and str(space.dtype) in NUMBERS):
        what = supported.named(space) if isinstance(space, spaces.Space) else short_repr(space)
        raise InputError(
            f"the space of {path_name(name, path)} is {what}. A compiled environment takes a Box "
            "of any type but float16, Discrete, MultiDiscrete, MultiBinary, and a Dict or a Tuple "
            "of them."
        )
    return np.dtype((space.dtype, space.shape)) if space.shape else np.dtype(space.dtype)


def _aligned(dtype: np.dtype[Any]) -> np.dtype[Any]:
    if dtype.subdtype:
        return np.dtype((_aligned(dtype.base), dtype.shape))
    if dtype.names:
        return np.dtype([(name, _aligned(dtype[name])) for name in dtype.names], align=True)
    if dtype.name not in NUMBERS:
        raise InputError(f"`state` may hold only numbers and flags, and not {dtype.name}.")
    return np.dtype(dtype.name)


def first_slot(state: Any, seen: Space, moves: Space) -> Array:
    """An array of one record, from which each copy starts."""
    initial = np.zeros((), state) if isinstance(state, np.dtype) else state
    if not isinstance(initial, np.ndarray | np.void) or not (initial.ndim or initial.dtype.names):
        raise InputError(
            '`state` must be a structured dtype, such as np.dtype([("x", float), ("v", float)]), '
            f"or a NumPy array, and not {short_repr(state)}."
        )
    observation = _dtype(seen, "observation")
    if not (observation.shape or observation.names):  # a function can't write into a number
        observation = np.dtype((observation, (1,)))
    fields: list[Any] = [("reward", np.float64), ("terminated", np.bool_)]
    fields += [("state", _aligned(initial.dtype), initial.shape), ("observation", observation)]
    packed: Any = np.dtype([*fields, ("action", _dtype(moves, "action"))], align=True)
    if packed.itemsize > MOST_BYTES:
        raise InputError(
            f"a copy's state and observation take {packed.itemsize:,} bytes. The limit is "
            f"{MOST_BYTES:,}. Keep data that never changes in a global array."
        )
    formats, offsets = zip(*packed.fields.values(), strict=True)
    layout = {"names": packed.names, "formats": formats, "offsets": offsets}
    size = -(-packed.itemsize // CACHE_LINE) * CACHE_LINE  # so that no two threads share a line
    slot: Array = np.zeros(1, np.dtype(layout | {"itemsize": size}, align=True))  # type: ignore[call-overload]
    slot["state"][0] = initial
    return slot


def copies_of(slot: Array, count: int) -> Array:
    slots = aligned(count * slot.itemsize, "uint8").view(slot.dtype)
    slots[:] = slot
    return slots


def field(slots: Array, *path: Any) -> Array:
    """A view of it in each slot."""
    for key in path:
        slots = slots[str(key)]
    return slots


def observation_in(slot: Array, space: Space, path: Path = ("observation",)) -> Any:
    """A copy, as Gymnasium has it. `slot` is an array of one."""
    if isinstance(space, spaces.Dict | spaces.Tuple):
        parts = {key: observation_in(slot, inner, (*path, key)) for key, inner in parts_of(space)}
        return parts if isinstance(space, spaces.Dict) else tuple(parts.values())
    value = field(slot, *path).reshape(space.shape or ()).copy()
    return value[()] if isinstance(space, spaces.Discrete) else value
