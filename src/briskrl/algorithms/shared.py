"""The settings that every algorithm has."""

from msgspec import Struct

from briskrl.core.ranges import Count, Floor, Positive
from briskrl.core.schedule import decay
from briskrl.core.specs import Optimizer


class LearnerSettings(Struct, frozen=True, kw_only=True):
    optimizer: Optimizer = "adam"
    optimizer_epsilon: Positive = 1e-5
    learning_rate: Positive = 3e-4
    learning_rate_floor: Floor = 1.0
    learning_rate_steps: Count | None = None
    max_grad_norm: Positive | None = 0.5
    normalize_observations: bool = False
    mute_slow_pixels: bool = False

    @property
    def is_asynchronous(self) -> bool:
        """Whether actors go on while the learner learns."""
        return False

    def rate(self, steps: int, horizon: int) -> float:
        span = self.learning_rate_steps or horizon
        return decay(self.learning_rate, self.learning_rate_floor, steps, span)
