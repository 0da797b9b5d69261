"""Default settings on many kinds of task, for a given time. Each run has one core to itself."""

from collections.abc import Callable
from functools import partial
from statistics import fmean

from benchmarks import emulator
from benchmarks.cores import on_each_core
from benchmarks.harness import Result, peer, play, train
from benchmarks.suite_tasks import TASKS
from benchmarks.unfinished import once

SEEDS = (0, 1, 2)  # the recipes were tuned on seeds from 100 up


def run_of(name: str, algo: str, seed: int) -> Result:
    task = TASKS[name]
    words = [f"--algo={algo}", f"--seed={seed}", *["--set=memory=lstm"] * task.needs_memory]
    run = train(task.env, *words, f"--seconds={task.seconds}")
    score = fmean(play(run["out"], task.make(), task.episodes))
    print(name, algo, seed, f"{score:.4g}, where {task.mark} solves it", flush=True)
    return {"score": score} | {key: run[key] for key in ("steps", "seconds", "winner")}


def _theirs(name: str, algo: str, seed: int) -> Result:
    run = peer("sb3_suite", task=name, seed=seed)
    return {key: run[key] for key in ("score", "steps", "seconds")}


def _kept(benchmark: str, run: Callable[..., Result], name: str, algo: str, seed: int) -> Result:
    return once(benchmark, f"{name}-{seed}", run, name, algo, seed)


def _suite(benchmark: str, run: Callable[..., Result], algo: str, seeds: tuple[int, ...]) -> Result:
    longest_first = sorted(TASKS, key=lambda name: -TASKS[name].seconds)
    jobs = [(name, algo, seed) for name in longest_first for seed in seeds]
    runs = on_each_core(partial(_kept, benchmark, run), jobs)
    by_task = {name: [runs[name, algo, seed] for seed in seeds] for name in TASKS}
    return {"E": emulator.measure(), "runs": by_task}


def suite_auto() -> Result:
    return _suite("suite_auto", run_of, "auto", SEEDS)


def suite_sb3_ppo() -> Result:
    return _suite("suite_sb3_ppo", _theirs, "ppo", SEEDS[:1])
