"""Small networks, on stock Gymnasium environments."""

import os
import tempfile
from functools import partial
from statistics import fmean, median
from unittest import mock

import numpy as np

from benchmarks.harness import Result, ours, peer, play, side_by_side, train
from benchmarks.release import RELEASE, as_released
from tests import tasks

GOALS = {"CartPole-v1": 475, "LunarLander-v3": 200}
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


def _with_lstm(units: int) -> Result:
    """One LSTM for both heads, at RecurrentPPO's other defaults."""
    job = {"env": "CartPole-v1"}
    network = {"lstm_hidden_size": units, "shared_lstm": True, "enable_critic_lstm": False}
    sb3 = partial(peer, "sb3", **job, algo="lstm", arguments={"policy_kwargs": network}, rollouts=8)
    settings = {"memory": "lstm", "memory_size": units}
    settings |= dict.fromkeys(("rollout_length", "minibatch_size", "sequence_length"), 128)
    mine = partial(ours, **job, preset="sb3", settings=settings, rollouts=60)
    mine(rollouts=1)  # compiles the kernels
    return side_by_side(mine, {f"threads {n}": partial(sb3, threads=n) for n in (1, 2)}, 3)


def lstm_throughput() -> Result:
    return _with_lstm(units=64)


def wide_lstm_throughput() -> Result:
    return _with_lstm(units=256)


def _race(env: str, peer_seeds: int) -> Result:
    """The peer is stopped after 100 s. If it has not `reached` the goal, the ratio is a floor."""
    _warm_up()
    # Both tasks have the same small network, and CartPole is much the quicker to try.
    trial = {"env": "CartPole-v1", "zoo": True, "rollouts": 10}
    rates = {threads: peer("sb3", **trial, threads=threads)["rate"] for threads in (1, 2)}
    job = {"env": env, "zoo": True, "target": GOALS[env], "threads": max(rates, key=rates.get)}
    theirs = [
        peer("sb3", **job, seed=seed, limit=100) | {"curve": None} for seed in range(peer_seeds)
    ]
    mine = [train(env, "--target", GOALS[env], "--seed", seed) for seed in range(3)]
    # With no evaluation, it stops as the peer does: on the last 16 training episodes.
    alike = ("--target", GOALS[env], "--set=eval_episodes=0")
    same_rule = [train(env, *alike, "--seed", seed) for seed in range(3)]
    slow, *fast = (median(run["seconds"] for run in runs) for runs in (theirs, mine, same_rule))
    ratios = {"ratio": slow / fast[0], "same_rule_ratio": slow / fast[1]}
    return ratios | {"ours": mine, "same_rule": same_rule, "sb3": theirs}


def cartpole_race() -> Result:
    return _race("CartPole-v1", 3)


def lunarlander_race() -> Result:
    return _race("LunarLander-v3", 1)


def tiny_tasks() -> Result:
    """Greedy means of the latest checkpoint, on tasks with no preset whose best score is 1."""
    jobs = {"Corridor": (tasks.Corridor, {}), "Masked": (tasks.Masked, {})}
    nested = {"nested observations": (tasks.Quiz, {"observations": "nested", "length": 25})}
    others = {f"{a} actions": (tasks.Quiz, {"actions": a}) for a in ("multi-discrete", "open box")}
    plan = [("ppo", 100_000, jobs | nested | others), ("dqn", 60_000, jobs | nested)]
    plan += [(algo, 150_000, jobs) for algo in ("a3c", "impala", "pqn", "apex", "r2d2")]
    results = {}
    for algo, steps, chosen in plan:
        results[algo] = {"steps": steps, "scores": {}}
        for name, (env, arguments) in chosen.items():
            words = [f"--env-arg={key}={value}" for key, value in arguments.items()]
            run = train(f"tests.tasks:{env.__name__}", "--algo", algo, "--steps", steps, *words)
            results[algo]["scores"][name] = fmean(play(run["out"], env(**arguments), 100, "latest"))
    return results


def _cold_and_warm(*words: object) -> list[float]:
    with tempfile.TemporaryDirectory() as cache, mock.patch.dict(os.environ, NUMBA_CACHE_DIR=cache):
        return [train(*words)["seconds"] for _ in range(2)]


def first_compilation() -> Result:
    """A whole process's seconds with an empty cache, and then with a full one."""
    pole = partial(_cold_and_warm, "CartPole-v1", "--target=475")
    pairs = [(pole(), as_released()(pole)()) for _ in range(3)]
    today, released = np.median(pairs, axis=0).tolist()
    return {
        "CartPole-v1 --target 475": today,
        f"The same, on {RELEASE}": released,
        "PongDeterministic-v4 --steps 1500": _cold_and_warm("PongDeterministic-v4", "--steps=1500"),
    }


def layouts() -> Result:
    """Whole-process seconds for the chosen layout, and for each one picked by hand."""
    _warm_up()
    slow = ("benchmarks.slow:Slow", "--algo=ppo", "--env-arg")
    pole = ("CartPole-v1", "--algo=ppo", "--steps")
    cases = {
        "CartPole, 50,000 steps": ((*pole, 50_000), (0, 1), 3),
        "CartPole, 300,000 steps": ((*pole, 300_000), (0, 1), 1),
        "1 ms of computing a step": ((*slow, "sleeps=false", "--steps", 15_000), (0, 1, 3), 1),
        "1 ms of waiting a step": ((*slow, "sleeps=true", "--steps", 30_000), (1, 3, 7, 15), 1),
    }
    results = {}
    for name, (words, counts, repeats) in cases.items():
        runs = {workers: [] for workers in ("auto", *counts)}
        for _ in range(repeats):
            for workers, done in runs.items():
                done.append(train(*words, "--set", f"workers={workers}"))
        seconds = {w: median(run["seconds"] for run in done) for w, done in runs.items()}
        ratio = seconds["auto"] / min(seconds[count] for count in counts)
        results[name] = {"ratio": ratio, "chosen": runs["auto"][0]["workers"], "seconds": seconds}
    return results
