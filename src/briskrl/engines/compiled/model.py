"""A network under training on the compiled engine. An objective's kernels stand in for autograd."""

import copy
from collections.abc import Sequence
from typing import Self, cast

import numpy as np

from briskrl.core.arrays import Array, Doubles, Floats, State, aligned
from briskrl.core.errors import InputError
from briskrl.core.model import CompiledObjective, Minibatch, Objective, Readout, Steps
from briskrl.core.pairing import why_no_kernel
from briskrl.core.scaling import Scaling
from briskrl.core.specs import ENCODER, OptimizerSpec
from briskrl.engines.architecture import Architecture
from briskrl.engines.compiled.batch import CompiledBatch
from briskrl.engines.compiled.helpers import Helpers
from briskrl.engines.compiled.optimizer import CompiledOptimizer
from briskrl.engines.compiled.shards import ShardedMLPs
from briskrl.engines.compiled.towers import table


class CompiledModel:
    def __init__(
        self,
        architecture: Architecture,
        scaling: Scaling,
        optimizer: OptimizerSpec,
        threads: int,
        rng: np.random.Generator,
    ) -> None:
        self._weights: Floats = aligned(architecture.size, "float32")
        architecture.initialize(self._weights, rng)
        helpers = Helpers(threads)
        self._optimizer = CompiledOptimizer(optimizer, architecture, self._weights, helpers)
        self._batch = CompiledBatch(architecture, scaling, self._optimizer.gradient, helpers)
        self._architecture, self._threads = architecture, threads
        self._copy: Self | None = None
        self._paired: set[type] = set()

    def weights(self) -> Floats:
        return self._weights

    def forward(self, readout: Readout, steps: Steps, minibatch: Minibatch) -> Sequence[Array]:
        self._batch.open(self._weights, steps, minibatch)
        return readout.arrays(self._batch)

    def final_memory(self, steps: Steps, runs: Minibatch) -> Floats:
        self._batch.open(self._weights, steps, runs)
        assert self._batch.recurrence
        return self._batch.recurrence.final_memory()

    def backward(
        self, objective: Objective, steps: Steps, minibatch: Minibatch, gradient: Floats
    ) -> Doubles:
        signals = np.empty(len(objective.signals))
        self._batch.open(self._weights, steps, minibatch)
        self._with_kernel(objective).gradient(self._batch, signals)
        self._batch.backward(getattr(objective, "trains", ()))
        gradient[:] = self._optimizer.gradient
        return signals

    def step(self, gradient: Floats, rate: float) -> float:
        self._optimizer.gradient[:] = gradient
        return self._optimizer.step(rate)

    def fit(
        self, objective: Objective, steps: Steps, minibatches: Sequence[Minibatch], rate: float
    ) -> Doubles:
        objective, trained = self._with_kernel(objective), getattr(objective, "trains", ())
        rows, batch = np.empty((len(minibatches), len(objective.signals) + 1)), self._batch
        for index, minibatch in enumerate(minibatches):
            row = rows[index]
            batch.open(self._weights, steps, minibatch, index)
            objective.gradient(batch, row)
            batch.backward(trained)
            row[-1] = self._optimizer.step(rate, trained)
        return rows

    def set_rate_multiple(self, head: str, multiple: float) -> None:
        self._optimizer.set_rate_multiple(head, multiple)

    def rescale_outputs(self, head: str, scale: float, shift: float) -> None:
        matrix, biases = self._architecture.last_layer(head)
        self._weights[matrix.start : biases.stop] *= scale
        self._weights[biases] += shift

    def copy(self) -> Self:
        self._copy = copy.copy(self)
        self._copy._weights = self._weights.copy()
        return self._copy

    def update_copy(self, share: float) -> None:
        assert self._copy is not None
        target = self._copy._weights
        if share == 1:
            target[:] = self._weights
        else:
            target += np.float32(share) * (self._weights - target)

    def sharded(self, shards: int, rows: int, has_own_rates: bool = False) -> ShardedMLPs | None:
        architecture, optimizer = self._architecture, self._optimizer
        spec = optimizer.spec
        rates_fit = has_own_rates or not spec.rate_multiples
        if architecture.parts[ENCODER] or spec.kind != "adam" or not rates_fit:
            return None
        tables = [table(architecture, head) for head in architecture.heads]
        layers, threads = np.concatenate(tables), min(self._threads, shards)
        size = 2 * threads * len(layers) * rows * layers[:, 2].max()
        kept, kept_grads = aligned(size, "float32").reshape(2, threads, len(layers), -1)
        starts = [architecture.spans[head].start for head in architecture.heads]
        return ShardedMLPs(
            layers=layers,
            first_layers=np.cumsum([0, *map(len, tables)]),
            first_weights=np.array([*starts, architecture.size]),
            weights=self._weights,
            target=(self._copy or self)._weights,
            gradients=np.zeros((shards, architecture.size), np.float32),
            gradient=optimizer.gradient,
            means=optimizer.moments[0],
            squares=optimizer.moments[1],
            kept=kept,
            kept_grads=kept_grads,
            max_grad_norm=float(spec.max_grad_norm),
            epsilon=float(spec.epsilon),
        )

    def count_updates(self, trained: tuple[str, ...], count: int) -> int:
        before = self._optimizer.updates[trained]
        self._optimizer.updates[trained] = before + count
        return before

    def state(self) -> State:
        state = {"weights": self._weights, "moments": self._optimizer.moments}
        target = {"target": self._copy._weights} if self._copy else {}
        return state | self._optimizer.updates.state() | target

    def restore(self, state: State) -> None:
        self._weights[:] = state["weights"]
        self._optimizer.moments[:] = state["moments"]
        self._optimizer.updates.restore(state)
        if self._copy:
            self._copy._weights[:] = state["target"]

    def _with_kernel(self, objective: Objective) -> CompiledObjective:
        if type(objective) not in self._paired:
            if why := why_no_kernel(type(objective)):
                raise InputError(f"{why}. List it in the algorithm's `objectives`.")
            self._paired.add(type(objective))
        return cast(CompiledObjective, objective)
