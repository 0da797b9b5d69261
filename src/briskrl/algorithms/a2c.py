"""Advantage actor-critic: the synchronous form of Mnih et al. 2016. One update for each rollout."""

import numpy as np

from briskrl.algorithms.minibatches import all_steps
from briskrl.algorithms.on_policy import (
    OnPolicyLearner,
    OnPolicySettings,
    advantages,
    with_value_and_entropy,
)
from briskrl.core.arrays import Arrays, Doubles, State
from briskrl.core.learning import Batch, Losses, Terms
from briskrl.core.rollout import Rollout


class A2CSettings(OnPolicySettings, frozen=True, kw_only=True):
    """A2C has no settings beyond the shared ones."""


def loss(batch: Batch, terms: Terms) -> Losses:
    policy = -(batch.log_prob * advantages(batch, terms)).mean()
    return with_value_and_entropy(policy, batch, terms)


class A2C:
    store = None

    def __init__(self, learner: OnPolicyLearner) -> None:
        self._learner = learner
        self.signals: tuple[str, ...] = learner.signals

    def learn(self, rollout: Rollout, steps: int) -> Doubles:
        learner = self._learner
        if not learner.can_learn(rollout):
            return np.empty((0, len(self.signals)))
        batch = all_steps(rollout, learner.run_length)
        signals = learner.fit(rollout, steps, [batch], loss, learner.terms(steps, ratio=False))
        learner.finish(rollout)
        return signals

    def parameters(self) -> Arrays:
        return self._learner.parameters()

    def state(self) -> State:
        return self._learner.state()

    def restore(self, state: State) -> None:
        self._learner.restore(state)
