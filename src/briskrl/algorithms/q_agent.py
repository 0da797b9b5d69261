"""A Q learner in a run: when to update, and when to move the target."""

import numpy as np

from briskrl.algorithms.apex import ApeXSettings
from briskrl.algorithms.dqn import DQNSettings
from briskrl.algorithms.experience import Experience
from briskrl.algorithms.q_learner import QLearner
from briskrl.core.arrays import Arrays, Doubles, State
from briskrl.core.rollout import Rollout


class QAgent:
    def __init__(
        self, settings: DQNSettings | ApeXSettings, learner: QLearner, experience: Experience
    ) -> None:
        self._settings = settings
        self._learner = learner
        self.store = experience
        self._update_every, self._target_every = settings.periods
        self._updates = self._syncs = 0
        self.signals = (*learner.signals, *["Policy Lag"] * settings.is_asynchronous)

    def learn(self, rollout: Rollout, steps: int) -> Doubles:
        s, learner, experience, rows = self._settings, self._learner, self.store, []
        if s.normalize_values:
            experience.normalizer.add_rewards(rollout.reward[1:], rollout.steps())
        trained, every, horizon = experience.trained, self._update_every, experience.horizon
        rate, importance = s.rate(steps, horizon), s.importance(steps, horizon)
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
        return {"weights": self._learner.engine.weights()} | self.store.parameters()

    def state(self) -> State:
        counts = [self.store.steps, self._updates, self._syncs]
        return self.store.state() | {"engine": self._learner.engine.state(), "counts": counts}

    def restore(self, state: State) -> None:
        self._learner.engine.restore(state["engine"])
        steps, self._updates, self._syncs = map(int, state["counts"])
        self.store.restore(state, steps)
