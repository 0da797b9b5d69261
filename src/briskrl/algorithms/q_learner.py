"""The one Q learner. Its options are the target network (Mnih et al. 2015), double Q (van Hasselt
et al. 2016), n-step returns and prioritised replay (Schaul et al. 2016).
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated, Literal, NamedTuple

import numpy as np
from msgspec import Meta

from briskrl.algorithms.shared import LearnerSettings
from briskrl.core.arrays import Doubles, Ints
from briskrl.core.learning import Minibatch, QTargets, Window, Windows
from briskrl.core.protocols import Buffer, QEngine
from briskrl.core.ranges import Count, Floor, Fraction
from briskrl.core.scaling import Scaling
from briskrl.kernels.q_learning import bootstrap, n_step

if TYPE_CHECKING:
    from torch import Tensor

Span = Annotated[int, Meta(ge=1, le=1000)]
_DRAWN_AT_ONCE = 256  # steps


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


class _Returns(NamedTuple):
    """[windows, length]: a target is `rewards` + `discounts` * the value at `ends`."""

    rewards: Doubles
    discounts: Doubles
    ends: Ints  # places in the windows' cells, counted flat


class QLearner:
    signals: tuple[str, ...] = ("Loss", "Grads (unclipped)", "Q", "Learning Rate")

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
        self._even = np.full(self._count, 1 / self._count, np.float32)
        self._flat = (replay.reward.ravel(), replay.terminal.ravel())
        self._mask = replay.mask.reshape(replay.age.size, -1)
        # While the target network and the priorities stand still, one draw serves many updates.
        is_steady = not (s.prioritized or self._has_memory)
        self.most_at_once = max(1, _DRAWN_AT_ONCE // self._count) if is_steady else 1

    def update(self, count: int, rate: float, importance: float) -> list[tuple[float, ...]]:
        """Makes up to `most_at_once` updates, and returns a row of `signals` for each."""
        s, replay, unit = self._settings, self.replay, float(self._scaling.value[1])
        windows = replay.sample(count * self._count, self._window, importance)
        shape = (len(windows.starts), self._window.length)
        found = _Returns(np.empty(shape), np.empty(shape), np.empty(shape, np.int64))
        reach = (windows.cells, windows.spans, self._window.burn_in, s.n_step)
        n_step(*reach, *self._flat, s.gamma, unit, found.rewards, found.discounts, found.ends)
        rows: list[tuple[float, ...]] = []
        for minibatch, targets in (self._runs if self._has_memory else self._steps)(windows, found):
            errors = np.empty(len(minibatch.cells))
            total, norm, q = self.engine.fit(
                replay, minibatch, targets, loss, s.loss == "huber", rate, errors
            )
            rows.append((total, norm, q * unit, rate))
        if s.prioritized:
            if (lengths := minibatch.lengths) is not None:
                counted = np.abs(errors) * (targets.weight > 0)
                errors = np.maximum.reduceat(counted, np.cumsum(lengths) - lengths)
            replay.prioritize(windows.starts, errors)
        return rows

    def _steps(self, windows: Windows, found: _Returns) -> Iterator[tuple[Minibatch, QTargets]]:
        later = windows.cells.take(found.ends[:, 0])
        judged = self.engine.values(self.replay, Minibatch(later), target=True)
        weights = self._even
        if windows.weights is not None:
            weights = (weights * windows.weights).astype(np.float32)
        targets = np.empty(len(later), np.float32)
        is_double = self._settings.double
        if not is_double:
            bootstrap(judged, judged, self._mask, later, *found[:2], targets)
        for start in range(0, len(later), self._count):
            part = slice(start, start + self._count)
            if is_double:  # the online network chooses, as it stands after the update before
                chooser = self.engine.values(self.replay, Minibatch(later[part]), target=False)
                sums = (found.rewards[part], found.discounts[part])
                bootstrap(chooser, judged[part], self._mask, later[part], *sums, targets[part])
            yield Minibatch(windows.starts[part]), QTargets(targets[part], weights)

    def _runs(self, windows: Windows, found: _Returns) -> Iterator[tuple[Minibatch, QTargets]]:
        """With memory, a whole window is played through, from the state stored at its start."""
        burn_in, length, _ = self._window
        columns, (first, final) = np.arange(sum(self._window)), windows.spans.T[:, :, None]
        is_real = (first <= columns) & (columns <= final)
        is_trained = (burn_in <= columns) & (columns < np.minimum(final, burn_in + length))
        runs = Minibatch(windows.cells[is_real], is_real.sum(1))
        later = (is_real.cumsum() - 1).take(found.ends.ravel())
        judged = chooser = self.engine.values(self.replay, runs, target=True)[later]
        if self._settings.double:
            chooser = self.engine.values(self.replay, runs, target=False)[later]
        values = np.empty(len(later), np.float32)
        sums = (found.rewards.reshape(-1, 1), found.discounts.reshape(-1, 1))
        bootstrap(chooser, judged, self._mask, runs.cells[later], *sums, values)

        targets, weights = np.zeros((2, *is_real.shape), np.float32)
        targets[:, burn_in : burn_in + length] = values.reshape(-1, length)
        weights[:] = is_trained / is_trained.sum()
        if windows.weights is not None:
            weights *= windows.weights[:, None]
        yield runs, QTargets(targets[is_real], weights[is_real])
