"""What the actor-critics' learners share: GAE, the scale of values, and the schedules."""

from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from briskrl.algorithms.policy_gradient.returns import gae
from briskrl.algorithms.settings import LearnerSettings
from briskrl.algorithms.setup import Setup
from briskrl.algorithms.signals import with_columns
from briskrl.core.arrays import Doubles, Floats
from briskrl.core.model import GRAD_NORM, Minibatch, Objective, Readout
from briskrl.core.ranges import Count, Fraction, Positive, Weight
from briskrl.core.rollout import Rollout
from briskrl.core.schedule import decay
from briskrl.core.specs import POLICY, VALUE, OptimizerSpec


class ActorCriticSettings(LearnerSettings):
    gamma: Fraction = 0.99
    normalize_values: bool = False
    gae_lambda: Fraction = 0.95
    value_learning_rate: Positive | None = None
    entropy_weight: Weight = 0.0
    entropy_floor: Fraction = 1.0
    value_weight: Weight = 0.5
    normalize_advantages: bool = True
    sequence_length: Count = 32

    def optimizer_spec(self) -> OptimizerSpec:
        multiple = (self.value_learning_rate or self.learning_rate) / self.learning_rate
        return replace(super().optimizer_spec(), rate_multiples={VALUE: multiple})


class Estimate(NamedTuple):
    """Both are laid out like the rollout, and in units of reward."""

    advantage: Floats
    returns: Floats


def measure_and_value(rollout: Rollout, measure: int) -> Readout:
    """One of the policy's `Measures`, by its row in `stats`, and the network's raw value."""
    distribution = rollout.spec.distribution
    return Readout(
        tensors=lambda batch: (
            distribution.measure(batch, rollout)[measure],
            batch.output(VALUE)[:, 0],
        ),
        arrays=lambda batch: (
            distribution.measure_compiled(batch, batch.forward(POLICY), rollout)[measure],
            batch.forward(VALUE).outputs[: len(batch.cells), 0],
        ),
    )


class ActorCritic:
    """The steps of an update, which each algorithm's learner takes in its own order."""

    def __init__(self, setup: Setup) -> None:
        self._setup = setup
        self._settings: ActorCriticSettings = setup.settings
        self._objective = setup.objectives[0]
        self.signals = (
            *self._objective.signals,
            GRAD_NORM,
            "Learning Rate",
            "Values",
            "Advantages",
        )

    def gae(self, rollout: Rollout) -> Estimate:
        s, r, advantage = self._settings, rollout, np.empty_like(rollout.value)
        gae(r.reward, r.value, r.last, r.terminal, s.gamma, s.gae_lambda, advantage)
        return Estimate(advantage, returns=r.value + advantage)

    def update_value_scale(self, rollout: Rollout, estimate: Estimate) -> None:
        if self._settings.normalize_values:
            self._setup.normalizer.add_returns(estimate.returns, rollout.steps())

    def objective(
        self,
        rollout: Rollout,
        estimate: Estimate,
        steps: int,
        loss_scale: int = 1,
        **coefficients: float,
    ) -> Objective:
        """`loss_scale` turns IMPALA's mean into a sum. `coefficients` are the objective's own."""
        s, setup = self._settings, self._setup
        mean, deviation = setup.normalizer.scaling.value.tolist()
        objective: Objective = self._objective(
            rollout=rollout,
            advantage=estimate.advantage / (deviation / loss_scale),
            value_target=(estimate.returns - mean) / deviation,
            entropy_weight=decay(s.entropy_weight, s.entropy_floor, steps, setup.horizon)
            * loss_scale,
            value_weight=s.value_weight * loss_scale,
            normalize_advantages=s.normalize_advantages,
            **coefficients,
        )
        return objective

    def fit(
        self,
        rollout: Rollout,
        estimate: Estimate,
        minibatches: list[Minibatch],
        steps: int,
        loss_scale: int = 1,
        **coefficients: float,
    ) -> Doubles:
        """Makes an update for each minibatch, and returns a row of `signals` for each."""
        self.update_value_scale(rollout, estimate)
        objective = self.objective(rollout, estimate, steps, loss_scale, **coefficients)
        rate, cells = self._settings.rate(steps, self._setup.horizon), rollout.steps()
        rows = self._setup.model.fit(objective, rollout, minibatches, rate)
        mean_value = rollout.value.take(cells).sum() / len(cells)
        mean_advantage = estimate.advantage.take(cells).sum() / len(cells)
        return with_columns(rows, rate, mean_value, mean_advantage)
