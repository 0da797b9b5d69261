"""A heater with an energy budget: the problem that the manual's how-tos use."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

Vector = NDArray[np.float32]
DAYS = {"train": range(300), "val": range(300, 365)}


class Heater(gymnasium.Env[Any, Vector]):
    """Keeps a room near 20 degrees for 24 hours. No sensor shows how fast the room leaks heat."""

    observation_space = spaces.Dict(policy=spaces.Box(-50, 50, (3,)), critic=spaces.Box(0, 1, (1,)))
    action_space = spaces.Box(0, 3, (1,))  # kW

    def __init__(self, split: str = "train") -> None:
        self.days = DAYS[split]

    def _seen(self) -> dict[str, Vector]:
        sensed = np.array([self.room, self.outside, self.hour], np.float32)
        return {"policy": sensed, "critic": np.array([self.leak], np.float32)}

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[dict[str, Vector], dict[str, Any]]:
        super().reset(seed=seed)
        day = np.random.default_rng(self.np_random.choice(self.days))
        self.outside, self.leak = day.uniform(0, 12), day.uniform(0.05, 0.15)
        self.room, self.hour = 18.0, 0
        return self._seen(), {}

    def step(self, action: Vector) -> tuple[dict[str, Vector], float, bool, bool, dict[str, Any]]:
        power, self.hour = float(action[0]), self.hour + 1
        self.room += power - self.leak * (self.room - self.outside)
        info = {"kwh": power, "cold_hours": self.room < 16}
        return self._seen(), -((self.room - 20) ** 2), self.hour == 24, False, info


def thermostat(observation: dict[str, Vector]) -> Vector:
    """Set low enough to stay within 28 kWh a day."""
    return np.array([2.0 * (observation["policy"][0] < 17)], np.float32)
