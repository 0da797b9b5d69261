"""HL-Gauss (Imani and White 2018; Farebrother et al. 2024), as autograd and as kernels.

A target is spread over the bins as a Gaussian, and is learned by cross-entropy.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar, NamedTuple

import numpy as np

from briskrl.acting.distributions.histogram import HistogramGreedy, shared_logits
from briskrl.core.arrays import Doubles, Floats, Ints
from briskrl.core.model import Batch, Call
from briskrl.core.specs import POLICY
from briskrl.engines.compiled.shard import Shard
from briskrl.kernels.jit import kernel

if TYPE_CHECKING:
    from torch import Tensor

SPREAD = 0.75 * math.sqrt(2)  # the Gaussian's deviation in bins, as `erf` takes it


class _Binned(NamedTuple):
    action: Floats
    target: Floats
    weight: Floats
    errors: Doubles
    choices: int
    centres: Floats
    limit: float


@dataclass(kw_only=True)
class HistogramObjective:
    """Its other fields are as `TDObjective` has them."""

    signals: ClassVar[tuple[str, ...]] = ("Loss", "Q", "Targets Beyond Range")
    parts: ClassVar[tuple[tuple[str, ...], ...]] = ((POLICY,),)

    action: Floats
    target: Floats
    weight: Floats
    errors: Doubles
    histogram: HistogramGreedy

    loss_checksum = 0x2A5CF533  # tests/test_seams.py prints it; see `core.pairing`

    def loss(self, batch: Batch) -> tuple[Tensor, ...]:
        bins, target = self.histogram, batch.send(self.target[batch.rows])
        centres, logits = batch.send(bins.centres), bins.logits(batch.output(POLICY))
        taken = batch.take(self.action).long()[:, :, None].expand(-1, 1, bins.bins)
        log_probs = logits.gather(1, taken)[:, 0].log_softmax(1)
        q, clipped = (log_probs.exp() * centres).sum(1), target.clamp(-bins.limit, bins.limit)
        batch.keep(q - clipped, out=self.errors[batch.rows])
        offsets = (centres - clipped[:, None]) / bins.width
        masses = ((offsets + 0.5) / SPREAD).erf() - ((offsets - 0.5) / SPREAD).erf()
        losses = -(masses * log_probs).sum(1) / masses.sum(1)
        return (
            (batch.send(self.weight[batch.rows]) * losses).sum(),
            q.mean(),
            (clipped != target).float().mean(),
        )

    def gradient(self, cells: Ints, starts: Ints) -> Call:
        bins, arrays = self.histogram, (self.action.ravel(), self.target, self.weight, self.errors)
        return Call(_gradient, _Binned(*arrays, bins.choices, bins.centres, float(bins.limit)))


@kernel
def _gradient(shard: Shard, binned: _Binned) -> None:
    outputs, grads, cells, rows = shard.outputs, shard.grads, shard.cells, slice(shard.start, None)
    target, weight, errors = binned.target[rows], binned.weight[rows], binned.errors[rows]
    choices, centres, limit = binned.choices, binned.centres, binned.limit
    bins, width = len(centres), centres[1] - centres[0]
    logits, own, masses = np.empty(bins, np.float32), np.empty(bins, np.float32), np.empty(bins)
    is_dueling, loss, taken, beyond = outputs.shape[1] > choices * bins, 0.0, 0.0, 0
    for n in range(len(cells)):
        a, clipped = int(binned.action[cells[n]]), min(max(target[n], -limit), limit)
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
    signals = shard.signals
    signals[0], signals[1], signals[2] = loss, taken / shard.size, beyond / shard.size
