"""Tiny environments whose right answers are known."""

import os
import string
import sys
import time
from pathlib import Path

import gymnasium
import numpy as np
from gymnasium import spaces


def is_worker():
    return "import serve" in " ".join(sys.orig_argv)


class Counter(gymnasium.Env):
    """Shows its step count, in one array that it reuses, and likewise its info."""

    observation_space = spaces.Box(0, 1e6, (1,), np.float32)
    action_space = spaces.Discrete(2)

    def __init__(self, length=3, reward=1.0, terminate=True, truncate=False, constant=False):
        self.length, self.reward, self.constant = length, reward, constant
        self.ends = terminate, truncate
        self.shown, self.info = np.zeros(1, np.float32), {}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.count = self.shown[0] = 0
        return self.shown, self.info

    def step(self, action):
        self.count += 1
        self.shown[0] = 0 if self.constant else self.count
        self.info["count"] = self.count
        over = self.count == self.length
        return self.shown, self.reward, over and self.ends[0], over and self.ends[1], self.info


def three_legal():
    """Of 2,000 actions, only 3, 700 and 1999 are legal."""
    env = Counter(length=10**6)
    env.action_space = spaces.Discrete(2000)
    env.info["action_mask"] = np.isin(np.arange(2000), [3, 700, 1999])
    return env


class Quiz(gymnasium.Env):
    """Shows one of three cues, and pays 1 for its answer. Fails on any illegal action."""

    def __init__(self, observations="box", actions="discrete", length=1):
        self.observation_space, self.cues = CUES[observations]
        self.action_space, self.answers = ANSWERS[actions]
        self.length = length

    def draw(self):
        self.cue = self.np_random.integers(3)
        return self.cues[self.cue]

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.count = 0
        return self.draw(), {}

    def step(self, action):
        assert action in self.action_space and action.dtype == self.action_space.dtype
        error = np.abs(action - np.array(self.answers[self.cue]))
        is_real = self.action_space.dtype.kind == "f"
        reward = max(1 - error.mean(), -1) if is_real else (error == 0).mean()
        self.count += 1
        return self.draw(), reward / self.length, self.count == self.length, False, {}


def picture(shape, cue, dtype=np.uint8):
    image = np.zeros(shape, dtype)
    np.array_split(image.reshape(-1), 3)[cue][::2] = 200 if dtype == np.uint8 else 0.8
    return image


def pictures(shape, dtype=np.uint8):
    space = spaces.Box(0, 255 if dtype == np.uint8 else 1, shape, dtype)
    return space, [picture(shape, cue, dtype) for cue in range(3)]


def boxes(offset, scale, dtype):
    return spaces.Box(-1e12, 1e12, (3,), dtype), list((offset + scale * np.eye(3)).astype(dtype))


CUES = {
    "box": boxes(0, 1, np.float32),
    "offset": boxes(1e9, 1, np.float64),
    "minute": boxes(0, 1e-7, np.float32),
    "integers": boxes(1000, 50, np.int64),
    "discrete": (spaces.Discrete(3, start=5), [5, 6, 7]),
    "multi-discrete": (
        spaces.MultiDiscrete([[2, 3], [4, 5]], start=[[0, -1], [0, 0]]),
        [np.array([[1, cue - 1], [3, 0]]) for cue in range(3)],
    ),
    "multi-binary": (spaces.MultiBinary([1, 3]), list(np.eye(3, dtype=np.int8)[:, None])),
    "nested": (
        spaces.Dict(
            z=spaces.Box(0, 1, ()),
            a=spaces.Tuple([spaces.Discrete(2), spaces.Dict(cue=spaces.Discrete(3))]),
        ),
        [{"a": (1, {"cue": cue}), "z": np.array(0.5, np.float32)} for cue in range(3)],
    ),
    "text": (
        spaces.Dict(mission=spaces.Text(40, charset=string.printable)),
        [{"mission": f"when you are ready, put {x}"} for x in ("a on b", "b on a", "é on a")],
    ),
    "uneven planes": (
        spaces.Box(-1e4, 1e4, (3, 3, 2)),
        [
            np.float32(np.dstack([np.full((3, 3), 5e3 * (cue == 2)), np.eye(3) * cue]))
            for cue in range(3)
        ],
    ),
    "grid": pictures((7, 7, 3)),
    "image": pictures((24, 28, 3)),
    "float image": pictures((3, 16, 20), np.float32),
    "image and vector": (
        spaces.Dict(view=pictures((24, 24))[0], cue=spaces.Discrete(3)),
        [{"view": picture((24, 24), 0), "cue": cue} for cue in range(3)],
    ),
}
ANSWERS = {
    "discrete": (spaces.Discrete(3, start=-1), [-1, 1, 0]),
    "multi-discrete": (
        spaces.MultiDiscrete([[2, 3], [4, 5]], start=[[1, 0], [0, -2]]),
        [[[1 + cue % 2, cue], [3, cue - 2]] for cue in range(3)],
    ),
    "multi-binary": (spaces.MultiBinary([2, 3]), [[np.eye(3)[cue], [1, 0, 1]] for cue in range(3)]),
    "box": (spaces.Box(2, 4, (1,), np.float64), [[2.5], [3.5], [3.0]]),
    "open box": (
        spaces.Box(np.float32([-np.inf, 0, 4.6]), np.float32([np.inf, np.inf, 4.8])),
        [[cue - 1, 0.5, 4.7] for cue in range(3)],
    ),
    "integer box": (spaces.Box(0, 2, (1,), np.int32), [[2], [0], [1]]),
}


class Recall(gymnasium.Env):
    """Shows a bit once, and asks for it `delay` steps later."""

    observation_space = spaces.Box(-1, 1, (2,), np.float32)
    action_space = spaces.Discrete(2)

    def __init__(self, delay=5):
        self.delay = delay

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.bit, self.count = self.np_random.integers(2), 0
        return np.float32([2 * self.bit - 1, 0]), {}

    def step(self, action):
        self.count += 1
        over = self.count > self.delay
        won = bool(over and action == self.bit)
        info = {"is_success": won} if over else {}
        return np.float32([0, self.count == self.delay]), float(won), over, False, info


class Masked(gymnasium.Env):
    """Pays most for the highest legal action, and fails on an illegal one."""

    action_space = spaces.Discrete(6, start=1)

    def __init__(self, source="info"):
        self.source = source
        bits = spaces.MultiBinary(6)
        self.observation_space = spaces.Dict(action_mask=bits) if source == "observation" else bits
        if source == "method":
            self.action_masks = lambda: self.mask.astype(bool).tolist()

    def draw(self, over):
        self.mask = np.zeros(6, np.int8)
        self.mask[self.np_random.integers(6, size=0 if over else 2)] = 1
        if self.source == "observation":
            return {"action_mask": self.mask}, {}
        return self.mask, {"action_mask": self.mask} if self.source == "info" else {}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.count = 0
        return self.draw(False)

    def step(self, action):
        assert self.mask[action - 1], "illegal action"
        reward, self.count = float(action - 1 == self.mask.nonzero()[0][-1]), self.count + 1
        observation, info = self.draw(self.count == 4)
        return observation, reward / 4, self.count == 4, False, info


class Shop(gymnasium.Env):
    """Pays half for the cue's item, and half for its price. One wrong item is out of stock."""

    action_space = spaces.Dict(
        [
            ("price", spaces.Box(0, 10, (1,))),
            ("order", spaces.Tuple([spaces.Discrete(3, start=1), spaces.MultiBinary(1)])),
        ]
    )

    def __init__(self, mask="info"):
        self.source, self.observation_space = mask, spaces.Dict(cue=spaces.Discrete(3))
        if mask == "observation":
            stock = spaces.Tuple([spaces.MultiBinary(3), spaces.MultiBinary(2)])
            self.observation_space["action_mask"] = spaces.Dict(order=stock)

    def draw(self):
        self.cue, self.stock = self.np_random.integers(3), np.ones(3, np.int8)
        self.stock[(self.cue + self.np_random.integers(1, 3)) % 3] = 0
        mask = {"order": (self.stock, np.int8([0, 1]))}
        if self.source == "observation":
            return {"cue": self.cue, "action_mask": mask}, {}
        return {"cue": self.cue}, {"action_mask": np.concatenate(mask["order"])}

    def answer(self):
        return {"price": np.float32([2 + 3 * self.cue]), "order": (self.cue + 1, np.int8([1]))}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.count = 0
        return self.draw()

    def step(self, action):
        item, wrapped = action["order"]
        assert action in self.action_space and self.stock[item - 1] and wrapped[0]
        error = abs(action["price"] - self.answer()["price"]).item()
        reward, self.count = ((item - 1 == self.cue) + 1 - error / 5) / 8, self.count + 1
        observation, info = self.draw()
        return observation, reward, self.count == 4, False, info


class Faulty(Counter):
    """Goes wrong at step `at` of an episode."""

    def __init__(self, fault, at=5):
        super().__init__(length=at + 5)
        self.fault, self.at = fault, at

    def reset(self, *, seed=None, options=None):
        observation, info = super().reset(seed=seed)
        if self.fault == "seed":
            observation[0] = np.random.default_rng().random()
        return observation if self.fault == "old" else (observation, info)

    def step(self, action):
        observation, reward, terminated, truncated, info = super().step(action)
        if self.fault == "old":
            return observation, reward, terminated, info
        if self.count == self.at:
            match self.fault:
                case "raise":
                    raise ZeroDivisionError("the pump ran dry")
                case "exit":
                    if is_worker():
                        os._exit(7)
                case "nan":
                    observation = np.float32([np.nan])
                case "inf":
                    observation = np.float32([np.inf])
                case "reward":
                    reward = np.inf
                case "shape":
                    observation = np.zeros(2, np.float32)
                case "mask":
                    info = {"action_mask": [0, 0]}
        return observation, reward, terminated, truncated, info


class Unlucky(Quiz):
    """Breaks in seed 1's process, for as long as there is a file named `curse`."""

    def step(self, action):
        if "--seed=1" in sys.orig_argv and Path("curse").exists():
            raise ZeroDivisionError("the pump ran dry")
        return super().step(action)


class Sleepy(Counter):
    def step(self, action):
        time.sleep(0.002)
        return super().step(action)


class Reporter(Counter):
    """Its info has awkward keys, one of which turns up late."""

    episodes = 0

    def step(self, action):
        *result, _ = super().step(action)
        self.episodes += result[2]
        info = {"=cmd|x,y": 1, "two\nlines": 2, "stats": {"gold": np.float32(2.5)}, "name": "text"}
        if self.count == 1:
            info["early"] = 7
        if self.episodes > 30:
            info["late"] = True
        return *result, info


class Threads(Counter):
    """Reports how many threads the maths libraries of its process would use."""

    def reset(self, *, seed=None, options=None):
        from threadpoolctl import threadpool_info

        self.info["threads"] = max(library["num_threads"] for library in threadpool_info())
        return super().reset(seed=seed)


class Corridor(gymnasium.Env):
    """The far end pays 1, and the near end a tempting 0.1. Time runs out after 25 steps."""

    observation_space = spaces.Discrete(9)
    action_space = spaces.Discrete(3, start=-1)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place, self.count = 2, 0
        return self.place, {}

    def step(self, action):
        self.place, self.count = self.place + int(action), self.count + 1
        reward = {0: 0.1, 8: 1.0}.get(self.place, 0.0)
        return self.place, reward, reward > 0, self.count == 25, {}


class Orchard(gymnasium.Env):
    """Picks the fruit of the tree that it stands at: apples on the left, pears on the right."""

    action_space = spaces.Discrete(2)

    def __init__(self, where="info", length=40, terminate=False):
        self.where, self.length, self.terminate = where, length, terminate
        self.observation_space = spaces.Discrete(5)
        if where == "observation":
            fruit = spaces.Dict(apples=spaces.Box(0, 99, ()), pears=spaces.Box(0, 99, ()))
            self.observation_space = spaces.Dict(place=spaces.Discrete(5), measurements=fruit)

    def draw(self):
        if self.where == "observation":
            return {"place": self.place, "measurements": dict(self.fruit)}, {}
        return self.place, dict(self.fruit)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place, self.count, self.fruit = 2, 0, {"apples": 0, "pears": 0}
        return self.draw()

    def step(self, action):
        self.place, self.count = min(max(self.place + 2 * int(action) - 1, 0), 4), self.count + 1
        self.fruit["apples"] += self.place == 0
        self.fruit["pears"] += self.place == 4
        observation, info = self.draw()
        over = self.count == self.length
        return observation, 0.0, over and self.terminate, over and not self.terminate, info
