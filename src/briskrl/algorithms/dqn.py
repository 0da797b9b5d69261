"""Deep Q-networks (Mnih et al. 2015): the Q agent, with periods in steps and a falling epsilon."""

from typing import Annotated

from msgspec import Meta

from briskrl.algorithms.q_learner import QSettings
from briskrl.core.ranges import Count, Floor, Fraction
from briskrl.core.schedule import ramp


class DQNSettings(QSettings, frozen=True, kw_only=True):
    update_every_steps: Annotated[float, Meta(ge=0.01)] = 4.0
    target_every_steps: Count = 10_000
    epsilon_start: Fraction = 1.0
    epsilon_end: Fraction = 0.05
    epsilon_fraction: Floor = 0.1
    epsilon_steps: Count | None = None
    epsilon_hold: Count = 1

    @property
    def periods(self) -> tuple[float, float]:
        return self.update_every_steps, self.target_every_steps

    def exploration(self, trained: int, horizon: int) -> float:
        span = self.epsilon_steps or self.epsilon_fraction * horizon
        return ramp(self.epsilon_start, self.epsilon_end, trained, span)

    def importance(self, steps: int, horizon: int) -> float:
        return ramp(self.importance_exponent, 1.0, steps, horizon)

    def epsilon_powers(self, envs: int) -> list[float]:
        return [1.0] * envs
