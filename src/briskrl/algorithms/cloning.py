"""Behaviour cloning (Pomerleau 1989): fitting the policy head to demonstrated actions."""

from __future__ import annotations

import copy
import math
from collections.abc import Generator, Iterator
from dataclasses import dataclass
from time import perf_counter
from typing import TYPE_CHECKING, ClassVar, NamedTuple

import numpy as np

from briskrl.acting.distributions.categorical import Categorical
from briskrl.algorithms.minibatches import deal
from briskrl.algorithms.setup import Setup
from briskrl.core.arrays import Doubles, Floats
from briskrl.core.distribution import LOG_PROB, LOG_PROB_GRAD
from briskrl.core.errors import Diverged
from briskrl.core.model import Batch, CompiledBatch, CompiledHead, Minibatch
from briskrl.core.rollout import Rollout
from briskrl.core.schedule import decay
from briskrl.core.specs import ENCODER, POLICY

if TYPE_CHECKING:
    from torch import Tensor

_MINIBATCH_SIZE = 256
_UPDATES_AT_ONE_RATE = 50
_SHORT_FIT = 0.1  # seconds
_RATE_FLOOR = 0.02


@dataclass
class CrossEntropy:
    """For discrete actions. Action values are fitted as if they were logits."""

    signals: ClassVar[tuple[str, ...]] = ("Loss",)
    trains: ClassVar[tuple[str, ...]] = (ENCODER, POLICY)

    steps: Rollout
    softmax: Categorical

    loss_checksum = 0xF0B8A146  # tests/test_pretraining.py prints it; see `core.pairing`

    def loss(self, batch: Batch) -> tuple[Tensor, ...]:
        return (-self.softmax.measure(batch, self.steps).log_prob.mean(),)

    def gradient(self, batch: CompiledBatch, signals: Doubles) -> None:
        self.fill_grads(batch, batch.forward(POLICY), signals)

    def fill_grads(self, batch: CompiledBatch, policy: CompiledHead, signals: Doubles) -> None:
        stats = self.softmax.measure_compiled(batch, policy, self.steps)
        signals[0], stats[LOG_PROB_GRAD] = -stats[LOG_PROB].mean(), -1 / len(batch.cells)
        self.softmax.backward_compiled(batch, policy, self.steps, stats, 0.0, 0.0)


@dataclass
class SquaredError:
    """For continuous actions. A likelihood would shrink the noise that is needed to explore."""

    signals: ClassVar[tuple[str, ...]] = ("Loss",)
    trains: ClassVar[tuple[str, ...]] = (ENCODER, POLICY)

    target: Floats  # the policy head's outputs, laid out like the rollout

    loss_checksum = 0xE535B65B  # tests/test_pretraining.py prints it; see `core.pairing`

    def loss(self, batch: Batch) -> tuple[Tensor, ...]:
        return ((batch.output(POLICY) - batch.take(self.target)).square().mean(),)

    def gradient(self, batch: CompiledBatch, signals: Doubles) -> None:
        policy, count = batch.forward(POLICY), len(batch.cells)
        error = policy.outputs[:count] - self.target.reshape(-1, self.target.shape[2])[batch.cells]
        signals[0], policy.grads[:count] = np.square(error).mean(), 2 / error.size * error


@dataclass
class MixedError(CrossEntropy):
    """For mixed actions: the cross-entropy of the choices, plus the squared error of the rest."""

    loss_checksum = 0x57B67369  # tests/test_pretraining.py prints it; see `core.pairing`

    def loss(self, batch: Batch) -> tuple[Tensor, ...]:
        outputs, size = batch.output(POLICY), self.steps.spec.actions.continuous
        error = outputs[:, -size:] - batch.take(self.steps.action)[:, -size:]
        log_prob = self.softmax.measure_outputs(outputs, batch, self.steps).log_prob
        return (error.square().mean() - log_prob.mean(),)

    def gradient(self, batch: CompiledBatch, signals: Doubles) -> None:
        policy, count = batch.forward(POLICY), len(batch.cells)
        self.fill_grads(batch, policy, signals)
        size = self.steps.spec.actions.continuous
        error = policy.outputs[:count, -size:] - self.steps.by_cell.action[batch.cells, -size:]
        signals[0] += np.square(error).mean()
        policy.grads[:count, -size:] = 2 / error.size * error


def objective_for(steps: Rollout) -> CrossEntropy | SquaredError:
    if choices := steps.spec.actions.choices:
        kind = MixedError if steps.spec.actions.continuous else CrossEntropy
        return kind(steps, Categorical(choices))
    return SquaredError(steps.spec.distribution.outputs_for(steps.action))


class Cloned(NamedTuple):
    updates: int
    loss: float  # the mean of the latest ones


def clone(setup: Setup, steps: Rollout, updates: int, rate: float) -> Generator[Cloned, None, None]:
    """Yields several times a second. Close it to stop. It leaves the optimiser as it was."""
    model, objective, done, at_once = setup.model, objective_for(steps), 0, 1
    fresh = copy.deepcopy(model.state())
    try:
        for block in _blocks(setup, steps, updates):
            block_rate, losses = decay(rate, _RATE_FLOOR, done, updates), list[float]()
            while minibatches := block[len(losses) :][:at_once]:
                started = perf_counter()
                losses += model.fit(objective, steps, minibatches, block_rate)[:, 0].tolist()
                if perf_counter() - started < _SHORT_FIT:
                    at_once = min(2 * at_once, _UPDATES_AT_ONE_RATE)
                if not math.isfinite(loss := sum(losses) / len(losses)):
                    raise Diverged("cloning diverged. Try a lower cloning_rate.")
                done += len(minibatches)
                yield Cloned(done, loss)
    finally:
        model.restore(fresh | dict.fromkeys(("weights", "target"), model.weights().copy()))


def _blocks(setup: Setup, steps: Rollout, updates: int) -> Iterator[list[Minibatch]]:
    """That many minibatches, in blocks that share a learning rate."""
    per_epoch = math.ceil(len(steps.steps()) / _MINIBATCH_SIZE)
    epochs = math.ceil(_UPDATES_AT_ONE_RATE / per_epoch)
    longest = int(steps.episode_step.max())  # no memory was recorded, so episodes stay whole
    while updates:
        dealt = deal(steps, per_epoch, epochs, setup.rng, run_length=longest)[:updates]
        updates -= len(dealt)
        for start in range(0, len(dealt), _UPDATES_AT_ONE_RATE):
            yield dealt[start : start + _UPDATES_AT_ONE_RATE]
