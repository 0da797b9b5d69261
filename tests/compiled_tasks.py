"""Compiled environments, as their users would write them."""

import numba
import numpy as np
from gymnasium import spaces

import briskrl

LINE = spaces.Box(-9, 9, (1,), np.float32)


def within(x, bound):
    return np.clip(x, -bound, bound)


@numba.njit
def show(state, observation):
    observation[0] = state["x"]


def walk_reset(state, observation, rng):
    state["x"], state["fuel"] = rng.uniform(-1, 1), 0.0
    show(state, observation)


def walk_step(state, action, observation, rng):
    state["x"] = within(state["x"] + 0.3 * (action - 1) + rng.normal(0, 0.01), 2.0)
    state["fuel"] = float(action != 1)
    show(state, observation)
    return -abs(state["x"]), state["x"] > 1.5


def walk(**changes):
    """Staying near 0 is best, and scores about -2.5."""
    state = np.dtype([("x", float), ("fuel", np.float32)])
    given = {"state": state, "observation_space": LINE, "action_space": spaces.Discrete(3)}
    given |= {"max_episode_steps": 10, "info": ["fuel"]}
    functions = changes.pop("reset", walk_reset), changes.pop("step", walk_step)
    return briskrl.compiled_env(*functions, **given | changes)


def push_step(state, action, observation, rng):
    state["x"] += 0.3 * (action[0] - 3)
    show(state, observation)
    return -abs(state["x"]), False


def push():
    return walk(step=push_step, action_space=spaces.Box(2, 4, (1,), np.float32))


SEEN = spaces.Dict(
    grid=spaces.Box(0, 255, (2, 3, 2), np.uint8),
    inner=spaces.Tuple([spaces.Discrete(3, start=-1), spaces.MultiDiscrete([2, 4])]),
    real=spaces.Box(-50, 50, (2, 2), np.float64),
    whole=spaces.Box(-9, 9, (), np.int16),
    secret=spaces.Box(0, 1, (2,), np.float32),
    action_mask=spaces.MultiBinary(4),
)
MOVES = spaces.Dict(
    a=spaces.Box(-3, 5, (2,), np.float64),
    b=spaces.Discrete(4, start=2),
    c=spaces.Box(-4, 4, (1,), np.int32),
)


def zoo_show(state, observation):
    observation["grid"][state[0] % 2, state[0] % 3, 1] = state[0] % 200
    observation["inner"][0] = state[0] % 3 - 1
    observation["inner"][1][1] = state[0] % 4
    observation["whole"], observation["secret"][1] = -(state[0] % 9), state[0] % 5 / 5
    for k in range(4):
        observation["action_mask"][k] = k != state[0] % 4


def zoo_reset(state, observation, rng):
    state[0], state[1] = state[2], 0
    observation["grid"][:], observation["real"][:] = 0, 0
    zoo_show(state, observation)


def zoo_step(state, action, observation, rng):
    assert observation["action_mask"][action["b"] - 2]
    state[0] += action["b"]
    state[1] += 1
    observation["real"][0], observation["real"][1, 0] = action["a"], action["c"][0]
    zoo_show(state, observation)
    return action["a"][0] + action["c"][0], state[1] > 2 and state[0] % 5 == 0


def zoo():
    """It has every kind of space, and no chance."""
    kinds = {"observation_space": SEEN, "action_space": MOVES, "max_episode_steps": 7}
    return briskrl.compiled_env(zoo_reset, zoo_step, state=np.array([0, 0, 11]), **kinds)
