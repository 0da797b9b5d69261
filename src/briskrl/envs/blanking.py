"""Makes an environment partly observable, by blanking observations at random."""

from typing import Any

import numpy as np

from briskrl.core.arrays import State
from briskrl.core.protocols import Call, Environment
from briskrl.core.rollout import Rollout
from briskrl.core.seeds import generator


class Blanking:
    """Flickering, as in Hausknecht and Stone 2015. Masks and rewards are left as they are."""

    def __init__(self, env: Environment, probability: float) -> None:
        self._env = env
        self._probability = probability
        self._rng = np.random.default_rng(0)
        self._is_blank = False

    def seed(self, seed: int) -> None:
        self._env.seed(seed)
        self._rng = generator(seed, "blanking")

    def reset(self) -> None:
        self._is_blank = self._rng.random() < self._probability
        self._env.reset()

    def step(self, action: list[float]) -> tuple[float, bool, bool]:
        self._is_blank = self._rng.random() < self._probability
        return self._env.step(action)

    def show(self, rollout: Rollout, row: int, column: int) -> None:
        self._env.show(rollout, row, column)
        if self._is_blank:
            for stored in rollout.observations:
                stored[rollout.history + row, column] = 0

    def numbers(self) -> dict[str, float]:
        return self._env.numbers()

    def report(self) -> dict[str, float]:
        return self._env.report()

    def call(self, call: Call) -> Any:
        return self._env.call(call)

    def close(self) -> None:
        self._env.close()

    def state(self) -> State:
        own = {"generator": self._rng.bit_generator.state, "is_blank": self._is_blank}
        return own | {"inner": self._env.state()}

    def restore(self, state: State) -> None:
        self._rng.bit_generator.state, self._is_blank = state["generator"], state["is_blank"]
        self._env.restore(state["inner"])
