"""Pong. Each time is also given in E, the mean of one measured before its run and one after."""

from collections.abc import Callable
from functools import partial
from statistics import fmean, median

import gymnasium

from benchmarks import emulator
from benchmarks.harness import Result, ours, peer, play, side_by_side, train

PONG = "PongDeterministic-v4"


def in_e(run: Callable[[], Result]) -> Result:
    before = emulator.measure()
    result = run()
    e = (before + emulator.measure()) / 2
    return result | {"E": e, "in_E": result["seconds"] / e}


def _warm_up() -> None:
    train(PONG, "--steps", 1500)


def pong() -> Result:
    _warm_up()
    runs = [in_e(lambda s=seed: train(PONG, "--target", 19.7, "--seed", s)) for seed in range(3)]
    for run in runs:
        for key, sticky, episodes in (("stock", 0.0, 1), ("stock_sticky", 0.25, 3)):
            env = gymnasium.make("ale_py:ALE/Pong-v5", repeat_action_probability=sticky)
            run[key] = fmean(play(run["out"], env, episodes))
    return {"median_in_E": median(run["in_E"] for run in runs), "runs": runs}


def pong_running_reward() -> Result:
    return in_e(lambda: ours(env=PONG, seconds=3600, running_reward=19.7))


def pong_a2c() -> Result:
    return in_e(lambda: train(PONG, "--algo", "a2c", "--target", 18, "--seconds", 3600))


def pong_throughput() -> Result:
    job = {"env": "PongNoFrameskip-v4"}
    sb3 = partial(peer, "sb3", **job, zoo=True, rollouts=2)
    theirs = {
        f"threads {threads}, {'processes' if processes else 'inline'}": partial(
            sb3, threads=threads, processes=processes
        )
        for threads, processes in ((1, True), (2, False), (2, True))
    }
    return side_by_side(partial(ours, **job, preset="sb3", rollouts=5), theirs, 3)
