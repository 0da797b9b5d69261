"""Small networks, on stock Gymnasium environments."""

import os
import tempfile
from functools import partial
from unittest import mock

import numpy as np

from benchmarks.harness import Result, ours, peer, side_by_side, train

PENDULUM = "benchmarks.problems.pendulum:compiled"


def _warm_up() -> None:
    for env in ("CartPole-v1", "Pendulum-v1"):
        train(env, "--algo=ppo", "--steps", 3000)


def cartpole_throughput() -> Result:
    _warm_up()
    job = {"env": "CartPole-v1"}
    theirs = {f"threads {n}": partial(peer, "sb3", **job, rollouts=3, threads=n) for n in (1, 2)}
    return side_by_side(partial(ours, **job, preset="sb3", rollouts=40), theirs, 3)


def pendulum_throughput() -> Result:
    _warm_up()
    job = {"env": "Pendulum-v1", "rollouts": 40}
    # FAST_TANH is its quickest tanh.
    theirs = {"rltools": partial(peer, "rltools", **job, activation="FAST_TANH")}
    mine = partial(ours, **job, preset="sb3", settings={"eval_episodes": 0})  # as the peer has none
    return side_by_side(mine, theirs, 3, compiled=partial(mine, env=PENDULUM))


def lstm_throughput() -> Result:
    """One LSTM of 64 for both heads, at RecurrentPPO's other defaults."""
    job = {"env": "CartPole-v1"}
    network = {"lstm_hidden_size": 64, "shared_lstm": True, "enable_critic_lstm": False}
    sb3 = partial(peer, "sb3", **job, algo="lstm", arguments={"policy_kwargs": network}, rollouts=8)
    settings = {"memory": "lstm", "memory_size": 64}
    settings |= dict.fromkeys(("rollout_length", "minibatch_size", "sequence_length"), 128)
    mine = partial(ours, **job, preset="sb3", settings=settings, rollouts=60)
    mine(rollouts=1)  # compiles the kernels
    return side_by_side(mine, {f"threads {n}": partial(sb3, threads=n) for n in (1, 2)}, 3)


def cartpole_race() -> Result:
    """The peer has RL Zoo's settings, and is stopped after 100 s."""
    _warm_up()
    trial = {"env": "CartPole-v1", "zoo": True}
    rates = {n: peer("sb3", **trial, rollouts=10, threads=n)["rate"] for n in (1, 2)}
    job = trial | {"target": 475, "threads": max(rates, key=rates.get), "limit": 100}
    return {
        "ours": [train("CartPole-v1", "--target=475", "--seed", seed) for seed in range(3)],
        "sb3": [peer("sb3", **job, seed=seed) | {"curve": None} for seed in range(3)],
    }


def _cold_and_warm(*words: object) -> list[float]:
    with tempfile.TemporaryDirectory() as cache, mock.patch.dict(os.environ, NUMBA_CACHE_DIR=cache):
        return [train(*words)["seconds"] for _ in range(2)]


def first_compilation() -> Result:
    """A whole process's seconds with an empty cache, and then with a full one."""
    jobs = ("CartPole-v1 --target 475", "PongDeterministic-v4 --steps 1500")
    return {
        job: np.median([_cold_and_warm(*job.split()) for _ in range(3)], axis=0).tolist()
        for job in jobs
    }
