"""A tour of random cities in the unit square. The score is minus its length."""

import gymnasium
import numpy as np
from gymnasium import spaces


class Tour(gymnasium.Env):
    """A row is a city that is left: its offset and distance from here, and from the first city."""

    def __init__(self, cities=20):
        self.count, self.action_space = cities, spaces.Discrete(cities - 1)
        rows = spaces.Box(-2, 2, (cities - 1, 6), np.float32)
        self.observation_space = spaces.Dict(
            cities=rows, action_mask=spaces.MultiBinary(cities - 1)
        )

    def _seen(self):
        rows = np.hstack([self.ways[self.here, 1:], self.ways[0, 1:]]) * self.left[:, None]
        return {"cities": rows, "action_mask": self.left.copy()}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        places = self.np_random.random((self.count, 2))
        offsets = places[None] - places[:, None]
        self.ways = np.dstack([offsets, np.linalg.norm(offsets, axis=2)]).astype(np.float32)
        self.here, self.left, self.visited = 0, np.ones(self.count - 1, np.int8), 1
        return self._seen(), {}

    def step(self, action):
        length = self.ways[self.here, action + 1, 2]
        self.here, self.left[action], self.visited = action + 1, 0, self.visited + 1
        is_over = self.visited == self.count
        return (
            self._seen(),
            -float(length + is_over * self.ways[self.here, 0, 2]),
            is_over,
            False,
            {},
        )


def nearest(observation):
    return int(np.argmin(np.where(observation["action_mask"], observation["cities"][:, 2], 9)))
