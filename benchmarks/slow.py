"""An environment with a known cost, for the layout benchmark."""

import time
from typing import Any

import gymnasium


class Slow(gymnasium.Wrapper):
    """CartPole at 1 ms a step, spent either computing or asleep."""

    def __init__(self, sleeps: bool) -> None:
        super().__init__(gymnasium.make("CartPole-v1"))
        self.sleeps = sleeps

    def step(self, action: Any) -> Any:
        until = time.process_time() + 1e-3
        if self.sleeps:
            time.sleep(1e-3)
        while not self.sleeps and time.process_time() < until:
            pass
        return super().step(action)
