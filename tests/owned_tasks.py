"""Tiny problems with what an owner adds to one: costs, held-out data and hidden state."""

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.vector import SyncVectorEnv
from pettingzoo import ParallelEnv

BOX = spaces.Box(-1, 1, (1,), np.float32)


class Runner(gymnasium.Env):
    """A constrained MDP. The tables go by state (rested, tired) and then action (walk, sprint)."""

    REWARD, COST = np.array([[0.2, 1.0], [0.1, 0.6]]), np.array([[0.0, 1.0], [0.0, 1.0]])
    TIRES, STEPS = np.array([[0.1, 0.6], [0.4, 0.9]]), 100
    observation_space, action_space = spaces.Discrete(2), spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state, self.time = 0, 0
        return 0, {}

    def step(self, action):
        cell, self.time = (self.state, action), self.time + 1
        self.state = int(self.np_random.random() < self.TIRES[cell])
        info = {"effort": self.COST[cell]}
        return self.state, self.REWARD[cell], False, self.time == self.STEPS, info


class Throttle(gymnasium.Env):
    """In each of 4 steps, a throttle from 0 to 1 pays its root and burns itself, in any units."""

    observation_space, action_space = BOX, spaces.Box(0, 1, (1,), np.float32)

    def __init__(self, pay=1.0, burn=1.0):
        self.pay, self.burn = pay, burn

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return np.zeros(1, np.float32), {"fuel": 99.0}

    def step(self, action):
        throttle, self.time = float(action[0]), self.time + 1
        info = {"fuel": self.burn * throttle, "clock": {"ticks": 1}}
        info |= {"landed": True} if self.time == 4 else {}
        return np.float32([self.time / 4]), self.pay * throttle**0.5, self.time == 4, False, info


def throttles(mode):
    return SyncVectorEnv([Throttle] * 8, autoreset_mode=mode)


class Exam(gymnasium.Env):
    """Pays for repeating the sign that it shows. Held out, it pays for the opposite."""

    observation_space, action_space = BOX, spaces.Discrete(2)

    def __init__(self, split="train", prize=1.0):
        self.is_flipped, self.prize = split != "train", prize

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.shown = self.np_random.uniform(-1, 1, 1).astype(np.float32)
        return self.shown, {}

    def step(self, action):
        is_right = (action == (self.shown[0] > 0)) != self.is_flipped
        return self.shown, self.prize * is_right, True, False, {"right": is_right}


class Windy(gymnasium.Env):
    """Pays for matching what it shows. It adds a wind, which only the critic's key shows."""

    action_space = BOX

    def __init__(self, key="critic"):
        self.key = key
        self.observation_space = spaces.Dict({"policy": BOX, key: BOX}) if key else BOX

    def _seen(self):
        seen, wind = self.state[:1], self.state[1:]
        return {"policy": seen, self.key: wind} if self.key else seen

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = self.np_random.uniform(-0.8, 0.8, 2).astype(np.float32)
        return self._seen(), {}

    def step(self, action):
        reward = 3 * self.state[1] - abs(action[0] - self.state[0])
        return self._seen(), float(reward), True, False, {}


class Crew(ParallelEnv):
    """Two agents are paid a prize that only `state` shows, and 1 for a move that costs 2."""

    possible_agents, metadata = ["a", "b"], {}

    def observation_space(self, agent):
        return BOX

    def action_space(self, agent):
        return spaces.Discrete(2)

    def state(self):
        return np.float32([self.prize])

    def reset(self, seed=None, options=None):
        self.agents, self.prize = ["a", "b"], np.random.default_rng(seed).uniform(-5, 5)
        return {agent: np.zeros(1, np.float32) for agent in self.agents}, {}

    def step(self, actions):
        self.agents = []
        seen = {agent: np.zeros(1, np.float32) for agent in actions}
        rewards = {agent: self.prize + float(move) for agent, move in actions.items()}
        infos = {agent: {"wear": 2.0 * move} for agent, move in actions.items()}
        return seen, rewards, dict.fromkeys(actions, True), dict.fromkeys(actions, False), infos
