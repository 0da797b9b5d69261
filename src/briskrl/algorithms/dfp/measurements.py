"""The named numbers whose future DFP predicts: finding them, and recording them with a goal."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from briskrl.core.arrays import State
from briskrl.core.errors import InputError, RunError, unknown
from briskrl.core.protocols import Call, Environment
from briskrl.core.rollout import Rollout
from briskrl.core.seeds import generator

MOST_MEASUREMENTS = 64
REWARD = "reward"
"""The measurement that every environment has: the episode's reward so far."""
MEASUREMENT, GOAL = "measurement", "goal"
"""The record's two extra columns."""
_GROUP = "measurements"
"""Whatever an observation or an `info` holds under this key is measured unless others are named."""


def _short(key: str) -> str:
    name = key.rpartition("/")[2]
    return key if name.isdigit() else name


def grouped(keys: Iterable[str]) -> list[str]:
    return [key for key in keys if key.partition("/")[0] == _GROUP]


def _name_keys(keys: Sequence[str]) -> dict[str, str]:
    """Each key goes by its last word, unless another ends in the same one."""
    uses = Counter(map(_short, keys))
    return {_short(key) if uses[_short(key)] == 1 else key: key for key in keys}


def pick(wanted: Iterable[str], keys: Sequence[str]) -> dict[str, str]:
    """The key of each wanted measurement, by its name. Letter case doesn't matter."""
    named = _name_keys(keys) | {REWARD: REWARD}
    spelt = {word.lower(): name for name, key in named.items() for word in (key, name)}
    picked = {}
    for word in wanted:
        if (name := spelt.get(word.lower())) is None:
            raise unknown("measurement", word, named)
        if name in picked:
            raise InputError(f"the measurement {name} is named twice.")
        picked[name] = named[name]
    if len(picked) > MOST_MEASUREMENTS:
        raise InputError(f"there are {len(picked)} measurements; the most is {MOST_MEASUREMENTS}.")
    return picked


class Measures(NamedTuple):
    keys: dict[str, str]  # by name, as `Environment.numbers` has them
    goal: tuple[float, ...]
    least_weight: float | None = None  # of a goal that is drawn afresh for each episode, up to 1


class Measured:
    """Adds the measurements and the goal to what an environment shows."""

    def __init__(
        self, env: Environment, measures: Measures, shape: Callable[[float], float]
    ) -> None:
        self._env = env
        self._measures = measures
        self._shape = shape
        self._rng = np.random.default_rng(0)
        self._goal = np.array(measures.goal, np.float32)
        self._needs_numbers = set(measures.keys) != {REWARD}
        self._reward = 0.0

    def seed(self, seed: int) -> None:
        self._env.seed(seed)
        self._rng = generator(seed, "goals")

    def reset(self) -> None:
        self._reward = 0.0
        if (least := self._measures.least_weight) is not None:
            self._goal[:] = self._rng.uniform(least, 1, len(self._goal))
        self._env.reset()

    def step(self, action: list[float]) -> tuple[float, bool, bool]:
        result = self._env.step(action)
        self._reward += self._shape(result[0])
        return result

    def show(self, rollout: Rollout, row: int, column: int) -> None:
        self._env.show(rollout, row, column)
        values = self.numbers()
        for name, value in values.items():
            if not math.isfinite(value):
                raise RunError(f"the measurement {name} is {value}.")
        rollout.columns[MEASUREMENT][row, column] = [
            values.get(name, math.nan) for name in self._measures.keys
        ]
        rollout.columns[GOAL][row, column] = self._goal

    def numbers(self) -> dict[str, float]:
        """Those that the episode has shown so far."""
        shown = (self._env.numbers() if self._needs_numbers else {}) | {REWARD: self._reward}
        return {name: shown[key] for name, key in self._measures.keys.items() if key in shown}

    def report(self) -> dict[str, float]:
        return self._env.report() | self.numbers()

    def call(self, call: Call) -> Any:
        return self._env.call(call)

    def close(self) -> None:
        self._env.close()

    def state(self) -> State:
        own = {"generator": self._rng.bit_generator.state, "reward": self._reward}
        return own | {"goal": self._goal, "inner": self._env.state()}

    def restore(self, state: State) -> None:
        self._rng.bit_generator.state, self._reward = state["generator"], state["reward"]
        self._goal[:] = state["goal"]
        self._env.restore(state["inner"])
