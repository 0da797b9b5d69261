"""How DFP acts: greedily, by the predicted future that best suits its goal."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from numbers import Real
from typing import TYPE_CHECKING, Annotated, ClassVar, Self

import numpy as np
from msgspec import Meta, Struct
from msgspec.structs import replace

from briskrl.acting.distributions import epsilon_greedy
from briskrl.acting.distributions.categorical import best_legal
from briskrl.algorithms.dfp.measurements import GOAL, Measured, Measures, pick
from briskrl.core.arrays import Floats
from briskrl.core.distribution import Estimates, Heads, Sampler
from briskrl.core.errors import InputError, unknown
from briskrl.core.protocols import EnvWrapper
from briskrl.core.ranges import Count
from briskrl.core.rollout import Rollout
from briskrl.core.specs import ActionSpec

if TYPE_CHECKING:
    from torch import Tensor


def utilities(predicted: Floats, goal: Floats, time_weights: Sequence[float]) -> Floats:
    """Each action's worth. A row of `predicted` is [actions, offsets, measurements]."""
    weights = np.array(time_weights, np.float32)[:, None] * goal[:, None]
    weights = weights.reshape(len(goal), -1, 1)
    worth: Floats = predicted.reshape(len(goal), -1, weights.shape[1]) @ weights
    return worth[:, :, 0]


class GoalGreedy(Struct, frozen=True, kw_only=True, tag="goal_greedy", tag_field="kind"):
    """It takes [actions, offsets, measurements] changes, and stores each action's worth."""

    choices: Count
    names: Annotated[tuple[str, ...], Meta(min_length=1)]  # of the measurements
    goal: tuple[float, ...]
    time_weights: Annotated[tuple[float, ...], Meta(min_length=1)]
    takes_goal: bool = False  # whether the network is shown the goal, after the observation
    draws: ClassVar = "uniform"
    has_epsilon: ClassVar = True

    @property
    def predictions(self) -> int:
        """For each action."""
        return len(self.time_weights) * len(self.names)

    @property
    def actions(self) -> ActionSpec:
        return ActionSpec(choices=(self.choices,))

    @property
    def outputs(self) -> int:
        return self.choices * self.predictions

    @property
    def stored(self) -> int:
        return self.choices

    @property
    def sampler(self) -> Sampler:
        return epsilon_greedy.sample

    def scores(self, outputs: Floats, rollout: Rollout, t: int) -> Floats:
        rollout.head[t] = utilities(outputs, rollout.columns[GOAL][t], self.time_weights)
        return rollout.head[t, :]

    def estimates(self, heads: Heads, now: Rollout) -> Estimates:
        """It predicts measurements, and not rewards."""
        return Estimates()

    def mode(self, outputs: Tensor, legal: Tensor | None) -> Tensor:
        weights = outputs.new_tensor(self.time_weights)[:, None] * outputs.new_tensor(self.goal)
        worth = outputs.reshape(-1, self.choices, self.predictions) @ weights.flatten()
        return best_legal(worth, legal, (self.choices,))

    def goal_weights(self) -> dict[str, float]:
        return dict(zip(self.names, self.goal, strict=True))

    def toward(self, goal: Mapping[str, float]) -> Self:
        """What the goal doesn't name counts for nothing."""
        weights = dict.fromkeys((name.lower() for name in self.names), 0.0)
        for name, weight in goal.items():
            if (key := str(name).strip().lower()) not in weights:
                raise unknown("measurement", str(name), self.names)
            if not (isinstance(weight, Real) and abs(float(weight)) < 1e30):
                raise InputError(f"the goal's weight for {name} must be a number: got {weight!r}.")
            weights[key] = float(weight)
        if not any(weights.values()):
            raise InputError(f"the goal needs a weight for one of: {', '.join(self.names)}.")
        # Only the proportions matter, and a network has seen no weight beyond 1.
        unit = max(1, *map(abs, weights.values())) if self.takes_goal else 1
        return replace(self, goal=tuple(weight / unit for weight in weights.values()))

    def columns(self) -> dict[str, Sequence[float]]:
        return {GOAL: self.goal}

    def wrapper(
        self, numbers: Callable[[], list[str]], shape_reward: Callable[[float], float]
    ) -> EnvWrapper:
        measures = Measures(keys=pick(self.names, numbers()), goal=self.goal)
        return functools.partial(Measured, measures=measures, shape=shape_reward)
