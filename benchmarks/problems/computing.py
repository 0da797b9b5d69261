"""Servers and video. Each rule's numbers are the best of a grid, on other seeds than are scored."""

import math

import gymnasium
import numpy as np
from gymnasium import spaces


class Autoscaler(gymnasium.Env):
    """Adds or removes servers for a day, every 5 minutes. A new one takes 10 minutes to start."""

    STEPS, CAPACITY, CHANGES = 288, 100.0, (-2, -1, 0, 1, 2, 4)
    observation_space = spaces.Box(-np.inf, np.inf, (7,), np.float32)
    action_space = spaces.Discrete(len(CHANGES))

    def _seen(self):
        angle = 2 * math.pi * self.time / self.STEPS
        state = self.loads[self.time], self.queue, self.servers, *self.starting
        return np.array([*state, math.sin(angle), math.cos(angle)], np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        hour, rng = np.arange(self.STEPS + 1) / 12, self.np_random
        peaks = 900 * np.exp(-((hour - 10) ** 2) / 3) + 1300 * np.exp(-((hour - 20) ** 2) / 2)
        drift = np.convolve(rng.normal(0, 0.04, len(hour) + 29), 0.9 ** np.arange(30), "valid")
        self.loads = ((400 + peaks) * rng.uniform(0.8, 1.2) * np.exp(drift)).tolist()
        self.time, self.queue, self.servers, self.starting = 0, 0.0, 5, [0, 0]
        return self._seen(), {}

    def step(self, action):
        change, self.time = self.CHANGES[action], self.time + 1
        self.starting.append(max(change, 0))
        self.servers = min(max(self.servers + self.starting.pop(0) + min(change, 0), 1), 40)
        waiting = max(self.queue + self.loads[self.time] - self.servers * self.CAPACITY, 0)
        self.queue = min(waiting, 500)
        cost = self.servers + sum(self.starting) + 0.03 * self.queue + 0.1 * (waiting - self.queue)
        return self._seen(), -0.01 * cost, False, self.time == self.STEPS, {}


def target_utilisation(observation, target=0.9):
    """As Kubernetes' horizontal autoscaler."""
    load, queue, servers, *starting = observation[:5]
    gap = math.ceil((load + queue / 2) / Autoscaler.CAPACITY / target) - servers - sum(starting)
    return int(np.abs(np.array(Autoscaler.CHANGES) - gap).argmin())


class Bitrate(gymnasium.Env):
    """Picks the quality of each 4 s of a video. The score is that of Yin et al. (2015)."""

    CHUNKS, RATES = 48, (0.3, 0.75, 1.2, 1.85, 2.85, 4.3)  # Mbit/s
    observation_space = spaces.Box(0, np.inf, (4,), np.float32)
    action_space = spaces.Discrete(len(RATES))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        rng = self.np_random
        drift = np.convolve(rng.normal(0, 0.2, self.CHUNKS + 20), 0.85 ** np.arange(20), "valid")
        noise = rng.normal(0, 0.25, self.CHUNKS + 1)
        self.speeds = (rng.uniform(1, 4) * np.exp(drift + noise)).tolist()
        self.buffer, self.rate = 4.0, self.RATES[0]
        return np.array([self.buffer, self.rate, self.speeds.pop(), self.CHUNKS], np.float32), {}

    def step(self, action):
        rate, speed = self.RATES[action], self.speeds.pop()
        seconds = 4 * rate / speed
        reward = rate - 4.3 * max(seconds - self.buffer, 0) - abs(rate - self.rate)
        self.buffer, self.rate = min(max(self.buffer - seconds, 0) + 4, 30), rate
        seen = np.array([self.buffer, rate, speed, len(self.speeds)], np.float32)
        return seen, reward, not self.speeds, False, {}


def buffer_based(observation, reservoir=5, cushion=20):
    """The rate rises with the buffer, and changes on passing a neighbour (Huang et al. 2014)."""
    rates, (buffer, rate) = np.array(Bitrate.RATES), observation[:2]
    wanted = np.interp(buffer, (reservoir, reservoir + cushion), rates[[0, -1]])
    now = int(np.abs(rates - rate).argmin())
    return int(np.clip(now, (rates <= wanted).sum() - 1, rates.searchsorted(wanted)))
