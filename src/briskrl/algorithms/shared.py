"""The settings that every algorithm has."""

from msgspec import Struct

from briskrl.core.ranges import Floor, Fraction, Positive
from briskrl.core.specs import Optimizer


class LearnerSettings(Struct, frozen=True, kw_only=True):
    gamma: Fraction = 0.99
    optimizer: Optimizer = "adam"
    optimizer_epsilon: Positive = 1e-5
    learning_rate: Positive = 3e-4
    learning_rate_floor: Floor = 1.0
    max_grad_norm: Positive | None = 0.5
    normalize_observations: bool = False
    normalize_values: bool = False
