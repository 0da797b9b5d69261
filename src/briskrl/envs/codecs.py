"""What a policy must know of its environment to act without it. Checkpoints hold one Interface."""

from typing import Any

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from briskrl.core.arrays import Array, Bytes
from briskrl.core.errors import InputError
from briskrl.core.specs import Part
from briskrl.envs.actions import ActionSpace, Bounded, Choices
from briskrl.envs.observations import Leaf, Observations
from briskrl.kernels import frames


class Screen(Struct, frozen=True):
    """An Atari screen, and the grey frame that it is shrunk to. Both are (height, width)."""

    size: tuple[int, int]
    frame: tuple[int, int]


class Interface(Struct, frozen=True):
    actions: ActionSpace
    leaves: tuple[Leaf, ...] = ()
    screen: Screen | None = None

    def fits(self, other: "Interface") -> bool:
        """Whether a policy for one can play the other. Games may share a policy's outputs."""
        return replace(self, actions=replace(self.actions, wrap=other.actions.wrap)) == other


class Screens:
    def __init__(self, screen: Screen) -> None:
        self.parts: tuple[Part, ...] = (Part((1, *screen.frame), "uint8"),)
        self.grey: Bytes = np.zeros(screen.size, np.uint8)
        self._down, self._across = map(frames.overlaps, screen.size, screen.frame)
        self._line = np.zeros(screen.size[1], np.uint32)

    def shrink(self, frame: Bytes) -> None:
        """Writes `self.grey`, shrunk, to `frame`."""
        frames.shrink(self.grey, self._down, self._across, self._line, frame)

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


class Codec:
    """Translates between an environment's own observations and actions, and a rollout's.

    `check` raises InputError where `write` would misread; it is too slow for every training step.
    """

    def __init__(self, interface: Interface) -> None:
        screen, actions = interface.screen, interface.actions
        observations = Screens(screen) if screen else Observations(interface.leaves)
        self.parts, self.write, self.check = (
            observations.parts,
            observations.write,
            observations.check,
        )
        decoder = Choices(actions) if actions.counts else Bounded(actions)
        self.action, self.actions = decoder.decode, decoder.spec
        self.wrap = actions.wrap
        self.has_mask = any(leaf.path[:1] == ("action_mask",) for leaf in interface.leaves)
