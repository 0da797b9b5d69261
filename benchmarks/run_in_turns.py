"""A run that takes turns with another. It prints each turn's seconds, and waits for a line."""

import json
import os
import sys
import time
from typing import Any

import briskrl


def _look_at_nothing() -> None:
    """Takes out the checks of each step's values, to show what they cost."""
    from briskrl.acting.selector import ActionSelector
    from briskrl.envs.adapters.single.environment import GymEnvironment
    from briskrl.envs.spaces.storing import Observations

    def write(self: Any, observation: Any, parts: Any, row: int, column: int) -> None:
        parts[0][row, column] = observation

    def step(self: Any, action: list[float]) -> tuple[float, bool, bool]:
        result = self.env.step(self._decode(action))
        self._observation, reward, terminated, truncated, self._info = result
        if self._info:
            self._seen |= self._info.items()
        if len(self._trail) < 2**20:
            self._trail += action
        if not (terminated or truncated):
            return reward, False, False
        self._is_over, self._is_terminal = True, terminated
        return reward, terminated, True

    Observations.write, GymEnvironment.step = write, step
    ActionSelector.require_finite = lambda self, rollout: None


def main(job: dict[str, Any]) -> None:
    rollouts, done, started = job.pop("rollouts_per_turn"), 0, 0.0
    if job.pop("one_core", False):  # two cores of a shared machine can differ for seconds
        os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    if job.pop("unchecked", False):
        _look_at_nothing()

    def take_turns(progress: briskrl.Progress) -> bool:
        nonlocal done, started
        done += 1
        if done % rollouts:
            return True
        print(time.perf_counter() - started, flush=True)
        goes_on = bool(sys.stdin.readline())
        started = time.perf_counter()
        return goes_on

    briskrl.train(**job, callback=take_turns)


if __name__ == "__main__":
    main(json.loads(sys.argv[1]))
