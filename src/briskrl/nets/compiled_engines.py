"""The compiled engine for each kind of loss. Kernels stand in for autograd."""

from collections.abc import Iterator, Sequence

import numpy as np

from briskrl.core.arrays import Array, Doubles, Floats, Ints, State
from briskrl.core.learning import (
    ENGINE_SIGNALS,
    FutureLoss,
    FutureTargets,
    Loss,
    Minibatch,
    QLoss,
    QTargets,
    Targets,
    Terms,
)
from briskrl.core.rollout import Rollout, Steps
from briskrl.kernels import policy_gradient as pg
from briskrl.kernels import q_learning
from briskrl.nets.compiled_layers import NO_GRADS, Tower
from briskrl.nets.compiled_model import CompiledModel


class CompiledEngine:
    def __init__(self, model: CompiledModel) -> None:
        self._model = model
        self._choices = np.array(model.spec.actions.choices, np.int64)
        self._log_std = model.weights[: model.spec.actions.continuous]

    def weights(self) -> Floats:
        return self._model.weights

    def fit(
        self,
        rollout: Rollout,
        targets: Targets,
        minibatches: Sequence[Minibatch],
        loss: Loss,
        terms: Terms,
        rate: float,
    ) -> Doubles:
        """`loss` isn't called: the kernels are its gradient, for these `terms`."""
        signals = np.zeros((len(minibatches), len(ENGINE_SIGNALS)))
        for row in self._backward(rollout, targets, minibatches, terms, signals):
            row[-1] = self._model.step(rate)
        return signals

    def gradient(
        self,
        rollout: Rollout,
        targets: Targets,
        minibatch: Minibatch,
        loss: Loss,
        terms: Terms,
        result: Floats,
    ) -> Doubles:
        signals = np.zeros((1, len(ENGINE_SIGNALS)))
        (row,) = self._backward(rollout, targets, [minibatch], terms, signals)
        result[:] = self._model.gradient
        return row

    def apply(self, gradient: Floats, rate: float) -> float:
        self._model.gradient[:] = gradient
        return self._model.step(rate)

    def assess(self, rollout: Rollout, minibatch: Minibatch) -> tuple[Array, Array]:
        self._open(rollout, [minibatch])
        _, value = self._measure(rollout, minibatch.cells)
        return self._stats[pg.LOG_PROB], value.outputs[: len(minibatch.cells), 0]

    def divergence(self, rollout: Rollout, minibatches: Sequence[Minibatch]) -> float:
        self._open(rollout, minibatches)
        total = 0.0
        for cells, *_ in minibatches:
            self._measure(rollout, cells)
            total += self._stats[pg.KL, : len(cells)].sum()
        return float(total / sum(len(cells) for cells, *_ in minibatches))

    def state(self) -> State:
        return self._model.state()

    def restore(self, state: State) -> None:
        self._model.restore(state)

    def _backward(
        self,
        rollout: Rollout,
        targets: Targets,
        minibatches: Sequence[Minibatch],
        terms: Terms,
        signals: Doubles,
    ) -> Iterator[Doubles]:
        """Yields each minibatch's row of `signals`, while the model holds its gradient."""
        self._open(rollout, minibatches)
        model, stats, log_std = self._model, self._stats, self._log_std
        given = (rollout.log_prob.ravel(), targets.advantage.ravel(), targets.value.ravel())
        numbers = np.array(terms, np.float64)
        common = (self._action, self._old_head, numbers, stats)
        for (cells, *_), row in zip(minibatches, signals, strict=True):
            policy, value = self._measure(rollout, cells)
            pg.objective(cells, *given, value.outputs, numbers, stats, value.grads, row)
            if len(log_std):
                grads = (policy.grads, model.gradient)
                pg.slopes_continuous(policy.outputs, cells, log_std, *common, *grads)
            else:
                pg.slopes_discrete(policy.outputs, cells, self._choices, *common, policy.grads)
            model.backward()
            yield row

    def _open(self, rollout: Rollout, minibatches: Sequence[Minibatch]) -> None:
        self._stats = np.empty((4, max(len(cells) for cells, *_ in minibatches)))
        self._mask = rollout.mask.reshape(rollout.episode_step.size, -1)
        self._action = rollout.action.reshape(rollout.episode_step.size, -1)
        self._old_head = rollout.head.reshape(rollout.episode_step.size, -1)

    def _measure(self, rollout: Rollout, cells: Ints) -> list[Tower]:
        towers = self._model.forward(self._model.weights, rollout, cells)
        outputs, taken = towers[0].outputs, (self._action, self._old_head, self._stats)
        if len(self._choices):
            pg.measure_discrete(outputs, cells, self._choices, self._mask, *taken)
        else:
            pg.measure_continuous(outputs, cells, self._log_std, *taken)
        return towers


class CompiledQEngine:
    def __init__(self, model: CompiledModel) -> None:
        self._model = model
        self._target = model.weights.copy()

    def weights(self) -> Floats:
        return self._model.weights

    def recall(self, steps: Steps, runs: Minibatch, target: bool) -> Floats:
        """A compiled network has no memory, so each run's is empty."""
        return np.zeros((0 if runs.lengths is None else len(runs.lengths), 0), np.float32)

    def values(self, steps: Steps, minibatch: Minibatch, target: bool) -> Floats:
        towers = self._forward(self._target if target else self._model.weights, steps, minibatch)
        return towers[0].outputs[: len(minibatch.cells)].copy()

    def fit(
        self,
        steps: Steps,
        minibatch: Minibatch,
        targets: QTargets,
        loss: QLoss,
        huber: bool,
        rate: float,
        errors: Doubles,
    ) -> tuple[float, float, float]:
        """`loss` isn't called: the kernel is its gradient."""
        q, *value = self._forward(self._model.weights, steps, minibatch)
        taken = (minibatch.cells, steps.action.reshape(-1, 1))
        grads = (q.grads, value[0].grads if value else NO_GRADS)
        total, mean = q_learning.objective(q.outputs, *taken, *targets, huber, *grads, errors)
        self._model.backward()
        return total, self._model.step(rate), mean

    def fit_each(
        self, steps: Steps, cells: Ints, targets: QTargets, loss: QLoss, huber: bool, rate: float
    ) -> Doubles:
        rows = np.empty((len(cells), 3))
        if self._model.is_plain:
            taken = (cells, steps.action.reshape(-1, 1), *targets, huber)
            inputs, tower, adam = self._model.hand_over(steps, cells, rate)
            q_learning.descend(inputs, tower, adam, *taken, rows)
            return rows
        errors = np.empty(cells.shape[1])
        for k, value in enumerate(targets.value):
            own = QTargets(value, targets.weight)
            rows[k] = self.fit(steps, Minibatch(cells[k]), own, loss, huber, rate, errors)
        return rows

    def sync(self, share: float) -> None:
        if share == 1:
            self._target[:] = self._model.weights
        else:
            self._target += np.float32(share) * (self._model.weights - self._target)

    def state(self) -> State:
        return self._model.state() | {"target": self._target}

    def restore(self, state: State) -> None:
        self._model.restore(state)
        self._target[:] = state["target"]

    def _forward(self, weights: Floats, steps: Steps, minibatch: Minibatch) -> list[Tower]:
        towers = self._model.forward(weights, steps, minibatch.cells)
        if len(towers) > 1:
            q_learning.duel(towers[0].outputs[: len(minibatch.cells)], towers[1].outputs)
        return towers


class CompiledFutureEngine:
    def __init__(self, model: CompiledModel) -> None:
        self._model = model

    def weights(self) -> Floats:
        return self._model.weights

    def fit(
        self, steps: Steps, cells: Ints, targets: FutureTargets, loss: FutureLoss, rate: float
    ) -> tuple[float, float]:
        """`loss` isn't called: these slopes are its gradient."""
        (count, size), model = targets.value.shape, self._model
        action, expectation = model.forward(model.weights, steps, cells)
        own, grads = (a[:count].reshape(count, -1, size) for a in (action.outputs, action.grads))
        taken = (np.arange(count), steps.action.take(cells).astype(int))
        error = expectation.outputs[:count] + own[taken] - own.mean(1) - targets.value
        pull = expectation.grads[:count] = 2 * targets.weight * error
        grads[:] = -pull[:, None] / own.shape[1]
        grads[taken] += pull
        model.backward()
        return float((pull * error).sum()) / 2, model.step(rate)

    def state(self) -> State:
        return self._model.state()

    def restore(self, state: State) -> None:
        self._model.restore(state)
