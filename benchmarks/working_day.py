"""Fine-tuning, cloning and batches of actions."""

import timeit
from functools import cache
from pathlib import Path
from statistics import fmean

import gymnasium
import numpy as np

import briskrl
from benchmarks.harness import Result, fresh_folder, play, train

_LANDER = "LunarLander-v3"
_WINDY = (_LANDER, "--algo=ppo", "--env-arg=enable_wind=true", "--target=200", "--steps=1000000")


@cache
def _trained(seed: int) -> str:
    return train(_LANDER, "--algo=ppo", "--seed", seed)["out"]


def fine_tuning() -> Result:
    """Each seed has a parent of its own, which was trained with no wind."""
    return {
        "fresh": [train(*_WINDY, "--seed", seed) for seed in range(3)],
        "tuned": [train(*_WINDY, "--seed", n, "--init-from", _trained(n)) for n in range(3)],
    }


def cloning() -> Result:
    env, policy, steps = gymnasium.make(_LANDER), briskrl.load(_trained(0)), []
    for seed in range(50):
        (observation, _), is_over = env.reset(seed=seed), False
        while not is_over:
            steps.append((observation, action := policy.act(observation)))
            observation, _, terminated, truncated, _ = env.step(action)
            is_over = terminated or truncated
    shown, (observations, actions) = Path(fresh_folder(), "shown.npz"), zip(*steps, strict=True)
    np.savez(shown, observations=observations, actions=actions)
    clone = train(_LANDER, "--demonstrations", shown, "--steps=0")
    runs = {"teacher": _trained(0), "clone": clone["out"]}
    return {name: fmean(play(run, env, 100)) for name, run in runs.items()}


def act_batch() -> Result:
    """On a list of 1,000 observations. The quickest of 20 tries counts."""
    policy = briskrl.load(_trained(0))
    seen = list(np.random.default_rng(0).normal(0, 0.3, (1000, 8)).astype(np.float32))
    ways = {"loop": lambda: [*map(policy.act, seen)], "batch": lambda: policy.act_batch(seen)}
    seconds = {name: min(timeit.repeat(way, number=1, repeat=20)) for name, way in ways.items()}
    return seconds | {"are_equal": np.array_equal(ways["loop"](), ways["batch"]())}
