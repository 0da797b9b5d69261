"""Orders jobs on one machine, with set-ups between families. The score is minus weighted tardiness.

A job is a row: its time, weight, slack, the set-up that it would need now, and its family, one-hot.
Finished jobs are rows of zeros, and are masked. The action is a row's index.
"""

import gymnasium
import numpy as np
from gymnasium import spaces

FAMILIES, SETUP = 4, 8.0
ROW = spaces.Box(-np.inf, np.inf, (4 + FAMILIES,), np.float32)


class Jobs(gymnasium.Env):
    def __init__(self, jobs=20):
        self.count, self.action_space = jobs, spaces.Discrete(jobs)
        rows = spaces.Box(-np.inf, np.inf, (jobs, *ROW.shape), np.float32)
        self.observation_space = spaces.Dict(jobs=rows, action_mask=spaces.MultiBinary(jobs))

    def _rows(self):
        setups = SETUP * (self.families != self.family)
        columns = [self.times, self.weights, self.dues - self.now - self.times, setups]
        return np.column_stack([*columns, np.eye(FAMILIES)[self.families]]).astype(np.float32)

    def _seen(self):
        return {"jobs": self._rows() * self.left[:, None], "action_mask": self.left.astype(np.int8)}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        rng, n = self.np_random, self.count
        self.times, self.weights = rng.integers(1, 21, n), rng.integers(1, 11, n)
        self.families, self.dues = (
            rng.integers(FAMILIES, size=n),
            rng.uniform(0.15, 0.9, n) * self.times.sum(),
        )
        self.left, self.now, self.family = np.ones(n, bool), 0.0, 0
        return self._seen(), {}

    def step(self, action):
        assert self.left[action]
        self.now += self.times[action] + SETUP * (self.families[action] != self.family)
        self.left[action], self.family = False, self.families[action]
        late = self.weights[action] * max(self.now - self.dues[action], 0.0)
        return self._seen(), -float(late), not self.left.any(), False, {}


def rule(observation, k1=3.0, k2=0.7):
    """Apparent tardiness cost with set-ups (Lee, Bhaskaran and Pinedo 1997), tuned for 20 jobs."""
    times, weights, slacks, setups = observation["jobs"][:, :4].T
    left = times > 0
    urgency = -np.maximum(slacks, 0) / (k1 * times[left].mean()) - setups / (k2 * SETUP)
    return int(np.argmax(np.where(left, weights / np.maximum(times, 1) * np.exp(urgency), -1)))


def rule_50(observation):
    """The same, tuned for 50 jobs."""
    return rule(observation, k1=6.0)
