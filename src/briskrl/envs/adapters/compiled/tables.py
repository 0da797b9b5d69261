"""Tells `stepping` how a policy's numbers and a slot's correspond, as a `Codec` would."""

from typing import Any

import numpy as np

from briskrl.core.arrays import Array, Ints
from briskrl.envs.adapters.compiled.environment import MASK, CompiledEnv
from briskrl.envs.adapters.compiled.slots import NUMBERS, field
from briskrl.envs.adapters.compiled.stepping import AS_IT_IS, Tables
from briskrl.envs.results import Summed
from briskrl.envs.spaces.actions import ActionSpace, axes
from briskrl.envs.spaces.codecs import Interface
from briskrl.envs.spaces.observations import Leaf
from briskrl.envs.spaces.storing import Observations


def code_of(array: Array) -> int:
    return NUMBERS.index(array.dtype.name)


def _places(slot: Array, *path: Any) -> Ints:
    """The offset and the code of each number in that field."""
    own = field(slot, *path)
    if own.dtype.names:
        return np.vstack([_places(slot, *path, name) for name in own.dtype.names])
    offsets = own.ctypes.data - slot.ctypes.data + own.itemsize * np.arange(own.size)
    return _beside(offsets, code_of(own))


def _beside(table: Ints, *columns: Any) -> Ints:
    return np.column_stack([table, *(np.broadcast_to(each, len(table)) for each in columns)])


def _joined(tables: list[Ints], columns: int) -> Ints:
    return np.ascontiguousarray(np.vstack([np.zeros((0, columns), np.int64), *tables]), np.int64)


def _flattened(slot: Array, leaf: Leaf) -> Ints:
    places = _places(slot, "observation", *leaf.path)
    if leaf.kind != "choices":
        return _beside(places, AS_IT_IS)
    values = [start + np.arange(n) for start, n in zip(leaf.starts, leaf.counts, strict=True)]
    return _beside(places.repeat(leaf.counts, 0), np.concatenate(values))


def _shown(slot: Array, leaves: tuple[Leaf, ...]) -> list[Ints]:
    """For each of the parts that these leaves are stored in."""
    flat = _joined([_flattened(slot, leaf) for leaf in leaves], 3)
    return [flat[each] for each in Observations(leaves).sources(range(len(leaves)))]


def _range(slot: Array, leaf: Leaf) -> Ints:
    places = _places(slot, "observation", *leaf.path)
    if leaf.kind == "choices":
        return _beside(places, leaf.starts, np.add(leaf.starts, leaf.counts) - 1)
    return _beside(places if leaf.kind == "bits" else places[:0], 0, 1)


def _actions(slot: Array, space: ActionSpace) -> Ints:
    """A policy has all the choices first."""
    leaves = sorted(space.leaves, key=lambda leaf: not leaf.is_discrete)
    places = [_places(slot, "action", *path) for path in [leaf.path for leaf in leaves] or [()]]
    counts, zeros = (space.wrap,) if space.wrap else space.counts, (0,) * len(space.low)
    return _joined([_beside(np.vstack(places), space.starts + zeros, counts + zeros)], 4)


def reported(env: CompiledEnv) -> list[str]:
    return [name for name in env.info if name != MASK]


def tables_for(env: CompiledEnv, interface: Interface, summed: Summed) -> tuple[Tables, list[int]]:
    """And how many rows of `shown` each part has, and then any inputs of the critic's."""
    slot, space = env.slot, interface.actions
    shown = _shown(slot, interface.leaves)
    shown += _shown(slot, interface.critic_leaves) if interface.critic_leaves else []
    mask = _joined([], 2)
    if space.counts and any(leaf.path[:1] == (MASK,) for leaf in interface.leaves):
        mask = _places(slot, "observation", MASK)
    elif space.counts and MASK in env.info:
        mask = _places(slot, "state", MASK)
    ranges = [_range(slot, leaf) for leaf in (*interface.leaves, *interface.critic_leaves)]
    tables = Tables(
        actions=_actions(slot, space),
        axes=np.array([(0.0,) * 4] * len(space.counts) + axes(space)),
        ranges=_joined([*ranges, _beside(mask, 0, 1)], 4),
        shown=_joined(shown, 3),
        mask=_joined([np.resize(mask, (sum(space.counts), 2))] if len(mask) else [], 2),
        summed=_joined([_places(slot, "state", key) for key in summed.keys], 2),
        reported=_joined([_places(slot, "state", key) for key in reported(env)], 2),
    )
    return tables, [len(each) for each in shown]
