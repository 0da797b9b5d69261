"""Tiny tasks on which an untuned recipe goes wrong."""

import gymnasium
import numpy as np
from gymnasium import spaces


class Raffle(gymnasium.Env):
    """A ticket wins 50 once in 25 draws, which is worth 2. Keeping the money is worth 0.75.

    If it `is_local`, tickets win only where the first number is over a half.
    """

    observation_space, action_space = spaces.Box(0, 1, (2,)), spaces.Discrete(2)

    def __init__(self, is_local=False):
        self.is_local = is_local

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.seen = self.np_random.random(2, np.float32)
        return self.seen, {}

    def step(self, action):
        can_win = self.seen[0] > 0.5 or not self.is_local
        prize = 50.0 * (self.np_random.integers(25) == 0) * can_win
        return np.zeros(2, np.float32), 0.75 if action == 0 else prize, True, False, {}


class Aim(gymnasium.Env):
    """The action should be `reach` times the observation. A miss costs its square, or a bell's."""

    observation_space = spaces.Box(-1, 1, (2,))

    def __init__(self, bound=1000, reach=1, bell=False):
        self.action_space, self.reach, self.bell = spaces.Box(-bound, bound, (2,)), reach, bell

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.mark = self.np_random.uniform(-1, 1, 2).astype(np.float32)
        return self.mark, {}

    def step(self, action):
        miss = float(np.square(action / self.reach - self.mark).sum())
        return self.mark, np.expm1(-miss) if self.bell else -miss, True, False, {}


class Stake(gymnasium.Env):
    """It pays to stake all 50 on the side that is shown, less a fee. The sums are large."""

    observation_space, action_space = spaces.Box(-1, 1, (1,)), spaces.Box(-50, 50, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.odds = self.np_random.uniform(-1, 1, 1).astype(np.float32)
        return self.odds, {}

    def step(self, action):
        stake = float(action[0])
        return self.odds, 1000 * stake * float(self.odds[0]) - 50 * abs(stake), True, False, {}


class Ledge(gymnasium.Env):
    """Each step costs about 1, less any wage. Three steps to the right fall off, and end it."""

    observation_space, action_space = spaces.Box(-1, 3, (1,)), spaces.Discrete(2)

    def __init__(self, wage=0.0):
        self.wage = wage

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place = self.count = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.place, self.count = max(self.place + 2 * int(action) - 1, 0), self.count + 1
        reward = self.wage - 0.5 - self.np_random.random()
        return np.float32([self.place]), reward, self.place == 3, self.count == 50, {}


class Thermostat(gymnasium.Env):
    """Its one reading lies near 1,000. It pays to heat below that, and it only ever times out."""

    observation_space, action_space = spaces.Box(0, 2000, (1,)), spaces.Discrete(2)

    def read(self):
        self.is_cold = self.np_random.random() < 0.5
        return np.float32([1000 + self.np_random.uniform(0.1, 1) * (-1) ** self.is_cold])

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.count = 0
        return self.read(), {}

    def step(self, action):
        reward, self.count = (action == self.is_cold) / 10, self.count + 1
        return self.read(), reward, False, self.count == 10, {}


class Barge(gymnasium.Env):
    """Rowing costs, and only a long steady pull reaches the far bank, which pays 10."""

    observation_space, action_space = spaces.Box(-1, 1, (1,)), spaces.Box(-1, 1, (1,))

    def __init__(self, width=35):
        self.width = width

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place, self.count = np.zeros(1, np.float32), 0
        return self.place, {}

    def step(self, action):
        self.place, self.count = (self.place + action / self.width).clip(-1, 1), self.count + 1
        has_landed = bool(self.place[0] == 1)
        return self.place, 10 * has_landed - action[0] ** 2 / 20, has_landed, self.count == 100, {}
