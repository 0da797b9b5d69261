"""Default settings on many kinds of task, for a given time. Each run has one core to itself."""

import multiprocessing
import os
from collections.abc import Callable
from multiprocessing.queues import Queue
from statistics import fmean

from benchmarks import emulator
from benchmarks.harness import Result, peer, play, train
from benchmarks.suite_tasks import TASKS


def _ours(name: str, algo: str, seed: int) -> Result:
    task = TASKS[name]
    words = [f"--algo={algo}", f"--seed={seed}", *["--set=memory=lstm"] * task.needs_memory]
    run = train(task.env, *words, f"--seconds={task.seconds}")
    score = fmean(play(run["out"], task.make(), task.episodes))
    print(name, algo, seed, f"{score:.4g}, where {task.mark} solves it", flush=True)
    return {"score": score} | {key: run[key] for key in ("steps", "seconds", "winner")}


def _theirs(name: str, algo: str, seed: int) -> Result:
    run = peer("sb3_suite", task=name, seed=seed)
    return {key: run[key] for key in ("score", "steps", "seconds")}


def _take_a_core(cores: Queue) -> None:
    os.sched_setaffinity(0, {cores.get()})


def _suite(run: Callable[..., Result], algo: str) -> Result:
    """With seed 0, since the recipes were tuned on seeds from 100 up. The longest go first."""
    names = sorted(TASKS, key=lambda name: -TASKS[name].seconds)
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
        runs = pool.starmap(run, [(name, algo, 0) for name in names], chunksize=1)
    return {"E": e, "runs": {name: [each] for name, each in zip(names, runs, strict=True)}}


def suite_auto() -> Result:
    return _suite(_ours, "auto")


def suite_sb3_ppo() -> Result:
    return _suite(_theirs, "ppo")
