"""The first copy of a batch, as one environment: for trials of random play."""

from typing import Any

import numpy as np

from briskrl.core.arrays import State
from briskrl.core.protocols import Call
from briskrl.core.rollout import Rollout
from briskrl.core.seeds import draw_seed
from briskrl.envs.adapters.batched.environment import BatchedEnv
from briskrl.envs.results import RAW_SCORE

_FIRST = np.zeros(1, np.int64)


class FirstCopy:
    """Each reset is of the whole batch."""

    def __init__(self, batch: BatchedEnv) -> None:
        self.batch = batch
        self._score = 0.0
        self.seed(0)

    def seed(self, seed: int) -> None:
        self._seeds = np.random.default_rng(seed)

    def reset(self) -> None:
        self._score = 0.0
        self.batch.reset(draw_seed(self._seeds), is_trial=True)

    def step(self, action: list[float]) -> tuple[float, bool, bool]:
        self.batch.restart()
        rewards, terminal, last, raw = self.batch.step_some(np.array([action], np.float32), _FIRST)
        self._score += float(raw[0])
        return float(rewards[0]), bool(terminal[0]), bool(last[0])

    def show(self, rollout: Rollout, row: int, column: int) -> None:
        *parts, mask = self.batch.shown
        for stored, part in zip(rollout.observations, parts, strict=True):
            stored[rollout.history + row, column] = part[0]
        rollout.mask[row, column] = mask[0]

    def numbers(self) -> dict[str, float]:
        return self.batch.reports(_FIRST)[0]

    def report(self) -> dict[str, float]:
        return self.numbers() | {RAW_SCORE: self._score}

    def call(self, call: Call) -> Any:
        return self.batch.call(call)

    def close(self) -> None:
        self.batch.close()

    def state(self) -> State:
        """A batch's episodes can't be saved."""
        return {}

    def restore(self, state: State) -> None:
        self.reset()
