"""The parts of an observation that only a critic is shown."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium import spaces
from msgspec.structs import replace

from briskrl.core.arrays import Array
from briskrl.core.errors import InputError, unknown
from briskrl.core.specs import CRITIC_INPUTS, Column
from briskrl.envs.spaces.observations import Leaf, describe
from briskrl.envs.spaces.storing import Observations

STATE = "state"
"""Stands for what a PettingZoo game's `state()` returns, unless observations have such a key."""


def is_asymmetric(space: spaces.Space[Any]) -> bool:
    """As Isaac Lab's observations are."""
    return isinstance(space, spaces.Dict) and set(space.spaces) == {"policy", "critic"}


def split(
    space: spaces.Space[Any], keys: Sequence[str], state: spaces.Space[Any] | None
) -> tuple[spaces.Space[Any], tuple[Leaf, ...]]:
    """The policy's space, and the critic's own leaves. `state` is the space of any global state."""
    if not keys:
        return space, ()
    shown = dict(space.spaces) if isinstance(space, spaces.Dict) else {}
    known = shown if state is None else {STATE: state} | shown
    if not known:
        raise InputError("critic_inputs names keys of a Dict observation, and this is not one.")
    for key in set(keys) - known.keys():
        raise unknown("key for critic_inputs", key, map(str, known))
    if "action_mask" in keys or (shown and shown.keys() <= {*keys, "action_mask"}):
        raise InputError("critic_inputs must leave the policy an input, and any action_mask.")
    leaves = describe(spaces.Dict({key: known[key] for key in keys}))
    # A critic takes them all as one vector.
    flat = tuple(
        replace(x, kind="numbers", channels_last=False) if x.kind == "image" else x for x in leaves
    )
    kept = [(key, inner) for key, inner in shown.items() if key not in keys]
    return (spaces.Dict(kept) if shown else space), flat


class CriticInputs:
    def __init__(self, leaves: tuple[Leaf, ...]) -> None:
        self._observations = Observations(leaves)
        self.keys = list(dict.fromkeys(leaf.path[0] for leaf in leaves))
        ((size,), dtype) = self._observations.parts[0].shape, self._observations.parts[0].dtype
        precision: Any = "float64" if dtype == "float64" else "float32"
        self.column = Column(name=CRITIC_INPUTS, size=size, dtype=precision)

    def write(self, observation: Any, stored: Array, row: int, column: int) -> None:
        self._observations.write(observation, [stored], row, column)

    def write_all(self, observations: Any, stored: Array) -> None:
        self._observations.write_all(observations, [stored])

    def read(self, observation: Any) -> Array:
        stored = np.zeros((1, 1, self.column.size), self.column.dtype)
        self.write(observation, stored, 0, 0)
        return stored.ravel()
