"""The Q function as its learners see it, whether a value is one output or a histogram."""

import functools

import numpy as np

from briskrl.acting.distributions.histogram import HistogramGreedy
from briskrl.algorithms.q_learning.histogram_objective import HistogramObjective, histogram_readout
from briskrl.algorithms.q_learning.objective import TDObjective, duel, q_readout
from briskrl.algorithms.setup import Setup
from briskrl.core.arrays import Doubles, Floats
from briskrl.core.model import GRAD_NORM, Minibatch, Model, Steps
from briskrl.core.rollout import Rollout
from briskrl.core.specs import VALUE
from briskrl.core.value_rescaling import unscale

OBJECTIVES = (TDObjective, HistogramObjective)


def acted_values(rollout: Rollout, unit: float) -> Floats:
    """[cells, actions], as the actor worked them out. `unit` is that of its scaling."""
    q = rollout.by_cell.head.copy()
    if rollout.spec.head(VALUE):
        duel(q, rollout.value.reshape(-1, 1) / unit)
    return q


class QFunction:
    def __init__(self, setup: Setup) -> None:
        s, distribution = setup.settings, setup.spec.distribution
        self._model, self._is_rescaled = setup.model, s.rescale_values
        if isinstance(distribution, HistogramGreedy):
            kind, self._readout = setup.objectives[-1], histogram_readout(distribution)
            self._objective = functools.partial(kind, histogram=distribution)
            if s.value_range:  # which is in raw rewards, so the network must count in those
                setup.normalizer.fix_unit(setup.reward_scale)
        else:
            kind, self._readout = setup.objectives[0], q_readout(s.dueling)
            self._objective = functools.partial(kind, huber=s.loss == "huber", dueling=s.dueling)
        # Checkpoints hold statistics by position, so the released order of these stays.
        loss, q, *others = kind.signals
        self.signals: tuple[str, ...] = (loss, GRAD_NORM, q, *others, "Learning Rate")

    def values(self, model: Model, steps: Steps, minibatch: Minibatch) -> Floats:
        return model.forward(self._readout, steps, minibatch)[0]

    def fit(
        self,
        steps: Steps,
        action: Floats,
        minibatches: list[Minibatch],
        target: Floats,
        weight: Floats,
        rate: float,
        unit: float,
    ) -> tuple[list[list[float]], Doubles]:
        """The minibatches are of one size. Returns their `signals`, and the last one's errors."""
        errors, target = np.empty(len(weight)), target.reshape(len(minibatches), -1)
        objective = self._objective(action=action, target=target, weight=weight, errors=errors)
        rows = self._model.fit(objective, steps, minibatches, rate)
        return self.as_signals(rows, rate, unit), errors

    def as_signals(self, rows: Doubles, rate: float, unit: float) -> list[list[float]]:
        """From the rows that `Model.fit` returns."""
        return [
            [loss, norm, (unscale(q) if self._is_rescaled else q) * unit, *others, rate]
            for loss, q, *others, norm in rows.tolist()
        ]
