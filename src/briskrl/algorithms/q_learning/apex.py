"""Ape-X (Horgan et al. 2018) and R2D2 (Kapturowski et al. 2019).

Both are the Q learner with actors that run ahead of it, each with its own epsilon, and that give
their own steps a first priority. R2D2's presets add a memory, trained on overlapping sequences.
"""

from dataclasses import replace
from typing import Annotated

import numpy as np
from msgspec import Meta

from briskrl.algorithms.definition import Algorithm
from briskrl.algorithms.q_learning.function import OBJECTIVES, acted_values
from briskrl.algorithms.q_learning.learner import QLearner
from briskrl.algorithms.q_learning.settings import QSettings, q_networks
from briskrl.algorithms.q_learning.targets import bootstrap, sequence_errors
from briskrl.algorithms.returns import n_step_returns
from briskrl.algorithms.settings import Needs, RunShape, queue_depth
from briskrl.algorithms.setup import Setup
from briskrl.core.arrays import Arrays, Shapes
from briskrl.core.distribution import Exploration
from briskrl.core.ranges import Count, Fraction, Weight
from briskrl.core.rollout import Rollout
from briskrl.replay import ring
from briskrl.replay.buffer import Windows

_GOLDEN = (5**0.5 - 1) / 2


class ApeXSettings(QSettings):
    queue_size: Count | None = None
    replay_ratio: Annotated[float, Meta(gt=0, le=1000)] = 1.3
    target_every_updates: Count = 2500
    epsilon: Fraction = 0.4
    epsilon_spread: Weight = 7.0

    @property
    def steps_per_update(self) -> float:
        return self.minibatch_size / self.replay_ratio

    @property
    def steps_per_target_update(self) -> float:
        return self.steps_per_update * self.target_every_updates

    def epsilon_at(self, steps_since_heatup: int, horizon: int) -> float:
        return self.epsilon

    def epsilon_powers(self, envs: int) -> list[float]:
        """The paper's ladder, shuffled so that every process holds both bold and careful actors."""
        rungs = (np.arange(envs) * _GOLDEN % 1).argsort().argsort()
        return list(1 + self.epsilon_spread * rungs / max(envs - 1, 1))

    def needs(self, run: RunShape) -> Needs:
        return replace(
            super().needs(run),
            is_asynchronous=True,
            queue_depth=queue_depth(self.queue_size, run.num_envs),
            exploration=Exploration(powers=self.epsilon_powers(run.num_envs)),
        )


class FirstErrors:
    """The actors' side: the error of each window that starts in a rollout, by the values that
    the actor had already worked out. A window stops short at the rollout's end.
    """

    def __init__(self, setup: Setup, width: int) -> None:
        self._settings: ApeXSettings = setup.settings
        self._window = self._settings.window(setup.shape.has_memory)._replace(burn_in=0)
        self._starts = np.arange(setup.shape.rollout_length * width)
        self._heads = np.full(width, setup.shape.rollout_length)

    def shapes(self) -> Shapes:
        return {"errors": (self._starts.shape, "float64")}

    def work(self, rollout: Rollout, arrays: Arrays) -> None:
        s, window, starts, r = self._settings, self._window, self._starts, rollout
        q = acted_values(r, unit := float(arrays["scaling"][1]))
        cells, spans = (np.empty((len(starts), n), np.int64) for n in (sum(window), 2))
        ring.windows(starts, r.episode_step, r.last, self._heads, 0, 0, cells, spans)
        returns = n_step_returns(r, Windows(starts, cells, spans, None), window, s.gamma, unit)
        later, targets = cells.take(returns.ends.ravel()), np.empty(returns.ends.size, np.float32)
        rewards, discounts = returns.rewards.reshape(-1, 1), returns.discounts.reshape(-1, 1)
        q_later = q[later]
        bootstrap(q_later, q_later, r.by_cell.mask, later, rewards, discounts, *s.backup, targets)

        steps = cells[:, : window.length]
        errors = q[steps, r.action.take(steps).astype(int)] - targets.reshape(steps.shape)
        is_step = np.arange(window.length) < spans[:, 1:]
        arrays["errors"][:] = sequence_errors(errors, is_step, s.priority_mix)


def first_errors(setup: Setup, width: int) -> FirstErrors | None:
    return FirstErrors(setup, width) if setup.settings.prioritized else None


APEX = Algorithm(
    name="apex",
    presets="apex",
    settings=ApeXSettings,
    learner=QLearner,
    objectives=OBJECTIVES,
    actions=("discrete",),
    design=q_networks,
    postprocess=first_errors,
)
R2D2 = replace(APEX, name="r2d2", presets="r2d2")
