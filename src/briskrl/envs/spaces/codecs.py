"""What a policy must know of its environment to act without it. Checkpoints hold one Interface."""

import functools
import zlib
from collections.abc import Mapping
from typing import Annotated, Any

import numpy as np
from msgspec import Meta, Struct
from msgspec.structs import replace

from briskrl.core.arrays import Array, Bools, Bytes
from briskrl.core.errors import InputError
from briskrl.core.specs import Part, PolicySpec, Rows, Sets
from briskrl.core.trees import Path
from briskrl.envs.spaces import frames
from briskrl.envs.spaces.actions import ActionSpace, Bounded, Choices
from briskrl.envs.spaces.critic_inputs import CriticInputs
from briskrl.envs.spaces.masks import Masks
from briskrl.envs.spaces.nested_actions import Nested
from briskrl.envs.spaces.observations import Leaf, conform
from briskrl.envs.spaces.storing import Observations

_Side = Annotated[int, Meta(ge=1, le=4096)]


class Screen(Struct, frozen=True):
    """A game's screen, and the grey frame that it is shrunk to. Both are (height, width)."""

    size: tuple[_Side, _Side]
    frame: tuple[_Side, _Side]


class Interface(Struct, frozen=True):
    actions: ActionSpace
    leaves: tuple[Leaf, ...] = ()
    screen: Screen | None = None
    variables: tuple[str, ...] | None = None  # in Doom, those that are shown beside the screen
    dtypes: tuple[str, ...] = ()  # the space's own, for each leaf; older checkpoints have none
    tuples: tuple[Path, ...] | None = None  # where an observation has Tuples; as for `dtypes`
    order: tuple[int, ...] = ()  # of the leaves, as Gymnasium flattens them; as for `dtypes`
    critic_leaves: tuple[Leaf, ...] = ()  # these are not among `leaves`
    has_state: bool = False  # whether one of those is a game's global state
    sets: tuple[int, ...] = ()  # the numbers of the leaves that are sets of rows
    pointer: int | None = None  # of those, the one whose rows the action picks from

    def equals(self, other: "Interface") -> bool:
        return replace(self, dtypes=other.dtypes, tuples=other.tuples, order=other.order) == other

    @property
    def pointed(self) -> Leaf | None:
        return None if self.pointer is None else self.leaves[self.sets[self.pointer]]

    @property
    def sole_key(self) -> Any:
        """The only key that the critic's inputs leave of a Dict. Its value may come bare."""
        keys = {leaf.path[:1] for leaf in self.leaves}
        is_sole = self.critic_leaves and len(keys) == 1 and all(keys)
        return keys.pop()[0] if is_sole else None

    def _as_played(self) -> "Interface":
        depth = int(self.sole_key is not None)
        leaves = tuple(replace(leaf, path=leaf.path[depth:]) for leaf in self.leaves)
        return replace(self, leaves=leaves, critic_leaves=(), has_state=False)

    def fits(self, other: "Interface") -> bool:
        """Whether a policy for one can play the other. Games may share a policy's outputs."""
        own = replace(self, actions=replace(self.actions, wrap=other.actions.wrap))
        blind = replace(other, critic_leaves=own.critic_leaves, has_state=own.has_state)
        return own.equals(blind) or own._as_played().equals(other._as_played())


def spec_without_network(interface: Interface) -> PolicySpec:
    """Enough to lay out a rollout, as random play needs."""
    codec = Codec(interface)
    columns = (codec.critic.column,) if codec.critic else ()
    return PolicySpec(parts=codec.parts, actions=codec.actions, columns=columns, sets=codec.sets)


class Screens:
    def __init__(self, screen: Screen) -> None:
        self.parts: tuple[Part, ...] = (Part((1, *screen.frame), "uint8"),)
        self.grey: Bytes = np.zeros(screen.size, np.uint8)
        self._down, self._across = map(frames.overlaps, screen.size, screen.frame)
        self._line = np.zeros(screen.size[1], np.uint32)
        self._all_rows = np.ones(screen.size[0], bool)

    def shrink(self, frame: Bytes, changed: Bools | None = None) -> None:
        """Writes `self.grey`, shrunk, to `frame`: all of it, or the rows that have `changed`."""
        rows = self._all_rows if changed is None else changed
        frames.shrink(self.grey, rows, self._down, self._across, self._line, frame)

    def write(self, observation: Any, parts: list[Array], row: int, column: int) -> None:
        screen = np.ascontiguousarray(observation, np.uint8)
        if screen.ndim == 2:
            self.grey[:] = screen
        else:
            frames.rgb_to_grey(screen.ravel(), self.grey.ravel())
        self.shrink(parts[0][row, column])

    def check(self, observation: Any) -> None:
        shape = getattr(observation, "shape", None)
        if shape not in (self.grey.shape, (*self.grey.shape, 3)):
            raise InputError(
                f"this policy takes the game's own frame, of shape {(*self.grey.shape, 3)}, "
                f"but got {shape or type(observation).__name__}."
            )
        conform(Leaf((), "image", shape), observation)


class DoomScreens:
    """Takes what ViZDoom's Gymnasium ids return: a `screen` of any size, and `gamevariables`."""

    GREY = np.array([21, 72, 7])  # the engine's own, in hundredths

    def __init__(self, screen: Screen, variables: int) -> None:
        self._frame, self._variables = screen.frame, variables
        self._screens = Screens(screen)
        self.parts = self._screens.parts + (Part((variables,), "float32"),) * bool(variables)

    def write(self, observation: Any, parts: list[Array], row: int, column: int) -> None:
        screen = np.asarray(observation["screen"])
        if screen.ndim == 3:
            screen = screen if screen.shape[2] in (1, 3) else np.moveaxis(screen, 0, 2)
            screen = screen @ self.GREY // 100 if screen.shape[2] == 3 else screen[:, :, 0]
        if screen.shape != self._screens.grey.shape:
            self._screens = Screens(Screen(screen.shape, self._frame))
        self._screens.write(screen, parts, row, column)
        if self._variables:
            parts[1][row, column] = observation["gamevariables"]

    def check(self, observation: Any) -> None:
        given = observation if isinstance(observation, Mapping) else {}
        shape, count = np.shape(given.get("screen", ())), np.size(given.get("gamevariables", ()))
        is_screen = len(shape) == 2 or (len(shape) == 3 and {1, 3} & {shape[0], shape[2]})
        if not is_screen or count != self._variables:
            raise InputError(
                'this policy takes a dict: the grey or RGB "screen", and the scenario\'s '
                f'{self._variables} "gamevariables". Got {observation!r:.80}.'
            )


class Codec:
    """Translates between an environment's own observations and actions, and a rollout's.

    `check` raises InputError where `write` would misread a game's screen. For any other
    observation, `write` does so itself.
    """

    def __init__(self, interface: Interface) -> None:
        screen, actions = interface.screen, interface.actions
        observations: Observations | Screens | DoomScreens
        if screen is None:
            observations = Observations(interface.leaves)
        elif interface.variables is None:
            observations = Screens(screen)
        else:
            observations = DoomScreens(screen, len(interface.variables))
        self.parts = observations.parts
        self.write = observations.write
        self.check = observations.check
        self.interface, self._observations = interface, observations
        kind = Nested if actions.leaves else Choices if actions.counts else Bounded
        self.decoder: Nested | Choices | Bounded = kind(actions)
        self.masks = Masks(actions)
        self.action, self.actions = self.decoder.decode, self.decoder.spec
        self.wrap, self.sole_key = actions.wrap, interface.sole_key
        self.critic = CriticInputs(interface.critic_leaves) if interface.critic_leaves else None
        self.has_mask = any(leaf.path[:1] == ("action_mask",) for leaf in interface.leaves)

    @functools.cached_property
    def sets(self) -> Sets | None:
        interface, observations = self.interface, self._observations
        if not (interface.sets and isinstance(observations, Observations)):
            return None
        leaves = [interface.leaves[number] for number in interface.sets]
        each = tuple(Rows(observations.place(x).span.start, *x.shape) for x in leaves)
        masks = [observations.place(x).span for x in interface.leaves if x.path == ("action_mask",)]
        unused = (
            (masks[0].start, masks[0].stop) if masks and interface.pointer is not None else (0, 0)
        )
        return Sets(each, interface.pointer, unused)

    def checksum(self, observation: Any) -> int:
        parts = [np.zeros((1, 1, part.size), part.dtype) for part in self.parts]
        self.write(observation, parts, 0, 0)
        return zlib.crc32(b"".join(part.tobytes() for part in parts))

    def write_all(self, observations: Any, parts: list[Array]) -> None:
        """Checks a batch, and writes each of its observations to a row of `parts`."""
        if isinstance(self._observations, Observations):
            self._observations.write_all(observations, parts)
            return
        for index in range(len(observations)):
            self.check(observations[index])
            self.write(observations[index], [part[None] for part in parts], 0, index)
