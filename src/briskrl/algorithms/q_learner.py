"""The one Q learner. Its options are the target network (Mnih et al. 2015), double Q (van Hasselt
et al. 2016), n-step returns and prioritised replay (Schaul et al. 2016).
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated, Literal

import numpy as np
from msgspec import Meta

from briskrl.algorithms.shared import LearnerSettings
from briskrl.core.arrays import Floats, Ints
from briskrl.core.learning import Minibatch, QTargets, Window, Windows
from briskrl.core.protocols import Buffer, QEngine
from briskrl.core.ranges import Count, Floor, Fraction
from briskrl.core.scaling import Scaling
from briskrl.kernels.q_learning import bootstrap, n_step

if TYPE_CHECKING:
    from torch import Tensor

Span = Annotated[int, Meta(ge=1, le=1000)]


class QSettings(LearnerSettings, frozen=True, kw_only=True):
    minibatch_size: Annotated[int, Meta(ge=1, le=65536)] = 32
    n_step: Span = 1
    double: bool = False
    dueling: bool = False
    loss: Literal["huber", "squared"] = "huber"
    target_tau: Floor = 1.0
    replay_steps: Count = 1_000_000
    prioritized: bool = False
    priority_exponent: Floor = 0.6
    importance_exponent: Fraction = 0.4
    sequence_length: Span = 8
    burn_in: Annotated[int, Meta(ge=0, le=1000)] = 8


def loss(error: Tensor, weight: Tensor, huber: bool) -> Tensor:
    """Half the squared error or, with `huber`, its straight continuation past an error of 1."""
    pull = error.clamp(-1, 1) if huber else error
    return (weight * pull * (error - 0.5 * pull)).sum()


class QLearner:
    def __init__(
        self, settings: QSettings, engine: QEngine, replay: Buffer, scaling: Scaling
    ) -> None:
        s = self._settings = settings
        self.engine = engine
        self.replay = replay
        self._scaling = scaling
        self._has_memory = bool(replay.memory.size)
        burn_in, length = (s.burn_in, s.sequence_length) if self._has_memory else (0, 1)
        self._window = Window(burn_in, length, s.n_step)
        # `minibatch_size` counts steps, with memory or without.
        self._count = -(-s.minibatch_size // length)
        self._returns, self._discounts = np.zeros((2, self._count, length))
        self._ends = np.zeros((self._count, length), np.int64)
        self._origins = np.arange(self._count)[:, None] * sum(self._window)
        self._even = np.full(self._count, 1 / self._count, np.float32)
        self._flat = (replay.reward.ravel(), replay.terminal.ravel())
        self._mask = replay.mask.reshape(replay.age.size, -1)

    def update(self, rate: float, importance: float) -> tuple[float, float, float]:
        """Returns the loss, the gradient's norm, and the mean value of the actions taken."""
        s, replay, unit = self._settings, self.replay, float(self._scaling.value[1])
        windows = replay.sample(self._count, self._window, importance)
        reach = (windows.cells, windows.spans, self._window.burn_in, s.n_step)
        n_step(*reach, *self._flat, s.gamma, self._returns, self._discounts, self._ends)
        self._returns /= unit
        minibatch, targets = (self._runs if self._has_memory else self._steps)(windows)
        errors = np.empty(len(minibatch.cells))
        total, norm, q = self.engine.fit(
            replay, minibatch, targets, loss, s.loss == "huber", rate, errors
        )
        if s.prioritized:
            if (lengths := minibatch.lengths) is not None:
                counted = np.abs(errors) * (targets.weight > 0)
                errors = np.maximum.reduceat(counted, np.cumsum(lengths) - lengths)
            replay.prioritize(windows.starts, errors)
        return total, norm, q * unit

    def _steps(self, windows: Windows) -> tuple[Minibatch, QTargets]:
        later = Minibatch(windows.cells.take(self._origins + self._ends).ravel())
        weights = self._even if windows.weights is None else self._even * windows.weights
        targets = QTargets(
            self._targets(later, slice(None)), weights.astype(np.float32, copy=False)
        )
        return Minibatch(windows.starts), targets

    def _runs(self, windows: Windows) -> tuple[Minibatch, QTargets]:
        """With memory, a whole window is played through, from the state stored at its start."""
        burn_in, length, _ = self._window
        columns, (first, final) = np.arange(sum(self._window)), windows.spans.T[:, :, None]
        is_real = (first <= columns) & (columns <= final)
        is_trained = (burn_in <= columns) & (columns < np.minimum(final, burn_in + length))
        runs = Minibatch(windows.cells[is_real], is_real.sum(1))
        places = (is_real.cumsum() - 1).take(self._origins + self._ends).ravel()
        targets, weights = np.zeros((2, *is_real.shape), np.float32)
        targets[:, burn_in : burn_in + length] = self._targets(runs, places).reshape(-1, length)
        weights[:] = is_trained / is_trained.sum()
        if windows.weights is not None:
            weights *= windows.weights[:, None]
        return runs, QTargets(targets[is_real], weights[is_real])

    def _targets(self, later: Minibatch, places: Ints | slice) -> Floats:
        """Each return bootstraps from the cell at its place in `later`."""
        judge = chooser = self.engine.values(self.replay, later, target=True)[places]
        if self._settings.double:
            chooser = self.engine.values(self.replay, later, target=False)[places]
        targets = np.empty(len(judge), np.float32)
        parts = (self._returns.ravel(), self._discounts.ravel())
        bootstrap(chooser, judge, self._mask, later.cells[places], *parts, targets)
        return targets
