"""What the race costs: the same tasks and budgets, with each algorithm that a user might name.

Nothing is trained where the race's policies already gain nine tenths of all that there is to gain.
"""

from statistics import fmean
from typing import Any

import gymnasium

from benchmarks import first_run, publish, suite
from benchmarks.harness import Result
from benchmarks.problems import PROBLEMS
from benchmarks.suite_tasks import TASKS

_NEAR = 0.9


def _random_score(env: gymnasium.Env[Any, Any], episodes: int) -> float:
    total = 0.0
    env.action_space.seed(0)
    for episode in range(episodes):
        env.reset(seed=10_000 + episode)
        is_over = False
        while not is_over:
            _, reward, *ends, _ = env.step(env.action_space.sample())
            total, is_over = total + float(reward), any(ends)
    return total / episodes


def to_train(
    env: gymnasium.Env[Any, Any], episodes: int, raced: list[Result], ceiling: float | None
) -> tuple[float, tuple[str, ...]]:
    """The score of random play, and the algorithms."""
    random = _random_score(env, episodes)
    gain = fmean(run["score"] for run in raced) - random
    if ceiling is not None and gain >= _NEAR * (ceiling - random):
        return random, ()
    return random, ("ppo", "sac" if isinstance(env.action_space, gymnasium.spaces.Box) else "dqn")


def named_first_run() -> Result:
    tasks = {}
    for name, own in publish.load()["first_run"]["tasks"].items():
        problem, seed = PROBLEMS[name], own["runs"][0]["seed"]
        env = first_run.made(problem)
        random, algos = to_train(env, problem.episodes, own["runs"], problem.ceiling)
        scores = {algo: first_run.run_of(problem, seed, algo)["score"] for algo in algos}
        tasks[name] = {"random": random, "scores": scores}
    return tasks


def named_suite() -> Result:
    tasks, jobs = dict[str, Result](), []
    for name, raced in publish.load()["suite_auto"]["runs"].items():
        task = TASKS[name]
        random, algos = to_train(task.make(), task.episodes, raced, task.ceiling)
        tasks[name] = {"random": random, "scores": {}}
        jobs += [(name, algo, suite.SEEDS[0]) for algo in algos]
    for (name, algo, _), run in suite.on_each_core(suite.run_of, jobs).items():
        tasks[name]["scores"][algo] = run["score"]
    return tasks
