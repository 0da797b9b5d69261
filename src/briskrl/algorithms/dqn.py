"""Deep Q-networks (Mnih et al. 2015): when to explore, to update, and to move the target."""

import math
from typing import Annotated

import numpy as np
from msgspec import Meta

from briskrl.algorithms.normalizer import Normalizer
from briskrl.algorithms.q_learner import QLearner, QSettings
from briskrl.core.arrays import Arrays, Doubles, State
from briskrl.core.learning import Status
from briskrl.core.ranges import Count, Floor, Fraction, Natural
from briskrl.core.rollout import Rollout
from briskrl.core.schedule import decay, ramp


class DQNSettings(QSettings, frozen=True, kw_only=True):
    heatup_steps: Natural = 1000
    update_every_steps: Annotated[float, Meta(ge=0.01)] = 4.0
    target_every_steps: Count = 10_000
    epsilon_start: Fraction = 1.0
    epsilon_end: Fraction = 0.05
    epsilon_fraction: Floor = 0.1
    epsilon_steps: Count | None = None
    epsilon_hold: Count = 1


class DQN:
    """Every period counts the steps of all environments together, from the end of the heat-up."""

    group, depth = 0, 1
    signals = QLearner.signals

    def __init__(
        self, settings: DQNSettings, learner: QLearner, normalizer: Normalizer, horizon: int
    ) -> None:
        self._settings = settings
        self._learner = learner
        self._normalizer = normalizer
        self._horizon = horizon
        self._steps = self._updates = self._syncs = 0

    def epsilon(self, steps: int) -> float:
        s = self._settings
        if steps < s.heatup_steps:
            return 1.0
        span = s.epsilon_steps or s.epsilon_fraction * self._horizon
        return ramp(s.epsilon_start, s.epsilon_end, steps - s.heatup_steps, span)

    def store(self, rollout: Rollout) -> None:
        s = self._settings
        self._learner.replay.add(rollout)
        cells = rollout.steps()
        self._steps += len(cells)
        if s.normalize_observations and len(cells):
            self._normalizer.add_observations(rollout, cells)
        if s.normalize_values:
            self._normalizer.add_rewards(rollout.reward[1:], cells)

    def status(self, steps: int, episodes: int) -> Status:
        s, replay = self._settings, self._learner.replay
        held = (min(steps, replay.steps), min(episodes, replay.episodes))
        syncs = max(steps - s.heatup_steps, 0) // s.target_every_steps
        return Status(steps <= s.heatup_steps, *held, self.epsilon(steps), syncs)

    def learn(self, rollout: Rollout, steps: int) -> Doubles:
        s, learner, rows = self._settings, self._learner, []
        trained = self._steps - s.heatup_steps
        rate = decay(s.learning_rate, s.learning_rate_floor, steps, self._horizon)
        importance = ramp(s.importance_exponent, 1.0, steps, self._horizon)
        every = s.update_every_steps
        while (due := (self._updates + 1) * every) <= trained:
            self._sync(due)
            until = min(trained, (self._syncs + 1) * s.target_every_steps - 1)
            count = min(1 + int(max(until - due, 0) // every), learner.most_at_once)
            self._updates += count
            rows += learner.update(count, rate, importance)
        self._sync(trained)
        return np.array(rows).reshape(-1, len(self.signals))

    def _sync(self, trained: float) -> None:
        s = self._settings
        if (count := int(trained // s.target_every_steps) - self._syncs) > 0:
            self._learner.engine.sync(1 - (1 - s.target_tau) ** count)
            self._syncs += count

    def parameters(self) -> Arrays:
        return {
            "weights": self._learner.engine.weights(),
            "scaling": self._normalizer.scaling.vector,
            "epsilon": np.array([self.epsilon(self._steps)]),
        }

    def state(self) -> State:
        return {
            "engine": self._learner.engine.state(),
            "replay": self._learner.replay.state(),
            "normalizer": self._normalizer.state(),
            "counts": [self._steps, self._updates, self._syncs],
        }

    def restore(self, state: State) -> None:
        self._learner.engine.restore(state["engine"])
        self._normalizer.restore(state["normalizer"])
        self._steps, self._updates, self._syncs = state["counts"]
        if "replay" in state:
            self._learner.replay.restore(state["replay"])
        else:  # it fills again for as long as a heat-up, before any update
            s = self._settings
            self._updates = math.floor(self._steps / s.update_every_steps)
