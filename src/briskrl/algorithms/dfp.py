"""Direct Future Prediction (Dosovitskiy and Koltun 2017).

There is no value and no bootstrapping. The network is fitted to how the measurements changed at
several offsets after each action, and the agent picks the action whose future best suits its goal.
"""

from __future__ import annotations

import math
from itertools import pairwise
from typing import TYPE_CHECKING, Annotated, Literal

import numpy as np
from msgspec import Meta

from briskrl.algorithms.experience import Experience, ReplaySettings
from briskrl.core.arrays import Arrays, Bools, Doubles, Ints, State
from briskrl.core.errors import InputError
from briskrl.core.learning import FutureTargets, Window, Windows
from briskrl.core.protocols import Buffer, FutureEngine
from briskrl.core.ranges import Floor, Fraction, Span
from briskrl.core.rollout import Rollout
from briskrl.core.specs import MOST_MEASUREMENTS, REWARD, FutureSpec

if TYPE_CHECKING:
    from torch import Tensor

_Each = Meta(min_length=1, max_length=MOST_MEASUREMENTS)
_SCALE_SAMPLES = 2048


class DFPSettings(ReplaySettings, frozen=True, kw_only=True):
    measurements: Annotated[tuple[str, ...], _Each] | None = None
    measurement_scales: (
        Annotated[tuple[Annotated[float, Meta(gt=0, le=1e30)], ...], _Each] | None
    ) = None
    goal: dict[str, float] | None = None
    random_goals: Literal["positive", "signed"] | None = None
    offsets: Annotated[tuple[Span, ...], _Each] = (1, 2, 4, 8, 16, 32)
    time_weights: Annotated[tuple[Annotated[float, Meta(ge=0, le=1e6)], ...], _Each] = (
        0.0,
        0.0,
        0.0,
        0.5,
        0.5,
        1.0,
    )
    hold_after_ending: bool = False
    update_every_steps: Annotated[float, Meta(ge=0.01)] = 64.0
    epsilon_start: Fraction = 1.0
    epsilon_end: Fraction = 0.02
    epsilon_halfway: Floor = 0.18
    asynchronous: bool = False

    def __post_init__(self) -> None:
        if any(a >= b for a, b in pairwise(self.offsets)):
            raise InputError(f"offsets must rise, but are {list(self.offsets)}.")
        if len(self.time_weights) != len(self.offsets) or not any(self.time_weights):
            raise InputError(
                f"time_weights must have a number for each of the {len(self.offsets)} offsets, and "
                f"not only zeros, but is {list(self.time_weights)}."
            )

    @property
    def is_asynchronous(self) -> bool:
        return self.asynchronous

    @property
    def periods(self) -> tuple[float, float]:
        return self.update_every_steps, math.inf  # there is no target network

    def exploration(self, trained: int, horizon: int) -> float:
        """The authors' hyperbola."""
        fall = 1 + trained / (self.epsilon_halfway * horizon)
        return self.epsilon_end + (self.epsilon_start - self.epsilon_end) / fall

    def epsilon_powers(self, envs: int) -> list[float]:
        return [1.0] * envs


def loss(error: Tensor, weight: Tensor) -> Tensor:
    """The squared error, summed over a step's known targets and averaged over the steps."""
    return (weight * error.square()).sum()


def changes(replay: Buffer, windows: Windows, offsets: Ints, held: Bools) -> tuple[Doubles, Bools]:
    """[windows, offsets, measurements]: the change after each start, and whether it is known.

    It isn't past the episode's end, or the newest step. But after a real ending, a measurement
    that is `held` is known to stay as it is.
    """
    seen = replay.measurement.reshape(replay.episode_step.size, -1)
    cells, final = windows.cells, windows.cells[:, -1]  # a short window repeats its final cell
    is_reached = offsets <= windows.spans[:, 1:]
    has_ended = replay.last.take(final) & replay.terminal.take(final)
    is_known = is_reached[:, :, None] | (has_ended[:, None, None] & held)
    change = seen[cells[:, offsets]] - seen[cells[:, :1]]
    is_shown = ~np.isnan(change)  # as it may not be, at an episode's start
    return np.where(is_shown, change, 0.0), is_known & is_shown


class DFP:
    signals: tuple[str, ...] = ("Loss", "Grads (unclipped)", "Learning Rate")

    def __init__(
        self, settings: DFPSettings, spec: FutureSpec, engine: FutureEngine, experience: Experience
    ) -> None:
        s = self._settings = settings
        self._engine = engine
        self.store = experience
        self._offsets = np.array(s.offsets)
        self._window = Window(0, 1, s.offsets[-1])
        # No reward comes after a real ending, so its sum is no guess.
        self._held = np.array([s.hold_after_ending or name == REWARD for name in spec.names])
        self.scales = np.array(s.measurement_scales or [0.0] * len(spec.names))  # 0: not yet set
        self._updates = 0

    def learn(self, rollout: Rollout, steps: int) -> Doubles:
        s, replay, rows = self._settings, self.store.replay, []
        rate = s.rate(steps, self.store.horizon)
        while (self._updates + 1) * s.update_every_steps <= self.store.trained:
            windows = replay.sample(s.minibatch_size, self._window, 0.0)
            change, is_known = changes(replay, windows, self._offsets, self._held)
            if (unset := (self.scales == 0) & change.any((0, 1))).any():
                self._set_scales(unset, change[:, -1])
            scaled = change / np.where(self.scales > 0, self.scales, 1.0)
            targets = FutureTargets(
                *(a.reshape(len(a), -1).astype("f4") for a in (scaled, is_known / len(scaled)))
            )
            rows.append((*self._engine.fit(replay, windows.starts, targets, loss, rate), rate))
            self._updates += 1
        return np.array(rows).reshape(-1, len(self.signals))

    def _set_scales(self, unset: Bools, seen: Doubles) -> None:
        """A scale is the size of the changes over the longest offset, where there are any.

        It is set once, when the measurement first moves: it is also the unit of the goal's weight.
        """
        replay = self.store.replay
        windows = replay.sample(_SCALE_SAMPLES, self._window, 0.0)
        more = changes(replay, windows, self._offsets, self._held)[0][:, -1]
        longest = np.concatenate([seen, more])
        squares = np.square(longest).sum(0) / np.count_nonzero(longest, axis=0).clip(1)
        self.scales[unset] = np.sqrt(squares)[unset]

    def parameters(self) -> Arrays:
        return {"weights": self._engine.weights()} | self.store.parameters()

    def state(self) -> State:
        own = {"counts": [self.store.steps, self._updates], "scales": self.scales}
        return self.store.state() | own | {"engine": self._engine.state()}

    def restore(self, state: State) -> None:
        self._engine.restore(state["engine"])
        (steps, self._updates), self.scales[:] = map(int, state["counts"]), state["scales"]
        self.store.restore(state, steps)
