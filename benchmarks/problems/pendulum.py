"""Gymnasium's Pendulum-v1, as a compiled environment."""

import math

import numpy as np
from gymnasium import spaces

import briskrl

GRAVITY, DT, FASTEST = 10.0, 0.05, 8.0


def show(state, observation):
    observation[0], observation[1], observation[2] = (
        math.cos(state[0]),
        math.sin(state[0]),
        state[1],
    )


def reset(state, observation, rng):
    state[0], state[1] = rng.uniform(-math.pi, math.pi), rng.uniform(-1, 1)
    show(state, observation)


def step(state, action, observation, rng):
    angle = (state[0] + math.pi) % (2 * math.pi) - math.pi
    cost = angle**2 + 0.1 * state[1] ** 2 + 0.001 * action[0] ** 2
    spin = state[1] + (1.5 * GRAVITY * math.sin(state[0]) + 3 * action[0]) * DT
    state[1] = min(max(spin, -FASTEST), FASTEST)
    state[0] += state[1] * DT
    show(state, observation)
    return -cost, False


def compiled():
    high = np.float32([1, 1, FASTEST])
    given = {"observation_space": spaces.Box(-high, high), "action_space": spaces.Box(-2, 2, (1,))}
    return briskrl.compiled_env(reset, step, state=np.zeros(2), **given, max_episode_steps=200)
