"""Gymnasium tasks with one thing wrong."""

import time
from typing import Any

import gymnasium
import numpy as np


class Broken(gymnasium.Wrapper[Any, Any, Any, Any]):
    def __init__(
        self,
        id: str,
        rewards: float = 1.0,
        observations: float = 1.0,
        deaf_after: float = np.inf,
        deafness: str = "fixed",
        sleep: float = 0.0,
    ) -> None:
        """Rewards and observations are multiplied. After `deaf_after` steps of its own, it takes
        one `fixed` action, or `random` ones that no seed repeats, whatever it is given.
        """
        super().__init__(gymnasium.make(id))
        self._factors, self._sleep = (rewards, np.float32(observations)), sleep
        self._left, self._deafness = deaf_after, deafness
        self.action_space.seed(0)
        self._fixed = self.action_space.sample()

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        observation, info = self.env.reset(seed=seed, options=options)
        return observation * self._factors[1], info

    def step(self, action: Any) -> Any:
        self._left -= 1
        if self._left < 0:
            action = self._fixed if self._deafness == "fixed" else self.action_space.sample()
        if self._sleep:
            time.sleep(self._sleep)
        observation, reward, *rest = self.env.step(action)
        return observation * self._factors[1], float(reward) * self._factors[0], *rest
