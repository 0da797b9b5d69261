"""Sparse goal environments, which random play all but never solves."""

import gymnasium
import numpy as np
from gymnasium import spaces


class GoalTask(gymnasium.Env):
    def look(self):
        keys = ("observation", "achieved_goal", "desired_goal")
        return dict(zip(keys, (self.place.copy(), self.place.copy(), self.goal), strict=True))

    def outcome(self, length):
        self.count += 1
        reward = float(self.compute_reward(self.place, self.goal, {}))
        return self.look(), reward, False, self.count == length, {"is_success": reward == 0}


def goal_space(space):
    return spaces.Dict(observation=space, achieved_goal=space, desired_goal=space)


class Reach(GoalTask):
    """A point must come within `radius` of the goal, and stay. Any other step costs 1."""

    def __init__(self, size=4, radius=0.2, length=12):
        self.radius, self.length = radius, length
        self.action_space = spaces.Box(-1, 1, (size,))
        self.observation_space = goal_space(spaces.Box(-2, 2, (size,)))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        draws = self.np_random.uniform(-1, 1, (2, *self.action_space.shape))
        (self.place, self.goal), self.count = np.float32(draws), 0
        return self.look(), {}

    def step(self, action):
        self.place = np.clip(self.place + action / 4, -2, 2)
        return self.outcome(self.length)

    def compute_reward(self, achieved, desired, info):
        return -1.0 * (np.linalg.norm(achieved - desired, axis=-1) > self.radius)


class Bits(GoalTask):
    """Flip bits until they match the goal's. The last action flips none."""

    def __init__(self, size=12):
        self.size, self.action_space = size, spaces.Discrete(size + 1)
        self.observation_space = goal_space(spaces.MultiBinary(size))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place, self.goal = self.np_random.integers(2, size=(2, self.size), dtype=np.int8)
        self.count = 0
        return self.look(), {}

    def step(self, action):
        self.place[action : action + 1] ^= 1
        return self.outcome(self.size)

    def compute_reward(self, achieved, desired, info):
        return -1.0 * (achieved != desired).any(-1)
