"""Deep Q-networks (Mnih et al. 2015): the Q learner, with a falling epsilon."""

from dataclasses import replace
from typing import Annotated

from msgspec import Meta

from briskrl.algorithms.definition import Algorithm
from briskrl.algorithms.q_learning.function import OBJECTIVES
from briskrl.algorithms.q_learning.learner import QLearner
from briskrl.algorithms.q_learning.settings import EpsilonSettings, QSettings, q_networks
from briskrl.algorithms.settings import Needs, RunShape, ramp
from briskrl.core.ranges import Count, Span


class DQNSettings(EpsilonSettings, QSettings):
    update_every_steps: Annotated[float, Meta(ge=0.01)] = 4.0
    target_every_steps: Count = 10_000
    rollouts_at_once: Span = 1

    @property
    def steps_per_update(self) -> float:
        return self.update_every_steps

    @property
    def steps_per_target_update(self) -> float:
        return self.target_every_steps

    def importance(self, steps: int, horizon: int) -> float:
        return ramp(self.importance_exponent, 1.0, steps, horizon)

    def needs(self, run: RunShape) -> Needs:
        is_plain = self.is_replay_plain and not (self.munchausen or self.value_bins)
        return replace(
            super().needs(run),
            exploration=self.exploration(run),
            rollouts_at_once=self.rollouts_at_once if is_plain else 1,
        )


DQN = Algorithm(
    name="dqn",
    presets="dqn",
    settings=DQNSettings,
    learner=QLearner,
    objectives=OBJECTIVES,
    actions=("discrete",),
    design=q_networks,
)
