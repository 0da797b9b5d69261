"""The Q function as its learners see it, whether a value is one output or a histogram."""

import functools

import numpy as np

from briskrl.acting.distributions.histogram import HistogramGreedy, means
from briskrl.algorithms.q_learning.histogram_objective import HistogramObjective
from briskrl.algorithms.q_learning.objective import TDObjective, duel
from briskrl.algorithms.setup import Setup
from briskrl.core.arrays import Doubles, Floats, Ints
from briskrl.core.model import GRAD_NORM, Minibatch, Model, Steps
from briskrl.core.rollout import Rollout
from briskrl.core.specs import VALUE
from briskrl.kernels.jit import kernel
from briskrl.kernels.value_rescaling import unscale

OBJECTIVES = (TDObjective, HistogramObjective)


def acted_values(rollout: Rollout, unit: float) -> Floats:
    """[cells, actions], as the actor worked them out. `unit` is that of its scaling."""
    q: Floats = rollout.by_cell.head
    return (
        duel(np.column_stack([q, rollout.value.ravel() / unit])) if rollout.spec.head(VALUE) else q
    )


@kernel
def action_values(outputs: Floats, choices: int, centres: Floats | None) -> Floats:
    """[cells, actions], from the heads' outputs. `centres` are a histogram's."""
    if centres is None:
        return duel(outputs) if outputs.shape[1] > choices else outputs
    q = np.empty((len(outputs), choices), np.float32)
    means(outputs, centres, q)
    return q


class QFunction:
    """Its `objective` takes the `action`, `target`, `weight` and `errors` of a `TDObjective`."""

    def __init__(self, setup: Setup) -> None:
        s, distribution = setup.settings, setup.spec.distribution
        self._is_rescaled = s.rescale_values
        self.heads = tuple(head.name for head in setup.spec.heads)
        self.choices = setup.spec.actions.choices[0]
        self.centres: Floats | None = None
        if isinstance(distribution, HistogramGreedy):
            kind, self.centres = setup.objectives[-1], distribution.centres
            self.objective = functools.partial(kind, histogram=distribution)
            if s.value_range:  # which is in raw rewards, so the network must count in those
                setup.normalizer.fix_unit(setup.reward_scale)
        else:
            kind = setup.objectives[0]
            self.objective = functools.partial(kind, huber=s.loss == "huber", dueling=s.dueling)
        # Checkpoints hold statistics by position, so the released order of these stays.
        loss, q, *others = kind.signals
        self.signals: tuple[str, ...] = (loss, GRAD_NORM, q, *others, "Learning Rate")

    def values(self, model: Model, steps: Steps, minibatch: Minibatch) -> Floats:
        outputs = model.forward(self.heads, steps, minibatch)
        return action_values(outputs, self.choices, self.centres)

    def as_signals(self, rows: Doubles, unit: float, *last: float) -> Doubles:
        """From the rows that `Model.fit` returns. Every row ends with the numbers in `last`."""
        signals = rows.take(_order(rows.shape[1], len(last)), 1)
        q = signals[:, 2]
        if self._is_rescaled:
            q[:] = [*map(unscale, q)]
        if unit != 1:
            q *= unit
        signals[:, rows.shape[1] :] = last
        return signals


@functools.cache
def _order(width: int, room: int) -> Ints:
    """The gradient's norm moves from last to second, and there is `room` for more at the end."""
    return np.array([0, width - 1, *range(1, width - 1), *[0] * room])
