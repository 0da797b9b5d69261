"""Stock and prices. Each rule's numbers are the best of a grid, on other seeds than are scored."""

import gymnasium
import numpy as np
from gymnasium import spaces


class Inventory(gymnasium.Env):
    """Orders arrive after 4 days, and demand that finds no stock is lost (Zipkin 2008)."""

    DAYS, LEAD_TIME, DEMAND, HOLDING_COST, LOST_SALE_COST = 100, 4, 5.0, 1.0, 4.0
    observation_space = spaces.Box(0, np.inf, (LEAD_TIME,), np.float32)
    action_space = spaces.Discrete(13)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.demands = self.np_random.poisson(self.DEMAND, self.DAYS).tolist()
        self.stock, self.coming = 5, [5] * (self.LEAD_TIME - 1)
        return np.array([self.stock, *self.coming], np.float32), {}

    def step(self, action):
        left = self.stock - self.demands.pop()
        cost = self.HOLDING_COST * max(left, 0) + self.LOST_SALE_COST * max(-left, 0)
        self.coming.append(int(action))
        self.stock = max(left, 0) + self.coming.pop(0)
        return np.array([self.stock, *self.coming], np.float32), -cost, False, not self.demands, {}


def base_stock(observation, level=25):
    """Orders up to a level, counting what is on its way."""
    return int(np.clip(level - observation.sum(), 0, 12))


class Tickets(gymnasium.Env):
    """Prices 100 seats over 60 days. Late buyers pay more, and each event's appeal is unknown."""

    DAYS, SEATS = 60, 100
    observation_space = spaces.Box(0, np.inf, (4,), np.float32)
    action_space = spaces.Box(20, 300, (1,), np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.visitors = 5 * self.np_random.lognormal(0, 0.3)
        self.day, self.seats, self.visits = 0, self.SEATS, 0
        return np.array([self.DAYS, self.seats, 5, 100], np.float32), {}

    def step(self, action):
        price, rng = min(max(float(action[0]), 20), 300), self.np_random
        usual_limit = 70 + 90 * (self.day / self.DAYS) ** 2
        visits = rng.poisson(self.visitors)
        sold = min(rng.binomial(visits, np.exp(-((price / usual_limit) ** 2))), self.seats)
        self.day, self.seats, self.visits = self.day + 1, self.seats - sold, self.visits + visits
        seen = np.array([self.DAYS - self.day, self.seats, self.visits / self.day, price], "f4")
        return seen, sold * price, self.day == self.DAYS or not self.seats, False, {}


def booking_curve(observation, first=80, last=160, gain=2.0):
    """Raises the price toward the day, and more while sales are ahead of an even pace."""
    gone, sold = 1 - observation[0] / Tickets.DAYS, 1 - observation[1] / Tickets.SEATS
    price = (first + (last - first) * gone) * (1 + gain * (sold - gone))
    return np.array([np.clip(price, 20, 300)], np.float32)
