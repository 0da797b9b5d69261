"""rejax's PPO on gymnax's CartPole, as one compiled loop. Prints its result as JSON."""

import json
import sys
import time
from typing import Any

import jax
from rejax import PPO


def main(job: dict[str, Any]) -> None:
    steps = job["num_envs"] * job["rollout_length"]
    algorithm = PPO.create(
        env="CartPole-v1",
        num_envs=job["num_envs"],
        num_steps=job["rollout_length"],
        num_epochs=job["epochs"],
        num_minibatches=steps // job["minibatch_size"],
        normalize_observations=True,
        agent_kwargs={"activation": "tanh", "hidden_layer_sizes": job["hidden"]},
    )

    def train(state: Any) -> Any:
        return jax.lax.fori_loop(
            0, job["rollouts"], lambda _, s: algorithm.train_iteration(s), state
        )

    state = algorithm.init_state(jax.random.PRNGKey(0))
    compiled = jax.jit(train).lower(state).compile()
    started = time.perf_counter()
    jax.block_until_ready(compiled(state))
    print(json.dumps({"rate": job["rollouts"] * steps / (time.perf_counter() - started)}))


if __name__ == "__main__":
    main(json.loads(sys.argv[1]))
