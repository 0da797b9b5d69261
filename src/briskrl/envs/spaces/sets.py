"""Observations that are sets of rows, and the same spaces with more rows or fewer."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from msgspec.structs import replace

from briskrl.core.arrays import Bools
from briskrl.core.errors import InputError, unknown
from briskrl.core.specs import MOST_ROWS, MOST_SETS
from briskrl.envs.spaces.codecs import Interface
from briskrl.envs.spaces.observations import Leaf, conform

MOST_EXTRA_CHOICES = 8


def tables(leaves: Sequence[Leaf]) -> list[Leaf]:
    """Those that might be sets."""
    boxes = (x for x in leaves if x.kind == "numbers" and len(x.shape) == 2 and not x.is_sequence)
    return [x for x in boxes if 1 < x.shape[0] <= MOST_ROWS and x.path[:1] != ("action_mask",)]


def marked(
    leaves: tuple[Leaf, ...], keys: Sequence[str]
) -> tuple[tuple[Leaf, ...], tuple[int, ...]]:
    """The leaves, and the numbers of the sets among them: Sequences, and those that are named."""
    by_key = {leaf.key: leaf for leaf in leaves}
    for key in keys:
        if key not in by_key:
            raise unknown("key for entities", key, by_key)
        if len(by_key[key].shape) != 2 or by_key[key].kind not in ("numbers", "image"):
            raise InputError(f"entities names {key}, which is no 2-D Box or Sequence of rows.")
        _require_room(by_key[key], by_key[key].shape[0])
    numbers = tuple(k for k, leaf in enumerate(leaves) if leaf.is_sequence or leaf.key in keys)
    if len(numbers) > MOST_SETS:
        raise InputError(f"the observation has {len(numbers)} sets. The limit is {MOST_SETS}.")
    own = (replace(x, kind="numbers") if k in numbers else x for k, x in enumerate(leaves))
    return tuple(own), numbers


def _require_room(leaf: Leaf, rows: int) -> None:
    if rows > MOST_ROWS:
        raise InputError(f"{leaf.name} has {rows:,} rows. The limit for a set is {MOST_ROWS:,}.")


def rows_of(interface: Interface) -> tuple[int, ...]:
    return tuple(interface.leaves[number].shape[0] for number in interface.sets)


def room_for(rows: int) -> int:
    """For a set that may grow, and has been seen with that many rows."""
    return min(max(4 * rows, 64), MOST_ROWS)


def extra_choices(interface: Interface) -> int:
    if interface.pointer is None:
        return 0
    return interface.actions.counts[0] - rows_of(interface)[interface.pointer]


def settings_of(interface: Interface) -> dict[str, Any]:
    """Those under which another instance of the task is read in the same way."""
    keys = [interface.leaves[number].key for number in interface.sets]
    keys.insert(0, keys.pop(interface.pointer or 0))
    has_pointer = interface.pointer is not None
    return {
        "entities": tuple(keys),
        "pointer": has_pointer,
        "extra_choices": extra_choices(interface),
    }


def resized(interface: Interface, rows: Sequence[int]) -> Interface:
    """With that many rows in each set. A pointer's choices and its mask follow."""
    leaves, actions = list(interface.leaves), interface.actions
    for number, count in zip(interface.sets, rows, strict=True):
        _require_room(leaves[number], count)
        leaves[number] = replace(leaves[number], shape=(count, leaves[number].shape[1]))
    if interface.pointer is not None:
        actions = replace(actions, counts=(rows[interface.pointer] + extra_choices(interface),))
        leaves = [
            replace(x, shape=actions.counts) if x.path == ("action_mask",) else x for x in leaves
        ]
    return replace(interface, leaves=tuple(leaves), actions=actions)


def mask_padding(pointed: Leaf, observation: Any, mask: Bools) -> None:
    """As `Rollout.mask_padding`, for play that has no rollout."""
    legal, rows = mask.copy(), conform(pointed, observation)
    legal[: len(rows)] &= rows.any(1)
    mask[:] = legal if legal.any() else mask


def rows_for(interface: Interface, observation: Any, mask: Any) -> tuple[int, ...]:
    """That each set needs, to hold this observation. What can't be read is left for `conform`."""
    rows = list(rows_of(interface))
    for k, leaf in enumerate(interface.leaves[number] for number in interface.sets):
        try:
            count = len(leaf.find(observation))
        except (LookupError, TypeError):
            continue
        if not leaf.is_sequence:
            rows[k] = max(count, 1)
        elif k == interface.pointer and mask is not None:
            rows[k] = max(int(np.size(mask)) - extra_choices(interface), count, 1)
        else:
            rows[k] = max(rows[k], count)
    return tuple(rows)
