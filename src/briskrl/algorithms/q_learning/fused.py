"""Several of the Q learner's updates in one kernel, for MLPs under Adam.

It makes the same updates as `QLearner._fit_steps`, from the same kernels.
"""

from typing import NamedTuple, Self

import numpy as np

from briskrl.algorithms.n_step import Returns
from briskrl.algorithms.q_learning.objective import TDObjective, duel, td_gradient
from briskrl.algorithms.q_learning.settings import QSettings
from briskrl.algorithms.q_learning.targets import Backup, bootstrap
from briskrl.algorithms.setup import Setup
from briskrl.core.arrays import Bools, Doubles, Floats, Ints
from briskrl.core.jit import kernel
from briskrl.engines.compiled.descent import adam, norm, shrinkage
from briskrl.engines.compiled.shards import Shardable, ShardedMLPs, backward, forward, output_grads
from briskrl.engines.inputs import Inputs
from briskrl.replay.buffer import Replay
from briskrl.replay.hindsight import Relabelled

_ADVANTAGES, _VALUE = 0, 1  # among the heads; only a dueling network has the second


class Rules(NamedTuple):
    double: bool
    huber: bool
    backup: Backup


class FusedUpdates:
    def __init__(self, setup: Setup, model: Shardable, mlps: ShardedMLPs) -> None:
        s: QSettings = setup.settings
        self._model, self._mlps = model, mlps
        self._rules = Rules(double=s.double, huber=s.loss == "huber", backup=s.backup)
        self._inputs, self._later_inputs = (
            Inputs(setup.spec, setup.normalizer.scaling) for _ in range(2)
        )

    @classmethod
    def of(cls, setup: Setup, minibatch_size: int) -> Self | None:
        """None, unless the network and the loss allow it. The target network must be made first."""
        model, is_plain = setup.model, setup.objectives[0] is TDObjective
        if not (is_plain and isinstance(model, Shardable)) or setup.settings.value_bins:
            return None
        mlps = model.sharded(shards=1, rows=minibatch_size)
        return cls(setup, model, mlps) if mlps else None

    def fit(
        self,
        steps: Replay | Relabelled,
        cells: Ints,
        later: Ints,
        returns: Returns,
        weight: Floats,
        rate: float,
    ) -> tuple[Doubles, Doubles]:
        """`weight` is [updates, cells]. Returns what `Model.fit` would, and each cell's error."""
        rows, errors = np.empty((len(weight), 3)), np.empty(len(cells))
        fit(
            self._mlps,
            self._rules,
            steps.mask.reshape(-1, steps.mask.shape[2]),
            steps.action,
            cells,
            self._inputs(steps, cells),
            later,
            self._later_inputs(steps, later),
            returns.rewards,
            returns.discounts,
            weight,
            rate,
            self._model.count_updates((), len(weight)),
            errors,
            rows,
        )
        return rows, errors


@kernel
def _action_values(m: ShardedMLPs, weights: Floats, inputs: Floats) -> Floats:
    """The next call overwrites them."""
    q = forward(m, weights, _ADVANTAGES, inputs, 0)
    if len(m.first_layers) - 1 > _VALUE:
        duel(q, forward(m, weights, _VALUE, inputs, 0))
    return q


@kernel
def fit(
    m: ShardedMLPs,
    rules: Rules,
    mask: Bools,
    action: Floats,
    cells: Ints,
    inputs: Floats,
    later: Ints,
    later_inputs: Floats,
    rewards: Doubles,
    discounts: Doubles,
    weight: Floats,
    rate: float,
    updates_before: int,
    errors: Doubles,
    rows: Doubles,
) -> None:
    (updates, size), heads = weight.shape, len(m.first_layers) - 1
    targets, grads = np.empty(size, np.float32), output_grads(m, _ADVANTAGES, size, 0)
    value_grads = output_grads(m, _VALUE, size, 0) if heads > _VALUE else grads[:0]
    for k in range(updates):
        own = slice(k * size, (k + 1) * size)
        q_target = _action_values(m, m.target, later_inputs[own]).copy()
        q_select = _action_values(m, m.weights, later_inputs[own]) if rules.double else q_target
        bootstrap(
            q_select,
            q_target,
            mask,
            later[own],
            rewards[own],
            discounts[own],
            rules.backup.is_rescaled,
            rules.backup.temperature,
            targets,
        )
        q = _action_values(m, m.weights, inputs[own])
        rows[k, 0], rows[k, 1] = td_gradient(
            q, cells[own], action, targets, weight[k], rules.huber, grads, value_grads, errors[own]
        )
        for head in range(heads):
            backward(m, head, inputs[own], m.gradient, inputs[:0], 0)
        rows[k, 2] = norm(m.gradient)
        shrink, count = shrinkage(rows[k, 2], m.max_grad_norm), updates_before + k + 1
        adam(m.weights, m.gradient, m.means, m.squares, shrink, rate, m.epsilon, count)
