"""HL-Gauss (Imani and White 2018; Farebrother et al. 2024), as autograd and as kernels.

A target is spread over the bins as a Gaussian, and is learned by cross-entropy.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

import numpy as np

from briskrl.acting.distributions.histogram import HistogramGreedy, means, shared_logits
from briskrl.core.arrays import Doubles, Floats, Ints
from briskrl.core.jit import kernel
from briskrl.core.model import Batch, CompiledBatch, Readout
from briskrl.core.specs import POLICY

if TYPE_CHECKING:
    from torch import Tensor

SPREAD = 0.75 * math.sqrt(2)  # the Gaussian's deviation in bins, as `erf` takes it


def histogram_readout(histogram: HistogramGreedy) -> Readout:
    """[cells, actions]."""

    def arrays(batch: CompiledBatch) -> tuple[Floats]:
        q = np.empty((len(batch.cells), histogram.choices), np.float32)
        means(batch.forward(POLICY).outputs, histogram.centres, q)
        return (q,)

    return Readout(tensors=lambda batch: (histogram.values(batch.output(POLICY)),), arrays=arrays)


@dataclass(kw_only=True)
class HistogramObjective:
    """Its other fields are as `TDObjective` has them."""

    signals: ClassVar[tuple[str, ...]] = ("Loss", "Q", "Targets Beyond Range")

    action: Floats
    target: Floats
    weight: Floats
    errors: Doubles
    histogram: HistogramGreedy

    loss_checksum = 0x7E8BEAEE  # tests/test_seams.py prints it; see `core.pairing`

    def loss(self, batch: Batch) -> tuple[Tensor, ...]:
        bins, target = self.histogram, batch.send(self.target)[batch.index]
        centres, logits = batch.send(bins.centres), bins.logits(batch.output(POLICY))
        taken = batch.take(self.action).long()[:, :, None].expand(-1, 1, bins.bins)
        log_probs = logits.gather(1, taken)[:, 0].log_softmax(1)
        q, clipped = (log_probs.exp() * centres).sum(1), target.clamp(-bins.limit, bins.limit)
        batch.keep(q - clipped, out=self.errors)
        offsets = (centres - clipped[:, None]) / bins.width
        masses = ((offsets + 0.5) / SPREAD).erf() - ((offsets - 0.5) / SPREAD).erf()
        losses = -(masses * log_probs).sum(1) / masses.sum(1)
        return (
            (batch.send(self.weight) * losses).sum(),
            q.mean(),
            (clipped != target).float().mean(),
        )

    def gradient(self, batch: CompiledBatch, signals: Doubles) -> None:
        head, bins = batch.forward(POLICY), self.histogram
        signals[0], signals[1], signals[2] = cross_entropy(
            head.outputs,
            batch.cells,
            self.action,
            self.target[batch.index],
            self.weight,
            bins.choices,
            bins.centres,
            bins.limit,
            head.grads,
            self.errors,
        )


@kernel
def cross_entropy(
    outputs: Floats,
    cells: Ints,
    action: Floats,
    target: Floats,
    weight: Floats,
    choices: int,
    centres: Floats,
    limit: float,
    grads: Floats,
    errors: Doubles,
) -> tuple[float, float, float]:
    """Returns the loss, the mean value of the actions taken, and the share of targets clipped."""
    bins, width = len(centres), centres[1] - centres[0]
    logits, own, masses = np.empty(bins, np.float32), np.empty(bins, np.float32), np.empty(bins)
    is_dueling, loss, taken, beyond = outputs.shape[1] > choices * bins, 0.0, 0.0, 0
    for n in range(len(cells)):
        a, clipped = int(action.flat[cells[n]]), min(max(target[n], -limit), limit)
        shared_logits(outputs[n], choices, logits)
        top, total, mass, q = -np.inf, 0.0, 0.0, 0.0
        for i in range(bins):
            logits[i] += outputs[n, a * bins + i]
            top = max(top, logits[i])
        below = math.erf(((centres[0] - clipped) / width - 0.5) / SPREAD)
        for i in range(bins):
            own[i] = math.exp(np.float32(logits[i] - top))
            above = math.erf(((centres[i] - clipped) / width + 0.5) / SPREAD)
            masses[i], below = above - below, above
            total, mass = total + own[i], mass + masses[i]
        log_total = top + math.log(total)
        for i in range(bins):
            q += own[i] / total * centres[i]
            loss -= weight[n] * masses[i] / mass * (logits[i] - log_total)
            own[i] = weight[n] * (own[i] / total - masses[i] / mass)
        errors[n], taken, beyond = q - clipped, taken + q, beyond + (abs(target[n]) > limit)
        for other in range(choices + is_dueling):
            is_whole = other in (a, choices)
            share = np.float32(is_whole - (is_dueling and other < choices) / choices)
            row = grads[n, other * bins : (other + 1) * bins]
            for i in range(bins):
                row[i] = share * own[i]
    return loss, taken / len(cells), beyond / len(cells)
