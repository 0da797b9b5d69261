"""Environments that cost almost nothing, with every kind of space. `n` scales their size."""

import gymnasium
import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv

import briskrl

LENGTH = 100  # of an episode


def box(*shape):
    return spaces.Box(-1, 1, shape, np.float32)


OBSERVATIONS = {
    "Box": lambda n: box(12 * n),
    "Discrete": lambda n: spaces.Discrete(50 * n),
    "MultiDiscrete": lambda n: spaces.MultiDiscrete([5] * 4 * n),
    "Dict": lambda n: spaces.Dict(
        {
            f"{kind}{k}": each
            for k in range(n)
            for kind, each in (
                ("a", box(6)),
                ("b", spaces.Discrete(4)),
                ("c", spaces.MultiBinary(3)),
            )
        }
    ),
    "grid": lambda n: spaces.Box(0, 1, (9, 9, 2 * n), np.uint8),
    "image": lambda n: spaces.Box(0, 255, (side := round(32 * n**0.5), side, 3), np.uint8),
    "Sequence": lambda n: spaces.Sequence(box(5), stack=True),
}
ACTIONS = {
    "Discrete": lambda n: spaces.Discrete(5 * n),
    "Box": lambda n: box(3 * n),
    "MultiDiscrete": lambda n: spaces.MultiDiscrete([3] * 3 * n),
    "Dict": lambda n: spaces.Dict(kind=spaces.Discrete(3 * n), amount=box(2 * n)),
}


class Blank(gymnasium.Env):
    """It shows a few observations, round and round. Pictures differ in one patch."""

    def __init__(self, seen="Box", moves="Discrete", n=1, info=""):
        self.observation_space, self.action_space = OBSERVATIONS[seen](n), ACTIONS[moves](n)
        self.observation_space.seed(0)
        mask = (8 * n, None) if seen == "Sequence" else None
        self.shown = [self.observation_space.sample(mask) for _ in range(LENGTH + 1)]
        for k, picture in enumerate(self.shown if seen == "image" else ()):
            picture[:] = 0
            picture[k % 28 :, k % 27 :][:4, :4] = 255
        self.info = {"cost": 0.01} if info == "cost" else {}
        if info == "mask":
            self.info = {"action_mask": np.arange(self.action_space.n) % 3 > 0}

    def reset(self, *, seed=None, options=None):
        self.time = 0
        return self.shown[0], self.info

    def step(self, action):
        self.time += 1
        return self.shown[self.time], self.time % 3 / 2, False, self.time == LENGTH, self.info


class Team(ParallelEnv):
    metadata, render_mode = {"name": "team"}, None

    def __init__(self, moves="Discrete", n=1):
        self.possible_agents, self.one = [f"agent_{k}" for k in range(3 * n)], Blank(moves=moves)

    def observation_space(self, agent):
        return self.one.observation_space

    def action_space(self, agent):
        return self.one.action_space

    def reset(self, seed=None, options=None):
        self.agents = [*self.possible_agents]
        return tuple(dict.fromkeys(self.agents, part) for part in self.one.reset())

    def step(self, actions):
        result, self.agents = self.one.step(0), self.agents * (self.one.time < LENGTH)
        return tuple(dict.fromkeys(self.possible_agents, part) for part in result)


def _show(state, observation, rng):
    for k in range(len(observation)):
        observation[k] = rng.random()


def _step(state, action, observation, rng):
    observation[0] = rng.random()
    return observation[0], False


def compiled(moves="Discrete", n=1, length=LENGTH):
    given = {"observation_space": box(12 * n), "action_space": ACTIONS[moves](1)}
    return briskrl.compiled_env(_show, _step, state=np.zeros(1), **given, max_episode_steps=length)
