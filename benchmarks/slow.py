"""An environment with a known cost, for the layout benchmark."""

import time
from typing import Any

import gymnasium


class Slow(gymnasium.Wrapper):
    """CartPole at `seconds` a step, spent either computing or asleep."""

    def __init__(self, sleeps: bool, seconds: float = 1e-3) -> None:
        super().__init__(gymnasium.make("CartPole-v1"))
        self.sleeps = sleeps
        self.seconds = seconds

    def step(self, action: Any) -> Any:
        until = time.process_time() + self.seconds
        if self.sleeps:
            time.sleep(self.seconds)
        while not self.sleeps and time.process_time() < until:
            pass
        return super().step(action)
