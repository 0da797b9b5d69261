"""Ape-X (Horgan et al. 2018) and R2D2 (Kapturowski et al. 2019).

Both are the Q agent with actors that run ahead of it, each with its own epsilon, and that give
their own steps a first priority. R2D2 adds a memory, trained on overlapping sequences.
"""

from typing import Annotated, ClassVar

import numpy as np
from msgspec import Meta

from briskrl.algorithms.q_learner import QSettings, find_returns, sequence_errors
from briskrl.core.arrays import Arrays, Shapes
from briskrl.core.learning import Windows
from briskrl.core.ranges import Count, Fraction, Weight
from briskrl.core.rollout import Rollout
from briskrl.core.specs import ModelSpec
from briskrl.kernels.q_learning import bootstrap, duel
from briskrl.replay import ring

_GOLDEN = (5**0.5 - 1) / 2


class ApeXSettings(QSettings, frozen=True, kw_only=True):
    is_asynchronous: ClassVar[bool] = True
    queue_size: Count | None = None
    replay_ratio: Annotated[float, Meta(gt=0, le=1000)] = 1.3
    target_every_updates: Count = 2500
    epsilon: Fraction = 0.4
    epsilon_spread: Weight = 7.0

    @property
    def periods(self) -> tuple[float, float]:
        update = self.minibatch_size / self.replay_ratio
        return update, update * self.target_every_updates

    def exploration(self, trained: int, horizon: int) -> float:
        return self.epsilon

    def importance(self, steps: int, horizon: int) -> float:
        return self.importance_exponent

    def epsilon_powers(self, envs: int) -> list[float]:
        """The paper's ladder, shuffled so that every process holds both bold and careful actors."""
        rungs = (np.arange(envs) * _GOLDEN % 1).argsort().argsort()
        return list(1 + self.epsilon_spread * rungs / max(envs - 1, 1))


class FirstErrors:
    """The actors' side: the error of each window that starts in a rollout, by the values that
    the actor had already worked out. A window stops short at the rollout's end.
    """

    def __init__(self, settings: ApeXSettings, spec: ModelSpec, length: int, width: int) -> None:
        self._settings = settings
        self._window = settings.window(bool(spec.memory))._replace(burn_in=0)
        self._starts = np.arange(length * width)
        self._heads = np.full(width, length)

    def shapes(self) -> Shapes:
        return {"errors": (self._starts.shape, "float64")}

    def work(self, rollout: Rollout, arrays: Arrays) -> None:
        s, window, starts, r = self._settings, self._window, self._starts, rollout
        unit, q = float(arrays["scaling"][1]), r.head.reshape(r.episode_step.size, -1).copy()
        if s.dueling:
            duel(q, r.value.reshape(-1, 1) / unit)
        cells, spans = (np.empty((len(starts), n), np.int64) for n in (sum(window), 2))
        ring.windows(starts, r.episode_step, r.last, self._heads, 0, 0, cells, spans)
        found = find_returns(s, Windows(starts, cells, spans, None), window, r, unit)
        later, targets = cells.take(found.ends.ravel()), np.empty(found.ends.size, np.float32)
        sums = (found.rewards.reshape(-1, 1), found.discounts.reshape(-1, 1))
        judged, mask = q[later], r.mask.reshape(q.shape)
        bootstrap(judged, judged, mask, later, *sums, s.rescale_values, targets)

        steps = cells[:, : window.length]
        errors = q[steps, r.action.take(steps).astype(int)] - targets.reshape(steps.shape)
        is_step = np.arange(window.length) < spans[:, 1:]
        arrays["errors"][:] = sequence_errors(errors, is_step, s.priority_mix)
