"""DFP's settings."""

from dataclasses import replace
from itertools import pairwise
from typing import Annotated, Literal

from msgspec import Meta

from briskrl.algorithms.dfp.measurements import MOST_MEASUREMENTS
from briskrl.algorithms.experience import ReplaySettings
from briskrl.algorithms.settings import Needs, RunShape
from briskrl.core.errors import InputError
from briskrl.core.ranges import Floor, Fraction, Span

_Each = Meta(min_length=1, max_length=MOST_MEASUREMENTS)


class DFPSettings(ReplaySettings):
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

    shaping = (
        "measurements",
        "measurement_scales",
        "goal",
        "random_goals",
        "offsets",
        "time_weights",
    )

    def __post_init__(self) -> None:
        if any(a >= b for a, b in pairwise(self.offsets)):
            raise InputError(f"offsets must rise, but are {list(self.offsets)}.")
        if len(self.time_weights) != len(self.offsets) or not any(self.time_weights):
            raise InputError(
                f"time_weights must have a number for each of the {len(self.offsets)} offsets, and "
                f"not only zeros, but is {list(self.time_weights)}."
            )

    @property
    def steps_per_update(self) -> float:
        return self.update_every_steps

    def epsilon_at(self, steps_since_heatup: int, horizon: int) -> float:
        """The authors' hyperbola."""
        fall = 1 + steps_since_heatup / (self.epsilon_halfway * horizon)
        return self.epsilon_end + (self.epsilon_start - self.epsilon_end) / fall

    def needs(self, run: RunShape) -> Needs:
        if run.has_memory:
            raise InputError("dfp has no memory. To show it the steps before, set stack.")
        needs = self.replay_needs(run, reach=self.offsets[-1])
        return replace(needs, is_asynchronous=True, queue_depth=2) if self.asynchronous else needs
