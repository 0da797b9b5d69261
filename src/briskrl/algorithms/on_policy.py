"""What the actor-critics share: GAE targets, normalisation, schedules and the terms of the loss."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from briskrl.algorithms.normalizer import Normalizer
from briskrl.algorithms.returns import gae
from briskrl.algorithms.shared import LearnerSettings
from briskrl.core.arrays import Arrays, Doubles, Floats, State
from briskrl.core.learning import ENGINE_SIGNALS, Batch, Loss, Losses, Minibatch, Targets, Terms
from briskrl.core.protocols import Engine
from briskrl.core.ranges import Count, Fraction, Positive, Weight
from briskrl.core.rollout import Rollout
from briskrl.core.schedule import decay

if TYPE_CHECKING:
    from torch import Tensor


class OnPolicySettings(LearnerSettings, frozen=True, kw_only=True):
    gamma: Fraction = 0.99
    normalize_values: bool = False
    gae_lambda: Fraction = 0.95
    value_learning_rate: Positive | None = None
    entropy_weight: Weight = 0.0
    entropy_floor: Fraction = 1.0
    value_weight: Weight = 0.5
    normalize_advantages: bool = True
    sequence_length: Count = 32


class Estimate(NamedTuple):
    """Both are laid out like the rollout, and in units of reward."""

    advantage: Floats
    returns: Floats


def advantages(batch: Batch, terms: Terms) -> Tensor:
    if not terms.normalize_advantages:
        return batch.advantage
    # The population deviation is 0, not NaN, for a minibatch of one.
    deviation = batch.advantage.std(correction=0)
    return (batch.advantage - batch.advantage.mean()) / (deviation + 1e-8)


def with_value_and_entropy(policy: Tensor, batch: Batch, terms: Terms) -> Losses:
    value = (batch.value - batch.value_target).square().mean()
    total = policy + terms.value_weight * value - terms.entropy_weight * batch.entropy.mean()
    return Losses(total, policy, value)


class OnPolicyLearner:
    """Takes an algorithm's loss and minibatches through one rollout."""

    signals = (*ENGINE_SIGNALS, "Learning Rate", "Values", "Advantages")

    def __init__(
        self,
        settings: OnPolicySettings,
        engine: Engine,
        normalizer: Normalizer,
        horizon: int,
        has_memory: bool,
    ) -> None:
        self.engine = engine
        self.horizon = horizon
        self.run_length = settings.sequence_length if has_memory else 0
        self._settings = settings
        self._normalizer = normalizer

    def terms(self, steps: int, *, ratio: bool, clip: float = np.inf, kl: float = 0.0) -> Terms:
        s = self._settings
        entropy = decay(s.entropy_weight, s.entropy_floor, steps, self.horizon)
        return Terms(ratio, clip, kl, entropy, s.value_weight, s.normalize_advantages)

    def can_learn(self, rollout: Rollout) -> bool:
        """The first rollout only sets the observation scaling: it was played without one."""
        if rollout.last[:-1].all():
            return False
        if self._settings.normalize_observations and self._normalizer.needs_observations:
            self.finish(rollout)
            return False
        return True

    def rate(self, steps: int) -> float:
        return self._settings.rate(steps, self.horizon)

    def gae(self, rollout: Rollout) -> Estimate:
        s, advantage = self._settings, np.empty_like(rollout.value)
        flags = (rollout.last, rollout.terminal)
        gae(rollout.reward, rollout.value, *flags, s.gamma, s.gae_lambda, advantage)
        return Estimate(advantage, rollout.value + advantage)

    def revalue(self, rollout: Rollout, rows: Minibatch) -> Floats:
        """Puts the current network's values in the rollout, and returns its log-probabilities."""
        mean, deviation = self._normalizer.scaling.value.tolist()
        log_prob, (now, value) = np.empty_like(rollout.value), self.engine.assess(rollout, rows)
        log_prob.put(rows.cells, now)
        rollout.value.put(rows.cells, value * deviation + mean)
        return log_prob

    def observe(self, rollout: Rollout, estimate: Estimate) -> None:
        if self._settings.normalize_values:
            self._normalizer.add_returns(estimate.returns, rollout.steps())

    def targets(self, estimate: Estimate, weight: int = 1) -> Targets:
        mean, deviation = self._normalizer.scaling.value.tolist()
        advantage, returns = estimate
        return Targets(advantage / (deviation / weight), (returns - mean) / deviation)

    def fit(
        self,
        rollout: Rollout,
        steps: int,
        minibatches: list[Minibatch],
        loss: Loss,
        terms: Terms,
        estimate: Estimate | None = None,
        weight: int = 1,
    ) -> Doubles:
        """The `estimate` is GAE's unless it is given. `weight` multiplies the whole loss."""
        estimate = estimate or self.gae(rollout)
        self.observe(rollout, estimate)
        targets, rate, cells = self.targets(estimate, weight), self.rate(steps), rollout.steps()
        terms = terms._replace(
            entropy_weight=terms.entropy_weight * weight, value_weight=terms.value_weight * weight
        )
        signals = np.empty((len(minibatches), len(self.signals)))
        signals[:, :-3] = self.engine.fit(rollout, targets, minibatches, loss, terms, rate)
        signals[:, -3:] = (
            rate,
            *(a.take(cells).sum() / len(cells) for a in (rollout.value, estimate.advantage)),
        )
        return signals

    def finish(self, rollout: Rollout) -> None:
        """Comes last, so that learning sees each observation just as the actor saw it."""
        if self._settings.normalize_observations:
            self._normalizer.add_observations(rollout, rollout.steps())

    def parameters(self) -> Arrays:
        return {"weights": self.engine.weights(), "scaling": self._normalizer.scaling.vector}

    def state(self) -> State:
        return {"engine": self.engine.state(), "normalizer": self._normalizer.state()}

    def restore(self, state: State) -> None:
        self.engine.restore(state["engine"])
        self._normalizer.restore(state["normalizer"])
