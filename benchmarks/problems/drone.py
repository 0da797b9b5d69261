"""A flat quadrotor flies to a point and holds it for 5 seconds. It could earn 250 at most.

It can't sense its mass, its motors' lag and balance, or the wind, which change with each flight.
With `privileged=True` it shows them too, for the critic alone.
"""

import math

import gymnasium
import numpy as np
from gymnasium import spaces

import briskrl

STEPS, DT, GRAVITY, ARM, INERTIA, THRUST = 250, 0.02, 9.81, 0.15, 0.012, 11.0
_NAMES = ("x", "z", "vx", "vz", "tilt", "spin", "left", "right", "mass", "lag", "balance", "wind")
STATE = np.dtype([(name, np.float64) for name in _NAMES])
SENSED, MOTORS = spaces.Box(-np.inf, np.inf, (6,), np.float32), spaces.Box(-1, 1, (2,), np.float32)


def reset(state, observation, rng):
    state["x"], state["z"], state["tilt"] = (
        rng.uniform(-1.5, 1.5),
        rng.uniform(-1.5, 1.5),
        rng.uniform(-0.4, 0.4),
    )
    state["vx"], state["vz"], state["spin"] = 0.0, 0.0, 0.0
    state["mass"], state["lag"] = rng.uniform(0.7, 1.4), rng.uniform(0.03, 0.1)
    state["balance"], state["wind"] = rng.uniform(-0.08, 0.08), rng.uniform(-1.5, 1.5)
    state["left"] = state["right"] = state["mass"] * GRAVITY / 2
    observation[:] = 0
    observation[0], observation[1], observation[4] = state["x"], state["z"], state["tilt"]


def step(state, action, observation, rng):
    state["left"] += (THRUST * (action[0] + 1) / 2 - state["left"]) * DT / state["lag"]
    state["right"] += (THRUST * (action[1] + 1) / 2 - state["right"]) * DT / state["lag"]
    left, right = state["left"] * (1 + state["balance"]), state["right"] * (1 - state["balance"])
    state["spin"] += DT * ARM * (right - left) / INERTIA
    state["tilt"] += DT * state["spin"]
    state["vx"] += (
        DT
        * (state["wind"] - (left + right) * math.sin(state["tilt"]) - 0.2 * state["vx"])
        / state["mass"]
    )
    state["vz"] += DT * (
        ((left + right) * math.cos(state["tilt"]) - 0.2 * state["vz"]) / state["mass"] - GRAVITY
    )
    state["x"] += DT * state["vx"]
    state["z"] += DT * state["vz"]
    observation[0], observation[1], observation[2] = state["x"], state["z"], state["vx"]
    observation[3], observation[4], observation[5] = state["vz"], state["tilt"], state["spin"]
    for place in range(6):
        observation[place] += rng.normal(0.0, 0.01)
    distance = math.hypot(state["x"], state["z"])
    return math.exp(-2 * distance), distance > 4 or abs(state["tilt"]) > 1.5


class Quad(gymnasium.Env):
    observation_space, action_space = SENSED, MOTORS

    def __init__(self, privileged=False):
        self.privileged = privileged
        if privileged:
            self.observation_space = spaces.Dict(
                policy=SENSED, critic=spaces.Box(-np.inf, np.inf, (12,), np.float32)
            )

    def _seen(self):
        sensed = self.sensed.copy()
        return (
            {
                "policy": sensed,
                "critic": np.array([self.state[name] for name in STATE.names], np.float32),
            }
            if self.privileged
            else sensed
        )

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state, self.sensed, self.time = {}, np.zeros(6, np.float32), 0
        reset(self.state, self.sensed, self.np_random)
        return self._seen(), {}

    def step(self, action):
        reward, crashed = step(
            self.state, np.clip(action, -1, 1).tolist(), self.sensed, self.np_random
        )
        self.time += 1
        return self._seen(), reward, crashed, self.time == STEPS, {"crashed": float(crashed)}


def compiled():
    spaces = {"observation_space": SENSED, "action_space": MOTORS}
    return briskrl.compiled_env(reset, step, state=STATE, **spaces, max_episode_steps=STEPS)


class Rule:
    """A cascade of PID loops, with gains from a random search."""

    def __init__(self, gains=(8.0, 3.8, 4.8, 14.0, 4.4, 10.8, 131.9, 17.7)):
        self.gains = gains
        self.reset()

    def reset(self):
        self.sum_x = self.sum_z = 0.0

    def __call__(self, observation):
        x, z, vx, vz, tilt, spin = (
            observation["policy"] if isinstance(observation, dict) else observation
        )
        px, dx, ix, pz, dz, iz, pt, dt = self.gains
        self.sum_x += DT * min(max(x, -0.3), 0.3)
        self.sum_z += DT * min(max(z, -0.3), 0.3)
        wanted = min(max((px * x + dx * vx + ix * self.sum_x) / GRAVITY, -0.7), 0.7)
        lift = (GRAVITY - pz * z - dz * vz - iz * self.sum_z) / max(math.cos(tilt), 0.5) / 2
        turn = (pt * (wanted - tilt) - dt * spin) * INERTIA / ARM / 2
        return np.clip(2 * np.array([lift - turn, lift + turn]) / THRUST - 1, -1, 1).astype(
            np.float32
        )
