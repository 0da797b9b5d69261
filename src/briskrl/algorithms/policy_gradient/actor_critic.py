"""What the actor-critics' learners share: GAE, the scale of values, and the schedules."""

from typing import Any, NamedTuple

import numpy as np

from briskrl.acting.distributions.product import measure
from briskrl.algorithms.returns import gae
from briskrl.algorithms.settings import LearnerSettings, decay, discount
from briskrl.algorithms.setup import Setup
from briskrl.core.arrays import Doubles, Floats
from briskrl.core.distribution import Taken
from briskrl.core.model import GRAD_NORM, Minibatch, Model, Objective
from briskrl.core.ranges import Count, Fraction, Positive, Weight
from briskrl.core.rollout import Rollout
from briskrl.core.specs import COSTS, CRITIC_INPUTS, POLICY, VALUE, OptimizerSpec


class ActorCriticSettings(LearnerSettings):
    gamma: Fraction = 0.99
    final_gamma: Fraction | None = None
    normalize_values: bool = False
    gae_lambda: Fraction = 0.95
    value_learning_rate: Positive | None = None
    entropy_weight: Weight = 0.0
    entropy_floor: Fraction = 1.0
    value_weight: Weight = 0.5
    normalize_advantages: bool = True
    normalize_unrewarded: bool = True
    sequence_length: Count = 32
    first_noise: Positive = 1.0

    clears = {"gamma": "final_gamma"}
    shaping = ("normalize_values",)

    def discount(self, steps: int, horizon: int) -> float:
        return discount(self.gamma, self.final_gamma, steps, horizon)

    def adaptations(self) -> list[str]:
        if self.final_gamma is None:
            return []
        return [
            f"gamma goes to {self.final_gamma:g} by halfway, so that it learns near rewards first"
        ]

    @property
    def value_rate_multiple(self) -> float:
        return (self.value_learning_rate or self.learning_rate) / self.learning_rate

    def optimizer_spec(self) -> OptimizerSpec:
        return super().optimizer_spec().with_multiple(VALUE, self.value_rate_multiple)


class Estimate(NamedTuple):
    """Both are laid out like the rollout, and in units of reward."""

    advantage: Floats
    returns: Floats
    costs: "Estimate | None" = None  # with a last axis for the costs, in their own units


def with_columns(rows: Doubles, *values: float) -> Doubles:
    """Adds the same numbers to the end of every row."""
    wider = np.empty((len(rows), rows.shape[1] + len(values)))
    wider[:, : rows.shape[1]], wider[:, rows.shape[1] :] = rows, values
    return wider


def measure_and_value(model: Model, rollout: Rollout, cells: Minibatch) -> tuple[Doubles, Floats]:
    """The policy's `stats` in those cells, and the network's raw values."""
    outputs = model.forward((POLICY, VALUE), rollout, cells)
    log_std = model.weights()[: rollout.spec.free_weights]
    return measure(outputs[:, :-1].copy(), cells.cells, log_std, Taken.of(rollout)), outputs[:, -1]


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
            *(setup.multipliers.signals if setup.multipliers else ()),
        )

    def gae(self, rollout: Rollout, steps: int, value_lambda: float | None = None) -> Estimate:
        """A policy suffers more from noise, and a critic from bias (Aitchison and Sweetser 2022).

        So the returns may have a `value_lambda` of their own.
        """
        s, r = self._settings, rollout
        gamma = s.discount(steps, self._setup.horizon)

        def advantages(reward: Floats, value: Floats, gae_lambda: float) -> Floats:
            result = np.empty_like(value)
            gae(reward, value, r.last, r.terminal, gamma, gae_lambda, result)
            return result

        def estimate(reward: Floats, value: Floats) -> Estimate:
            own = advantage = advantages(reward, value, s.gae_lambda)
            if value_lambda is not None:
                own = advantages(reward, value, value_lambda)
            return Estimate(advantage, returns=value + own)

        cost_values = None if r.spec.actors_record_values else self._fill_values(r)
        rewards = estimate(r.reward, r.value)
        if cost_values is None or not cost_values.size:
            return rewards
        pairs = zip(
            *(np.moveaxis(each, 2, 0).copy() for each in (r.columns[COSTS], cost_values)),
            strict=True,
        )
        advantage, returns, _ = zip(*(estimate(*pair) for pair in pairs), strict=True)
        return rewards._replace(costs=Estimate(np.stack(advantage, 2), np.stack(returns, 2)))

    def _critic_inputs(self, rollout: Rollout) -> Floats | None:
        if (stored := rollout.columns.get(CRITIC_INPUTS)) is None:
            return None
        return self._setup.normalizer.scaling.critic_inputs(stored.reshape(-1, stored.shape[2]))

    def _value_scaling(self) -> Doubles:
        """The mean and the deviation of each of the critic's outputs."""
        normalizer = self._setup.normalizer
        scaling = np.column_stack([normalizer.scaling.value, normalizer.cost_scaling])
        # Until a cost has been met it has no unit, so its output is only noise.
        scaling[1, 1:] *= normalizer.has_cost_units
        return scaling

    def _fill_values(self, rollout: Rollout) -> Floats:
        """Returns those of the costs."""
        cells, (mean, deviation) = Minibatch(np.arange(rollout.value.size)), self._value_scaling()
        outputs = self._setup.model.forward((VALUE,), rollout, cells, self._critic_inputs(rollout))
        values: Floats = (
            (outputs * deviation + mean).astype(np.float32).reshape(*rollout.value.shape, -1)
        )
        rollout.value[:] = values[..., 0]
        return values[..., 1:]

    def update_value_scale(self, rollout: Rollout, estimate: Estimate) -> None:
        """The values stay as they were (van Hasselt et al. 2016).

        Otherwise a rising scale would raise them, and through their bootstraps raise itself.
        """
        normalizer, scale, shift = self._setup.normalizer, 1.0, 0.0
        if self._settings.normalize_values:
            is_first = normalizer.needs_returns
            mean, deviation = normalizer.scaling.value.tolist()
            normalizer.add_returns(estimate.returns, rollout.steps())
            new_mean, new_deviation = normalizer.scaling.value.tolist()
            if not is_first:  # an untrained network's values are not worth keeping
                scale, shift = deviation / new_deviation, (mean - new_mean) / new_deviation
        if estimate.costs:
            means, deviations = self._value_scaling()[:, 1:]
            normalizer.add_costs(estimate.costs.returns, rollout.steps(), is_centred=True)
            new_means, new_deviations = normalizer.cost_scaling
            scales, shifts = deviations / new_deviations, (means - new_means) / new_deviations
            self._setup.model.rescale_outputs(VALUE, np.r_[scale, scales], np.r_[shift, shifts])
        elif (scale, shift) != (1, 0):
            self._setup.model.rescale_outputs(VALUE, scale, shift)

    def objective(
        self,
        rollout: Rollout,
        estimate: Estimate,
        steps: int,
        loss_scale: int = 1,
        entropy_boost: float = 1.0,
        keeps_scale: bool = False,
        **coefficients: float,
    ) -> Objective:
        """`loss_scale` turns IMPALA's mean into a sum. `coefficients` are the objective's own."""
        s, setup = self._settings, self._setup
        mean, deviation = setup.normalizer.scaling.value.tolist()
        # With no reward, advantages are mostly the critic's error, which normalising would blow up.
        has_signal = s.normalize_unrewarded or bool(rollout.reward[1:].any())
        advantage = estimate.advantage / (deviation / loss_scale)
        target = (estimate.returns - mean) / deviation
        if (costs := estimate.costs) and setup.multipliers:
            (means, deviations), weights = setup.normalizer.cost_scaling, setup.multipliers.weights
            advantage = weights[0] * advantage + costs.advantage @ (weights[1:] / deviations)
            target = np.dstack([target, (costs.returns - means) / deviations])
            advantage, target = advantage.astype(np.float32), target.astype(np.float32)
            has_signal |= bool(rollout.columns[COSTS].any())
        objective: Objective = self._objective(
            rollout=rollout,
            advantage=advantage,
            value_target=target,
            extra_by_cell=self._critic_inputs(rollout),
            entropy_weight=decay(s.entropy_weight, s.entropy_floor, steps, setup.horizon)
            * entropy_boost
            * loss_scale,
            value_weight=s.value_weight * loss_scale,
            normalize_advantages=s.normalize_advantages and has_signal and not keeps_scale,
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
        rate_share: float = 1.0,
        **coefficients: Any,
    ) -> Doubles:
        """Makes an update for each minibatch, and returns a row of `signals` for each.

        All but the value head learns at `rate_share` of the scheduled rate.
        """
        self.update_value_scale(rollout, estimate)
        objective = self.objective(rollout, estimate, steps, loss_scale, **coefficients)
        s, cells = self._settings, rollout.steps()
        rate = rate_share * s.rate(steps, self._setup.horizon)
        value_multiple = s.value_rate_multiple / (rate_share * s.warmup(steps))
        self._setup.model.set_rate_multiple(VALUE, value_multiple)
        rows = self._setup.model.fit(objective, rollout, minibatches, rate)
        mean_value = rollout.value.take(cells).sum() / len(cells)
        mean_advantage = estimate.advantage.take(cells).sum() / len(cells)
        multipliers = self._setup.multipliers.values if self._setup.multipliers else ()
        return with_columns(rows, rate, mean_value, mean_advantage, *multipliers)
