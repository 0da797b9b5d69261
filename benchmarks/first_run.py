"""No flag but the budget, on owners' problems and on simulators. Each run has all the cores."""

import pkgutil
from statistics import fmean
from typing import Any

import gymnasium

from benchmarks import emulator
from benchmarks.harness import Result, episodes_of, train
from benchmarks.problems import PROBLEMS, Problem
from benchmarks.unfinished import once

_SEEDS = (3, 4, 5)


def made(problem: Problem) -> gymnasium.Env[Any, Any]:
    if problem.env.startswith("shimmy:"):
        return gymnasium.make(problem.env)
    return pkgutil.resolve_name(problem.env)(**problem.arguments | problem.scored_with)


def score_of(rule: Any, env: gymnasium.Env[Any, Any], episodes: int) -> float:
    """On the seeds that a policy plays. A rule that is a class is made anew for each episode."""
    total = 0.0
    for episode in range(episodes):
        (observation, _), is_over = env.reset(seed=10_000 + episode), False
        act = rule() if isinstance(rule, type) else rule
        while not is_over:
            observation, reward, *ends, _ = env.step(act(observation))
            total, is_over = total + float(reward), any(ends)
    return total / episodes


def _rules_score(problem: Problem) -> float:
    return score_of(pkgutil.resolve_name(problem.rule), made(problem), problem.episodes)


def run_of(problem: Problem, seed: int) -> Result:
    words = [f"--env-arg={key}={value}" for key, value in problem.arguments.items()]
    run = train(problem.env, *words, f"--seconds={problem.seconds}", f"--seed={seed}")
    scores, are_whole = zip(*episodes_of(run["out"], made(problem), problem.episodes), strict=True)
    kept = {key: run[key] for key in ("seed", "steps", "seconds", "winner")}
    return kept | {"score": fmean(scores), "terminated": 1 - fmean(are_whole)}


def first_run() -> Result:
    tasks = {}
    for name, problem in PROBLEMS.items():
        runs = [once("first_run", f"{name}-{seed}", run_of, problem, seed) for seed in _SEEDS]
        rule = _rules_score(problem) if problem.rule else None
        for run in runs:
            is_safe = run["terminated"] <= problem.most_terminated + 1e-9
            run["passes"] = is_safe and run["score"] >= (problem.mark or rule)
            print(name, run, flush=True)
        tasks[name] = {"rule": rule, "runs": runs}
    return {"E": emulator.measure(), "tasks": tasks}
