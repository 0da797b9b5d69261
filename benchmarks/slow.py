"""An environment with a known cost, for the benchmark of Ray."""

import time
from typing import Any

import gymnasium


class Slow(gymnasium.Wrapper):
    """CartPole, asleep for `seconds` in each step."""

    def __init__(self, seconds: float) -> None:
        super().__init__(gymnasium.make("CartPole-v1"))
        self.seconds = seconds

    def step(self, action: Any) -> Any:
        time.sleep(self.seconds)
        return super().step(action)
