"""Gymnasium's CartPole-v1 (Barto, Sutton and Anderson 1983), as a compiled environment."""

import math

import numpy as np
from gymnasium import spaces

import briskrl

GRAVITY, MASS, POLE_MASS, HALF_LENGTH, FORCE, DT = 9.8, 1.1, 0.1, 0.5, 10.0, 0.02
FARTHEST, STEEPEST = 2.4, math.radians(12)


def reset(state, observation, rng):
    for k in range(4):
        observation[k] = state[k] = rng.uniform(-0.05, 0.05)


def step(state, action, observation, rng):
    x, speed, angle, spin = state[0], state[1], state[2], state[3]
    sin, cos = math.sin(angle), math.cos(angle)
    push = ((FORCE if action else -FORCE) + POLE_MASS * HALF_LENGTH * spin**2 * sin) / MASS
    turn = (GRAVITY * sin - cos * push) / (HALF_LENGTH * (4 / 3 - POLE_MASS * cos**2 / MASS))
    state[0], state[1] = (
        x + DT * speed,
        speed + DT * (push - POLE_MASS * HALF_LENGTH * turn * cos / MASS),
    )
    state[2], state[3] = angle + DT * spin, spin + DT * turn
    for k in range(4):
        observation[k] = state[k]
    return 1.0, abs(state[0]) > FARTHEST or abs(state[2]) > STEEPEST


def compiled():
    seen, moves = spaces.Box(-np.inf, np.inf, (4,), np.float32), spaces.Discrete(2)
    return briskrl.compiled_env(
        reset,
        step,
        state=np.zeros(4),
        observation_space=seen,
        action_space=moves,
        max_episode_steps=500,
    )
