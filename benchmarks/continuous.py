"""SAC and TD3."""

from functools import partial
from statistics import fmean, median

import gymnasium

from benchmarks.harness import Result, ours, peer, play, side_by_side, traced, train
from benchmarks.owners import SEEDS
from benchmarks.small import PENDULUM

_CHEETAH, _ZOO_SCORE = "HalfCheetah-v5", 9535  # RL Baselines3 Zoo's SAC, after a million steps
_SB3_TRIAL = {"env": _CHEETAH, "skip": 150, "rollouts": 400}  # the first 100 steps are its heat-up
_BUDGET, _PEERS_TIME = 600, 3


def _warm_up() -> None:
    train("Pendulum-v1", "--algo=sac", "--steps=3000")


def _throughput(algo: str) -> Result:
    _warm_up()
    sb3 = partial(peer, "sb3", **_SB3_TRIAL, algo=algo)
    mine = partial(ours, **_SB3_TRIAL | {"rollouts": 800}, algo=algo, preset="sb3")
    return side_by_side(mine, {f"threads {n}": partial(sb3, threads=n) for n in (1, 2)}, 3)


def sac_throughput() -> Result:
    return _throughput("sac")


def td3_throughput() -> Result:
    return _throughput("td3")


def sac_pendulum_throughput() -> Result:
    _warm_up()
    theirs = {"rltools": partial(peer, "rltools", env="Pendulum-v1", algo="sac", rollouts=3000)}
    alike = {"hidden": [64, 64], "minibatch_size": 100, "learning_rate": 1e-3, "temperature": 0.5}
    # Our callback comes every 64 steps.
    job = {"env": "Pendulum-v1", "algo": "sac", "preset": "sb3", "skip": 3, "rollouts": 3000 // 64}
    mine = partial(ours, **job, settings=alike | {"eval_episodes": 0})  # as the peer has none
    return side_by_side(mine, theirs, 5, compiled=partial(mine, env=PENDULUM))


def sac_cheetah() -> Result:
    """SBX has a few times our median time, and stops sooner if it gets there."""
    _warm_up()
    words = (_CHEETAH, "--algo=sac", f"--target={_ZOO_SCORE}", f"--seconds={_BUDGET}")
    runs = [traced(*words, f"--seed={seed}") for seed in SEEDS]
    limit = _PEERS_TIME * median(run["seconds"] for run in runs)
    return {
        "runs": [
            run | {"fresh": fmean(play(run["out"], gymnasium.make(_CHEETAH), 20))} for run in runs
        ],
        "sbx": peer("sbx", env=_CHEETAH, target=_ZOO_SCORE, seed=SEEDS[0], limit=limit),
    }
