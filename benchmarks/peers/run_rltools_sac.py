"""RLtools' SAC at its own defaults. Takes its job as JSON, and prints its result as JSON."""

import json
import sys
import time
from typing import Any

import gymnasium
from rltools import SAC

HEATUP = 200


def main(job: dict[str, Any]) -> None:
    def make() -> gymnasium.Env[Any, Any]:
        env = gymnasium.wrappers.RescaleAction(gymnasium.make(job["env"]), -1, 1)
        env.reset(seed=0)
        return env

    limits = {"STEP_LIMIT": HEATUP + job["steps"], "EPISODE_STEP_LIMIT": 200}
    state = SAC(make, enable_evaluation=False, **limits).State(0)
    for _ in range(HEATUP):
        state.step()
    started = time.perf_counter()
    for _ in range(job["steps"]):
        state.step()
    print(json.dumps({"rate": job["steps"] / (time.perf_counter() - started)}))


if __name__ == "__main__":
    main(json.loads(sys.argv[1]))
