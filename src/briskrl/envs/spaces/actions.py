"""Any supported action space, as the indices or real numbers that a policy produces."""

from collections.abc import Iterator
from typing import Annotated, Any, Literal

import numpy as np
from gymnasium import spaces
from msgspec import Meta, Struct
from msgspec.structs import replace

from briskrl.core.arrays import Array, Floats
from briskrl.core.errors import InputError, short_repr, warn
from briskrl.core.specs import ActionSpec
from briskrl.core.trees import Path, path_name
from briskrl.envs.spaces import supported
from briskrl.envs.spaces.observations import MOST_NESTING

MOST_OUTPUTS = 2**20
_FEW_NUMBERS = 20  # of an action, on which plain Python is quicker than NumPy
_FEW_BEYOND = 0.01
_WIDEST_RANGE = 1e9  # wider bounds, such as float32's largest value, stand for "no bound"


class ActionLeaf(Struct, frozen=True):
    """One array or number inside a Dict or a Tuple of actions."""

    path: Path
    containers: tuple[Literal["dict", "tuple"], ...]  # what each key of the path indexes
    shape: tuple[int, ...]
    dtype: str
    is_discrete: bool

    @property
    def name(self) -> str:
        return path_name("action", self.path)


class ActionSpace(Struct, frozen=True):
    """With `leaves`, the counts, starts and bounds are theirs, end to end."""

    shape: tuple[int, ...]
    dtype: str
    # Discrete, MultiDiscrete and MultiBinary
    counts: tuple[Annotated[int, Meta(ge=1, le=MOST_OUTPUTS)], ...] = ()
    starts: tuple[int, ...] = ()
    low: tuple[float, ...] = ()  # Box
    high: tuple[float, ...] = ()
    wrap: int = 0  # where the policy has more outputs than there are actions, how many there are
    buttons: tuple[tuple[float, ...], ...] = ()  # in Doom, what each choice stands for
    is_scaled: bool = True  # whether -1 and 1 stand for a Box's bounds, however wide those are
    leaves: tuple[ActionLeaf, ...] = ()

    @property
    def own_count(self) -> int:
        return self.wrap or sum(self.counts)


def describe(space: spaces.Space[Any]) -> ActionSpace:
    leaves, parts, outputs = [], [], 0
    for leaf, part in _leaves(space, (), ()):
        leaves.append(leaf)
        parts.append(part)
        if (outputs := outputs + sum(part.counts) + len(part.low)) > MOST_OUTPUTS:
            break
    if not 0 < outputs <= MOST_OUTPUTS:
        raise InputError(
            f"the actions of {supported.named(space)} need {outputs:,} outputs. The range is 1 to "
            f"{MOST_OUTPUTS:,}."
        )
    if not leaves[0].path:
        return parts[0]
    joined: dict[str, Any] = {
        field: tuple(value for part in parts for value in getattr(part, field))
        for field in ("counts", "starts", "low", "high")
    }
    return ActionSpace((), "", **joined, leaves=tuple(leaves))


def _leaves(
    space: spaces.Space[Any], path: Path, containers: tuple[Any, ...]
) -> Iterator[tuple[ActionLeaf, ActionSpace]]:
    """In the space's own order, which is the one that a flat mask has."""
    if len(path) > MOST_NESTING:
        raise InputError(f"the action space is nested more than {MOST_NESTING} deep.")
    name = path_name("action", path)
    if not isinstance(space, spaces.Dict | spaces.Tuple):
        part = _describe_leaf(space, name if path else "the action space")
        yield ActionLeaf(path, containers, part.shape, part.dtype, bool(part.counts)), part
        return
    if not space.spaces:
        raise InputError(f"the space of {name} is an empty {type(space).__name__}.")
    container = "dict" if isinstance(space, spaces.Dict) else "tuple"
    for key, inner in space.items() if isinstance(space, spaces.Dict) else enumerate(space):
        if type(key) not in (str, int):
            raise InputError(f"{name} has the key {key!r:.60}. Use text or whole numbers.")
        yield from _leaves(inner, (*path, key), (*containers, container))


def _describe_leaf(space: spaces.Space[Any], name: str) -> ActionSpace:
    def flat(values: Any) -> tuple[Any, ...]:
        return tuple(np.ravel(values).tolist())

    shape, dtype = tuple(map(int, space.shape or ())), str(space.dtype)
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        counts = space.n if isinstance(space, spaces.Discrete) else space.nvec
        return ActionSpace(shape, dtype, flat(counts), flat(space.start))
    if isinstance(space, spaces.MultiBinary):
        return ActionSpace(shape, dtype, flat(np.full(shape, 2)), flat(np.full(shape, 0)))
    if isinstance(space, spaces.Box):
        low, high = (flat(bound.astype(np.float64)) for bound in (space.low, space.high))
        return ActionSpace(shape, dtype, low=low, high=high)
    raise InputError(
        f"{name} is a {supported.named(space)}, which no algorithm here can act in. a3c, impala, "
        f"ppo and a2c take {supported.ACTIONS}."
    )


def name_of(space: ActionSpace) -> str:
    """As Gymnasium would print it, but for a Box's bounds."""
    if space.leaves:
        return f"a {space.leaves[0].containers[0].title()} of {len(space.leaves)} parts"
    if not space.counts:
        return f"Box{space.shape}"
    if not space.shape:
        return f"Discrete({space.own_count})"
    if space.dtype == "int8" and set(space.counts) == {2}:
        return f"MultiBinary({len(space.counts)})"
    return f"MultiDiscrete({short_repr(list(space.counts))})"


def of_buttons(presses: tuple[tuple[float, ...], ...]) -> ActionSpace:
    dtype = "int8" if np.isin(presses, (0, 1)).all() else "float32"
    return ActionSpace((), dtype, (len(presses),), (0,), buttons=presses)


def widen(space: ActionSpace, outputs: int, name: str) -> ActionSpace:
    """The same actions, for a policy whose `outputs` count round and round through them."""
    if space.shape or space.leaves or not space.counts:
        raise InputError(f"action_outputs is for Discrete actions, and those of {name} aren't.")
    if (count := space.counts[0]) > outputs:
        raise InputError(
            f"action_outputs (model_output) is {outputs}, but {name} has {count} actions."
        )
    return space if count == outputs else replace(space, counts=(outputs,), wrap=count)


class Choices:
    def __init__(self, space: ActionSpace) -> None:
        self.spec = ActionSpec(choices=space.counts)
        self._space = space
        self._starts = np.array(space.starts, np.int64)
        self._scalars = []
        if not space.shape:
            indices = np.arange(space.counts[0]) % space.own_count
            self._scalars = list((self._starts + indices).astype(space.dtype))
            if space.buttons:
                self._scalars = list(np.array(space.buttons, space.dtype)[indices])

    def decode(self, numbers: list[float]) -> Any:
        if self._scalars:
            return self._scalars[int(numbers[0])]
        indices = np.array(numbers, np.int64) + self._starts
        return indices.astype(self._space.dtype).reshape(self._space.shape)

    def decode_all(self, numbers: Floats) -> Array:
        space, indices = self._space, numbers.astype(np.int64)
        if space.wrap:
            indices %= space.wrap
        if space.buttons:
            pressed: Array = np.array(space.buttons, space.dtype)[indices[:, 0]]
            return pressed
        return (indices + self._starts).astype(space.dtype).reshape(-1, *space.shape)

    def encode_all(self, actions: Array) -> Array:
        """The inverse of `decode_all`."""
        space = self._space
        if space.buttons:
            matches = (_as_rows(actions, len(space.buttons[0]))[:, None] == space.buttons).all(2)
            indices = np.where(matches.any(1), matches.argmax(1), -1)[:, None]
        else:
            indices = _as_rows(actions, len(space.counts)) - self._starts
        fits = (indices >= 0) & (indices < (space.wrap or space.counts)) & (indices % 1 == 0)
        if not fits.all():
            step = fits.all(1).argmin()
            raise InputError(f"action {step} is {actions[step]}, which is not in the action space.")
        return indices


def _as_rows(actions: Array, size: int) -> Array:
    if actions.size != len(actions) * size:
        raise InputError(
            f"an action has shape {actions.shape[1:]}, but should be {size} number(s)."
        )
    if not np.isfinite(actions).all():
        raise InputError("an action is not finite.")
    return actions.reshape(-1, size)


def is_bounded(space: ActionSpace) -> bool:
    return all(high - low < _WIDEST_RANGE for low, high in zip(space.low, space.high, strict=True))


def axes(space: ActionSpace) -> list[tuple[float, float, float, float]]:
    """For each number of a Box: what 0 maps to, how far 1 is from that, and its bounds."""
    return [
        ((low + high) / 2, (high - low) / 2, low, high)
        if high - low < _WIDEST_RANGE and (space.is_scaled or high - low <= 2)
        # A policy starts out near 0, which must map within the bounds for it to explore.
        else (min(max(0.0, low), high), 1.0, low, high)
        for low, high in zip(space.low, space.high, strict=True)
    ]


class Bounded:
    """Maps -1 and 1 to the bounds where both are finite, and clips to whichever are."""

    def __init__(self, space: ActionSpace) -> None:
        self.spec = ActionSpec(continuous=len(space.low))
        self._space = space
        self._dtype = np.dtype(space.dtype)
        self._is_plain = self._dtype.kind == "f" and len(space.shape) == 1
        self._axes = axes(space)
        self._columns = tuple(np.transpose(self._axes).copy())

    def decode(self, numbers: list[float]) -> Any:
        if len(numbers) > _FEW_NUMBERS:
            return self.decode_all(np.array(numbers))[0]
        action: list[float] = []
        for centre, radius, low, high in self._axes:
            x = centre + radius * numbers[len(action)]
            action.append(low if x < low else high if x > high else x)
        if self._is_plain:
            return np.array(action, self._dtype)
        whole = action if self._dtype.kind == "f" else np.round(action)
        return np.array(whole, self._dtype).reshape(self._space.shape)

    def decode_all(self, numbers: Array) -> Array:
        centre, radius, low, high = self._columns
        actions = np.minimum(np.maximum(centre + radius * numbers, low), high)  # `clip` is slower
        whole: Array = actions if self._dtype.kind == "f" else actions.round()
        return whole.astype(self._dtype).reshape(-1, *self._space.shape)

    def encode_all(self, actions: Array) -> Array:
        """The inverse of `decode_all`. One beyond its bounds is clipped, as the policy's are."""
        centre, radius, low, high = self._columns
        rows = _as_rows(actions, len(centre))
        if (share := ((rows < low - 1e-6) | (rows > high + 1e-6)).mean()) > _FEW_BEYOND:
            warn(f"{share:.0%} of the actions' numbers are beyond their bounds, and are clipped.")
        numbers: Array = (rows.clip(low, high) - centre) / np.where(radius > 0, radius, 1)
        return numbers
