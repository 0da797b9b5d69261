"""A Q learner and its replay in a run: when to explore, to update, and to move the target."""

import math

import numpy as np

from briskrl.algorithms.apex import ApeXSettings
from briskrl.algorithms.dqn import DQNSettings
from briskrl.algorithms.normalizer import Normalizer
from briskrl.algorithms.q_learner import QLearner
from briskrl.core.arrays import Arrays, Doubles, State
from briskrl.core.learning import Status
from briskrl.core.rollout import Rollout


class QAgent:
    """Every period counts the steps of all environments together, from the end of the heat-up."""

    def __init__(
        self,
        settings: DQNSettings | ApeXSettings,
        learner: QLearner,
        normalizer: Normalizer,
        horizon: int,
        envs: int,
    ) -> None:
        self._settings = settings
        self._learner = learner
        self._normalizer = normalizer
        self._horizon = horizon
        self._powers = settings.epsilon_powers(envs)
        self._update_every, self._target_every = settings.periods
        self._steps = self._updates = self._syncs = 0
        self.signals = (*learner.signals, *["Policy Lag"] * settings.is_asynchronous)

    def epsilon(self, steps: int) -> float:
        """An actor raises this to its own power."""
        trained = steps - self._settings.heatup_steps
        return 1.0 if trained < 0 else self._settings.exploration(trained, self._horizon)

    def store(self, rollout: Rollout) -> None:
        s = self._settings
        self._learner.replay.add(rollout, rollout.extras.get("errors"))
        cells = rollout.steps()
        self._steps += len(cells)
        if s.normalize_observations and len(cells):
            self._normalizer.add_observations(rollout, cells)
        if s.normalize_values:
            self._normalizer.add_rewards(rollout.reward[1:], cells)

    def status(self, steps: int, episodes: int, env: int) -> Status:
        s, replay = self._settings, self._learner.replay
        held = (min(steps, replay.steps), min(episodes, replay.episodes))
        syncs = int(max(steps - s.heatup_steps, 0) // self._target_every)
        epsilon = self.epsilon(steps) ** self._powers[env]
        return Status(steps <= s.heatup_steps, *held, epsilon, syncs)

    def learn(self, rollout: Rollout, steps: int) -> Doubles:
        s, learner, rows = self._settings, self._learner, []
        trained, every = self._steps - s.heatup_steps, self._update_every
        rate, importance = s.rate(steps, self._horizon), s.importance(steps, self._horizon)
        lag = [self._updates - rollout.version] * s.is_asynchronous
        while (due := (self._updates + 1) * every) <= trained:
            self._sync(due)
            until = min(trained, (self._syncs + 1) * self._target_every - 1)
            count = min(1 + int(max(until - due, 0) // every), learner.most_at_once)
            self._updates += count
            rows += [(*row, *lag) for row in learner.update(count, rate, importance)]
        self._sync(trained)
        return np.array(rows).reshape(-1, len(self.signals))

    def _sync(self, trained: float) -> None:
        if (count := int(trained // self._target_every) - self._syncs) > 0:
            self._learner.engine.sync(1 - (1 - self._settings.target_tau) ** count)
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
            self._updates = math.floor(self._steps / self._update_every)
