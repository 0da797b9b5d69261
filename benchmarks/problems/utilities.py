"""Heat and water. Each rule's numbers are the best of a grid, on other seeds than are scored."""

import math

import gymnasium
import numpy as np
from gymnasium import spaces


def tariff(hour):
    """Dollars for a kWh."""
    return 0.45 if 16 <= hour < 21 else 0.10 if hour < 7 else 0.22


class HeatPump(gymnasium.Env):
    """Heats a house for 3 days, in quarter hours. From 7 to 23 it should be 20 to 23 degrees.

    The action is in kW of electricity. The walls store heat, and have no sensor.
    """

    STEPS = 288
    observation_space = spaces.Box(-np.inf, np.inf, (5,), np.float32)
    action_space = spaces.Box(0, 4, (1,), np.float32)

    def _seen(self):
        self.hour = hour = self.time / 4 % 24
        angle = 2 * math.pi * hour / 24
        self.outside = self.weather - 4 * math.cos(angle - 0.8)
        clock = math.sin(angle), math.cos(angle)
        return np.array([self.air, self.outside, *clock, tariff(hour)], np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.weather, self.air = self.np_random.uniform((-3, 18), (10, 21)).tolist()
        self.changes = self.np_random.normal(0, 0.15, self.STEPS).tolist()
        self.time, self.walls = 0, self.air - 1
        return self._seen(), {}

    def step(self, action):
        power = min(max(float(action[0]), 0), 4)
        heat, to_walls = power * (2.8 + 0.07 * self.outside), 0.9 * (self.air - self.walls)
        self.air += (heat - to_walls - 0.1 * (self.air - self.outside)) / 1.5 / 4
        self.walls += (to_walls - 0.1 * (self.walls - self.outside)) / 12 / 4
        least = 20 if 7 <= self.hour < 23 else 16
        discomfort = max(least - self.air, self.air - 23, 0)
        cost = (power * tariff(self.hour) + 0.8 * discomfort) / 4
        self.time, self.weather = self.time + 1, self.weather + self.changes.pop()
        return self._seen(), -cost, False, self.time == self.STEPS, {}


def thermostat(observation, day=20.6, night=19.0, wakes=3.0, gain=4.0):
    """Proportional, with a night setting."""
    hour = math.atan2(observation[2], observation[3]) / (2 * math.pi) * 24 % 24
    wanted = day if wakes <= hour + 1e-3 < 23 else night
    return np.array([np.clip(gain * (wanted - observation[0]), 0, 4)], np.float32)


class WaterTower(gymnasium.Env):
    """Runs up to 3 pumps for a week, by the hour. Starts wear them, and a low tank is fined."""

    HOURS, VOLUME, FLOWS = 168, 1500.0, (0, 90, 165, 225)
    observation_space = spaces.Box(-np.inf, np.inf, (5,), np.float32)
    action_space = spaces.Discrete(4)

    def _seen(self):
        angle = 2 * math.pi * self.time / 24
        state = self.water, self.pumps, self.demand
        return np.array([*state, math.sin(angle), math.cos(angle)], np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        hour, rng = np.arange(self.HOURS) % 24, self.np_random
        peaks = 70 * np.exp(-((hour - 8) ** 2) / 6) + 80 * np.exp(-((hour - 19) ** 2) / 8)
        days = np.repeat(rng.lognormal(0, 0.15, 7), 24)
        self.demands = ((55 + peaks) * days * rng.lognormal(0, 0.1, self.HOURS)).tolist()
        self.time, self.pumps, self.demand, self.water = 0, 0, 55.0, rng.uniform(500, 900)
        return self._seen(), {}

    def step(self, action):
        pumps, self.demand = int(action), self.demands[self.time]
        self.water = min(max(self.water + self.FLOWS[pumps] - self.demand, 0), self.VOLUME)
        cost = 40 * pumps * tariff(self.time % 24) + 2 * max(pumps - self.pumps, 0)
        cost += 0.2 * max(300 - self.water, 0)
        self.time, self.pumps = self.time + 1, pumps
        return self._seen(), -cost, False, self.time == self.HOURS, {}


def level_switches(observation, night=1400, day=900, peak=420):
    """Fills the tank at night, and otherwise pumps only below a level."""
    hour = round(math.atan2(observation[3], observation[4]) / (2 * math.pi) * 24) % 24
    level = night if hour < 7 else peak if 16 <= hour < 21 else day
    return int(np.clip(math.ceil((level - observation[0]) / 150), 0, 3))
