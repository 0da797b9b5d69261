"""RLtools' PPO at Stable-Baselines3's default settings. Prints its result as JSON."""

import json
import sys
import time
from typing import Any

import gymnasium
from rltools import PPO

ROLLOUT = 2048


def main(job: dict[str, Any]) -> None:
    def make() -> gymnasium.Env[Any, Any]:
        env = gymnasium.wrappers.RescaleAction(gymnasium.make(job["env"]), -1, 1)
        env.reset(seed=0)
        return env

    module = PPO(
        make,
        enable_evaluation=False,
        N_ENVIRONMENTS=1,
        ON_POLICY_RUNNER_STEPS_PER_ENV=ROLLOUT,
        N_EPOCHS=10,
        BATCH_SIZE=64,
        ACTOR_ACTIVATION_FUNCTION=job["activation"],
        CRITIC_ACTIVATION_FUNCTION=job["activation"],
        ACTION_ENTROPY_COEFFICIENT=0.0,
        INITIAL_ACTION_STD=1.0,
        OPTIMIZER_ALPHA=3e-4,
        EPISODE_STEP_LIMIT=200,
        TOTAL_STEP_LIMIT=1_000_000,
    )
    state = module.State(0)
    state.step()
    started = time.perf_counter()
    for _ in range(job["rollouts"]):
        state.step()
    print(json.dumps({"rate": job["rollouts"] * ROLLOUT / (time.perf_counter() - started)}))


if __name__ == "__main__":
    main(json.loads(sys.argv[1]))
