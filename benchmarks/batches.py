"""PPO on a wide batch of environments."""

from functools import partial
from statistics import median

from benchmarks.harness import Result, ours, peer, side_by_side

WIDTH = 1024
SETTINGS = {"rollout_length": 32, "epochs": 2, "minibatch_size": 2048, "hidden": [64, 64]}


def batch_throughput() -> Result:
    """Beside the same number of separate environments, and Stable-Baselines3 on the same batch."""
    arguments = {"id": "CartPole-v1", "num_envs": WIDTH}
    batched = partial(ours, env="gymnasium:make_vec", env_args=arguments, settings=SETTINGS)
    separate = partial(ours, env="CartPole-v1", settings=SETTINGS | {"num_envs": WIDTH})
    job = {"env": "CartPole-v1", "batch": WIDTH, "rollouts": 10, "steps": 10**8}
    job["arguments"] = {"n_steps": 32, "n_epochs": 2, "batch_size": 2048}
    theirs = {f"threads {n}": partial(peer, "sb3", **job, threads=n) for n in (1, 2)}
    batched(rollouts=1, steps=10**8)  # compiles the kernels
    result = side_by_side(partial(batched, rollouts=40, steps=10**8), theirs, 3)
    rates = [separate(rollouts=10, steps=10**8)["rate"] for _ in range(3)]
    return result | {"separate": rates, "gain": median(result["ours"]) / median(rates)}
