"""Environments of two plain functions, beside rejax and on the drone."""

from functools import partial
from statistics import fmean, median

from benchmarks.batches import SETTINGS, WIDTH
from benchmarks.harness import Result, episodes_of, ours, peer, train
from benchmarks.owners import SEEDS
from benchmarks.problems.drone import Quad

_CARTPOLE, _DRONE = "benchmarks.problems.cartpole:compiled", "benchmarks.problems.drone:compiled"


def compiled_throughput() -> Result:
    """PPO on 1,024 CartPoles. Neither side evaluates."""
    own = SETTINGS | {"num_envs": WIDTH, "eval_episodes": 0}
    job = partial(ours, algo="ppo", settings=own, steps=10**8, rollouts=60, quiet=True)
    sides = {
        "compiled": partial(job, env=_CARTPOLE),
        "rejax": partial(peer, "rejax", **own, rollouts=30),
    }
    rounds = [{name: side()["rate"] for name, side in sides.items()} for _ in range(3)]
    return {name: median(each[name] for each in rounds) for name in sides}


def compiled_drone_run(seed: int) -> Result:
    run = train(_DRONE, "--seconds=60", f"--seed={seed}")
    score = fmean(score for score, _ in episodes_of(run["out"], Quad(), 200))
    return {key: run[key] for key in ("seed", "steps", "winner")} | {"score": score}


def compiled_drone() -> Result:
    return {"runs": [compiled_drone_run(seed) for seed in SEEDS]}
