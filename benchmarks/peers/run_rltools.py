"""RLtools: PPO at Stable-Baselines3's defaults, or SAC at its own. Prints its result as JSON."""

import json
import sys
import time
from typing import Any

import gymnasium
from rltools import PPO, SAC

ROLLOUT, HEATUP = 2048, 200


def main(job: dict[str, Any]) -> None:
    def make() -> gymnasium.Env[Any, Any]:
        env = gymnasium.wrappers.RescaleAction(gymnasium.make(job["env"]), -1, 1)
        env.reset(seed=0)
        return env

    if job.get("algo") == "sac":  # whose `step` is one of the environment
        limits = {"STEP_LIMIT": HEATUP + job["rollouts"] + 1, "EPISODE_STEP_LIMIT": 200}
        module, skip, steps = SAC(make, enable_evaluation=False, **limits), HEATUP, 1
    else:
        module, skip, steps = ppo(make, job["activation"]), 1, ROLLOUT
    state = module.State(0)
    for _ in range(skip):
        state.step()
    started = time.perf_counter()
    for _ in range(job["rollouts"]):
        state.step()
    print(json.dumps({"rate": job["rollouts"] * steps / (time.perf_counter() - started)}))


def ppo(make: Any, activation: str) -> Any:
    return PPO(
        make,
        enable_evaluation=False,
        N_ENVIRONMENTS=1,
        ON_POLICY_RUNNER_STEPS_PER_ENV=ROLLOUT,
        N_EPOCHS=10,
        BATCH_SIZE=64,
        ACTOR_ACTIVATION_FUNCTION=activation,
        CRITIC_ACTIVATION_FUNCTION=activation,
        ACTION_ENTROPY_COEFFICIENT=0.0,
        INITIAL_ACTION_STD=1.0,
        OPTIMIZER_ALPHA=3e-4,
        EPISODE_STEP_LIMIT=200,
        TOTAL_STEP_LIMIT=1_000_000,
    )


if __name__ == "__main__":
    main(json.loads(sys.argv[1]))
