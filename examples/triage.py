"""A repair queue: one engineer, and a list of machines that lose money until they are mended."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

Table = NDArray[np.float32]


class Triage(gymnasium.Env[Any, np.int64]):
    """A row is a broken machine: the hours that it takes to mend, and what it loses in an hour."""

    def __init__(self, machines: int = 8) -> None:
        self.machines = machines
        self.observation_space = spaces.Sequence(spaces.Box(0, 10, (2,)), stack=True)
        self.action_space = spaces.Discrete(machines)  # a place in the list

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Table, dict[str, Any]]:
        super().reset(seed=seed)
        self.broken = self.np_random.uniform(1, 10, (self.machines, 2)).astype(np.float32)
        return self.broken, {}

    def step(self, action: np.int64) -> tuple[Table, float, bool, bool, dict[str, Any]]:
        loss = float(self.broken[action, 0] * self.broken[:, 1].sum())
        self.broken = np.delete(self.broken, action, axis=0)
        return self.broken, -loss, not len(self.broken), False, {}


def costliest_first(observation: Table) -> int:
    return int(observation[:, 1].argmax())
