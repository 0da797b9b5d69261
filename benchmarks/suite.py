"""Default settings on many kinds of task, for a given time. Each run has one core to itself."""

import itertools
import multiprocessing
import os
from collections.abc import Callable, Sequence
from multiprocessing.queues import Queue
from statistics import fmean

from benchmarks import emulator, publish
from benchmarks.harness import Result, peer, play, train
from benchmarks.suite_tasks import TASKS

_SEEDS = (0, 1, 2)  # the recipes were tuned on seeds from 100 up
_BRIEF = [name for name, task in TASKS.items() if task.seconds == 60]
_LONG = [name for name in TASKS if name not in _BRIEF]
_FOR_DQN = [name for name, task in TASKS.items() if task.has_dqn]


def _ours(name: str, algo: str, seed: int) -> Result:
    task = TASKS[name]
    words = [f"--algo={algo}", f"--seed={seed}", *["--set=memory=lstm"] * task.needs_memory]
    run = train(task.env, *words, f"--seconds={task.seconds}")
    score = fmean(play(run["out"], task.make(), task.episodes))
    print(name, algo, seed, f"{score:.4g} after {run['steps']:,} steps", flush=True)
    return {"score": score} | {key: run[key] for key in ("steps", "seconds", "winner")}


def _theirs(name: str, algo: str, seed: int) -> Result:
    run = peer("sb3_suite", task=name, algo=algo, seed=seed)
    return {key: run[key] for key in ("score", "steps", "seconds")}


def _take_a_core(cores: Queue) -> None:
    os.sched_setaffinity(0, {cores.get()})


def _suite(
    run: Callable[..., Result], algo: str, names: Sequence[str], seeds: tuple[int, ...]
) -> Result:
    if run is _ours:  # so that no run pays for compiling
        for env in {TASKS[name].env for name in names}:
            train(env, f"--algo={algo}", "--steps=2100", "--set=eval_episodes=1")
    e, context, usable = (
        emulator.measure(),
        multiprocessing.get_context("spawn"),
        os.sched_getaffinity(0),
    )
    cores = context.Queue()
    for core in usable:
        cores.put(core)
    with context.Pool(len(usable), _take_a_core, (cores,)) as pool:
        runs = iter(pool.starmap(run, itertools.product(names, [algo], seeds), chunksize=1))
    return {"E": e, "runs": {name: [next(runs) for _ in seeds] for name in names}}


def suite_ppo() -> Result:
    """With TASKS=Name,Name it measures those again, and keeps the results of the others."""
    if "TASKS" not in os.environ:
        return _suite(_ours, "ppo", _BRIEF, _SEEDS)
    old, new = (
        publish.load()["suite_ppo"],
        _suite(_ours, "ppo", os.environ["TASKS"].split(","), _SEEDS),
    )
    return old | {"runs": old["runs"] | new["runs"]}


def suite_auto() -> Result:
    return _suite(_ours, "auto", [*_LONG, *_BRIEF], _SEEDS[:1])


def suite_ppo_long() -> Result:
    return _suite(_ours, "ppo", _LONG, _SEEDS)


def suite_dqn() -> Result:
    return _suite(_ours, "dqn", _FOR_DQN, _SEEDS)


def suite_actor_learners() -> Result:
    """One seed each, on DQN's tasks and, for the actor-critics, two with continuous actions."""
    plan = dict.fromkeys(("a3c", "impala"), (*_FOR_DQN, "Pendulum-v1", "InvertedPendulum-v5"))
    plan |= dict.fromkeys(("apex", "r2d2"), _FOR_DQN)
    return {algo: _suite(_ours, algo, names, _SEEDS[:1]) for algo, names in plan.items()}


def suite_sb3_ppo() -> Result:
    return _suite(_theirs, "ppo", [*_LONG, *_BRIEF], _SEEDS[:1])


def suite_sb3_dqn() -> Result:
    return _suite(_theirs, "dqn", _FOR_DQN, _SEEDS[:1])
