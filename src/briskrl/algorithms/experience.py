"""What the algorithms that learn from a replay share: filling it, the heat-up, and the pace."""

import math
from typing import Annotated

import numpy as np
from msgspec import Meta

from briskrl.algorithms.settings import LearnerSettings, Needs, ReplayNeeds, RunShape
from briskrl.algorithms.setup import Setup
from briskrl.core.arrays import Arrays, State
from briskrl.core.distribution import Exploration
from briskrl.core.errors import InputError
from briskrl.core.ranges import Count, Natural
from briskrl.core.rollout import Rollout
from briskrl.core.seeds import generator
from briskrl.core.status import Status
from briskrl.replay.buffer import Replay

_SAMPLES_PER_STEP = 4  # that learning gets through in the time of one step


class ReplaySettings(LearnerSettings):
    minibatch_size: Annotated[int, Meta(ge=1, le=65536)] = 32
    replay_steps: Count = 1_000_000
    heatup_steps: Natural = 1000

    @property
    def steps_per_update(self) -> float:
        return 1.0

    @property
    def steps_per_target_update(self) -> float:
        return math.inf

    def epsilon_at(self, steps_since_heatup: int, horizon: int) -> float:
        """The probability of a random action."""
        return 0.0

    def replay_needs(
        self, run: RunShape, reach: int = 0, priority_exponent: float = 0.0, stride: int = 1
    ) -> Needs:
        """`reach` is the rows that the replay must hold beyond a rollout, for any to be drawn."""
        least = run.num_envs * (run.rollout_length + run.stack + 1 + reach)
        if self.replay_steps < least:
            raise InputError(
                f"replay_steps is {self.replay_steps}, too few for a rollout of each environment. "
                f"It must be at least {least}."
            )
        return Needs(
            minibatch_steps=self.minibatch_size,
            updates_per_rollout=run.num_envs * run.rollout_length / self.steps_per_update,
            has_target_network=self.steps_per_target_update < math.inf,
            replay=ReplayNeeds(
                self.replay_steps, least, self.heatup_steps, priority_exponent, stride
            ),
            exploration=Exploration(powers=[1.0] * run.num_envs),
            step_cost=1 + self.minibatch_size / self.steps_per_update / _SAMPLES_PER_STEP,
        )


class Experience:
    """Every period counts the steps of all environments together, from the end of the heat-up."""

    def __init__(self, setup: Setup) -> None:
        needs, exploration = setup.needs.replay, setup.needs.exploration
        assert needs and exploration
        self.replay = Replay(
            setup.spec,
            capacity=needs.capacity,
            width=setup.shape.num_envs,
            exponent=needs.priority_exponent,
            rng=generator(setup.seed, "replay"),
            stride=needs.stride,
        )
        self.steps = self._held = 0
        self._setup = setup
        self._settings: ReplaySettings = setup.settings
        self._powers = exploration.powers
        self._target_period = self._settings.steps_per_target_update
        self._unlearned = needs.heatup_steps  # more, if the replay has had to be filled again

    @property
    def steps_since_heatup(self) -> int:
        """They are what earns updates. The count is negative in the heat-up."""
        return self.steps - self._unlearned

    def epsilon(self, steps: int) -> float:
        """An actor raises this to its own power."""
        steps_since_heatup = steps - self._settings.heatup_steps
        return (
            1.0
            if steps_since_heatup < 0
            else self._settings.epsilon_at(steps_since_heatup, self._setup.horizon)
        )

    def add(self, rollout: Rollout) -> None:
        self.replay.add(rollout, rollout.extras.get("errors"))
        cells = rollout.steps()
        self.steps += len(cells)
        if rollout.episodes:  # `status` needs it for each, and it is slow to count
            self._held = self.replay.steps
        if self._settings.normalize_observations and len(cells):
            self._setup.normalizer.add_observations(rollout, cells)

    def status(self, steps: int, episodes: int, env: int) -> Status:
        return Status(
            in_heatup=steps <= self._settings.heatup_steps,
            replay_steps=min(steps, self._held),
            replay_episodes=min(episodes, self.replay.episodes),
            epsilon=self.epsilon(steps) ** self._powers[env],
            syncs=int(max(steps - self._unlearned, 0) // self._target_period),
        )

    def parameters(self) -> Arrays:
        return {"epsilon": np.array([self.epsilon(self.steps)])}

    def refill(self) -> None:
        """Holds updates back for as long as a heat-up, after the replay was lost."""
        heatup = self._settings.heatup_steps
        self._unlearned += min(heatup, self.steps_since_heatup + heatup)

    def state(self, *counts: int) -> State:
        """With the learner's own `counts`, which `restore` returns."""
        return {"counts": [self.steps, *counts], "unlearned": self._unlearned}

    def restore(self, state: State) -> list[int]:
        self.steps, *counts = map(int, state["counts"])
        self._unlearned = int(state.get("unlearned", self._settings.heatup_steps))
        return counts
