"""Behaviour cloning (Pomerleau 1989): fitting the policy head to demonstrated actions."""

from __future__ import annotations

import copy
import math
from collections.abc import Generator, Iterator
from dataclasses import dataclass
from time import perf_counter
from typing import TYPE_CHECKING, ClassVar, NamedTuple

import numpy as np

from briskrl.acting.distributions import categorical
from briskrl.acting.distributions.categorical import Categorical
from briskrl.algorithms.minibatches import deal
from briskrl.algorithms.settings import decay
from briskrl.algorithms.setup import Setup
from briskrl.core.arrays import Floats, Ints
from briskrl.core.distribution import LOG_PROB, LOG_PROB_GRAD, Taken
from briskrl.core.errors import Diverged
from briskrl.core.model import Batch, Call, Minibatch
from briskrl.core.rollout import Rollout
from briskrl.core.specs import ENCODER, POLICY
from briskrl.engines.compiled.shard import Shard
from briskrl.kernels.jit import kernel

if TYPE_CHECKING:
    from torch import Tensor

_MINIBATCH_SIZE = 256
_UPDATES_AT_ONE_RATE = 50
_SHORT_FIT = 0.1  # seconds
_RATE_FLOOR = 0.02


class _Shown(NamedTuple):
    taken: Taken
    target: Floats  # by cell


@dataclass
class Imitation:
    """The cross-entropy of the choices, plus the squared error of any real numbers.

    Action values are fitted as if they were logits. A likelihood of the real numbers would shrink
    the noise that is needed to explore.
    """

    signals: ClassVar[tuple[str, ...]] = ("Loss",)
    trains: ClassVar[tuple[str, ...]] = (ENCODER, POLICY)
    parts: ClassVar[tuple[tuple[str, ...], ...]] = ((POLICY,),)

    steps: Rollout
    target: Floats  # the policy head's last outputs, laid out like the rollout
    choices: tuple[int, ...] = ()

    loss_checksum = 0xBB9EE00C  # tests/test_pretraining.py prints it; see `core.pairing`

    def loss(self, batch: Batch) -> tuple[Tensor, ...]:
        outputs, terms = batch.output(POLICY), []
        if self.choices:
            policy = Categorical(self.choices).measure_outputs(outputs, batch, self.steps)
            terms.append(-policy.log_prob.mean())
        if size := self.target.shape[2]:
            terms.append((outputs[:, -size:] - batch.take(self.target)).square().mean())
        return (sum(terms[1:], terms[0]),)

    def gradient(self, cells: Ints, starts: Ints) -> Call:
        rows, width, size = self.target.shape
        target = self.target.reshape(rows * width, size)
        taken = Taken.of(self.steps)._replace(choices=np.array(self.choices, np.int64))
        return Call(_gradient, _Shown(taken, target))


@kernel
def _gradient(shard: Shard, shown: _Shown) -> None:
    outputs, grads, cells, target = shard.outputs, shard.grads, shard.cells, shown.target
    stats, size = np.empty((4, len(cells))), target.shape[1]
    categorical.measure(outputs, cells, shown.taken, stats)
    for n in range(len(cells)):
        shard.signals[0] -= stats[LOG_PROB, n] / shard.size
        stats[LOG_PROB_GRAD, n] = -1 / shard.size
        for k in range(-size, 0):
            error = outputs[n, k] - target[cells[n], k]
            shard.signals[0] += error * error / (shard.size * size)
            grads[n, k] = 2 * error / (shard.size * size)
    categorical.backward(outputs, cells, shown.taken, stats, 0.0, 0.0, grads)


def objective_for(steps: Rollout) -> Imitation:
    if choices := steps.spec.actions.choices:
        return Imitation(steps, steps.action[..., len(choices) :].copy(), choices)
    return Imitation(steps, steps.spec.distribution.outputs_for(steps.action))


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
