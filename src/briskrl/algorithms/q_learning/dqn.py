"""Deep Q-networks (Mnih et al. 2015): the Q learner, with a falling epsilon."""

from dataclasses import replace
from typing import Annotated

from msgspec import Meta

from briskrl.algorithms.definition import Algorithm
from briskrl.algorithms.q_learning.learner import QLearner
from briskrl.algorithms.q_learning.objective import TDObjective
from briskrl.algorithms.q_learning.settings import QSettings, q_networks
from briskrl.algorithms.settings import Needs, RunShape
from briskrl.core.distribution import Exploration
from briskrl.core.errors import InputError
from briskrl.core.ranges import Count, Floor, Fraction
from briskrl.core.schedule import ramp


class DQNSettings(QSettings):
    update_every_steps: Annotated[float, Meta(ge=0.01)] = 4.0
    target_every_steps: Count = 10_000
    epsilon_start: Fraction = 1.0
    epsilon_end: Fraction = 0.05
    epsilon_fraction: Floor = 0.1
    epsilon_steps: Count | None = None
    epsilon_hold: Count = 1

    clears = {"epsilon_fraction": "epsilon_steps"}

    @property
    def steps_per_update(self) -> float:
        return self.update_every_steps

    @property
    def steps_per_target_update(self) -> float:
        return self.target_every_steps

    def epsilon_at(self, steps_since_heatup: int, horizon: int) -> float:
        span = self.epsilon_steps or self.epsilon_fraction * horizon
        return ramp(self.epsilon_start, self.epsilon_end, steps_since_heatup, span)

    def importance(self, steps: int, horizon: int) -> float:
        return ramp(self.importance_exponent, 1.0, steps, horizon)

    def needs(self, run: RunShape) -> Needs:
        if self.epsilon_hold > run.rollout_length:
            raise InputError(
                f"epsilon_hold must be at most rollout_length, which is {run.rollout_length}."
            )
        exploration = Exploration(powers=[1.0] * run.num_envs, hold=self.epsilon_hold)
        return replace(super().needs(run), exploration=exploration)


DQN = Algorithm(
    name="dqn",
    presets="dqn",
    settings=DQNSettings,
    learner=QLearner,
    objectives=(TDObjective,),
    actions=("discrete",),
    design=q_networks,
)
