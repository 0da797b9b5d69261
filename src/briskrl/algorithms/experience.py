"""What the algorithms that learn from a replay share: filling it, the heat-up, and the pace."""

from typing import Annotated, Protocol

import numpy as np
from msgspec import Meta

from briskrl.algorithms.normalizer import Normalizer
from briskrl.algorithms.shared import LearnerSettings
from briskrl.core.arrays import Arrays, State
from briskrl.core.learning import Status
from briskrl.core.protocols import Buffer
from briskrl.core.ranges import Count, Natural
from briskrl.core.rollout import Rollout


class ReplaySettings(LearnerSettings, frozen=True, kw_only=True):
    minibatch_size: Annotated[int, Meta(ge=1, le=65536)] = 32
    replay_steps: Count = 1_000_000
    heatup_steps: Natural = 1000


class Pace(Protocol):
    """The settings of an algorithm that explores by epsilon."""

    @property
    def heatup_steps(self) -> int: ...

    @property
    def normalize_observations(self) -> bool: ...

    @property
    def periods(self) -> tuple[float, float]:
        """Steps for each update, and for each move of the target network."""

    def exploration(self, trained: int, horizon: int) -> float: ...

    def epsilon_powers(self, envs: int) -> list[float]: ...


class Experience:
    """Every period counts the steps of all environments together, from the end of the heat-up."""

    def __init__(
        self, pace: Pace, replay: Buffer, normalizer: Normalizer, horizon: int, envs: int
    ) -> None:
        self.replay = replay
        self.normalizer = normalizer
        self.horizon = horizon
        self.steps = 0
        self._pace = pace
        self._powers = pace.epsilon_powers(envs)
        self._unlearned = pace.heatup_steps  # more, if the replay has had to be filled again

    @property
    def trained(self) -> int:
        """The steps that have earned updates. It is negative in the heat-up."""
        return self.steps - self._unlearned

    def epsilon(self, steps: int) -> float:
        """An actor raises this to its own power."""
        trained = steps - self._pace.heatup_steps
        return 1.0 if trained < 0 else self._pace.exploration(trained, self.horizon)

    def add(self, rollout: Rollout) -> None:
        self.replay.add(rollout, rollout.extras.get("errors"))
        cells = rollout.steps()
        self.steps += len(cells)
        if self._pace.normalize_observations and len(cells):
            self.normalizer.add_observations(rollout, cells)

    def status(self, steps: int, episodes: int, env: int) -> Status:
        held = (min(steps, self.replay.steps), min(episodes, self.replay.episodes))
        syncs = int(max(steps - self._unlearned, 0) // self._pace.periods[1])
        epsilon = self.epsilon(steps) ** self._powers[env]
        return Status(steps <= self._pace.heatup_steps, *held, epsilon, syncs)

    def parameters(self) -> Arrays:
        epsilon = np.array([self.epsilon(self.steps)])
        return {"scaling": self.normalizer.scaling.vector, "epsilon": epsilon}

    def refill(self) -> None:
        """Holds updates back for as long as a heat-up, after the replay was lost."""
        heatup = self._pace.heatup_steps
        self._unlearned += min(heatup, self.trained + heatup)

    def state(self) -> State:
        return {"normalizer": self.normalizer.state(), "unlearned": self._unlearned}

    def restore(self, state: State, steps: int) -> None:
        self.normalizer.restore(state["normalizer"])
        self.steps, self._unlearned = steps, int(state.get("unlearned", self._pace.heatup_steps))
