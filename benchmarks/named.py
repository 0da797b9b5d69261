"""What the race costs: a task with `auto`, and with each algorithm that a user might name.

None is named where the race's policy already gains nine tenths of all that there is to gain.
"""

from collections.abc import Callable
from typing import Any

import gymnasium

from benchmarks import first_run, suite
from benchmarks.harness import Result
from benchmarks.owners import SEEDS
from benchmarks.problems import NEAR, PROBLEMS
from benchmarks.suite_tasks import TASKS


def _random_score(env: gymnasium.Env[Any, Any], episodes: int) -> float:
    env.action_space.seed(0)
    return first_run.score_of(lambda _: env.action_space.sample(), env, episodes)


def compared(
    run: Callable[[str], Result], env: gymnasium.Env[Any, Any], episodes: int, ceiling: float | None
) -> Result:
    random, raced = _random_score(env, episodes), run("auto")
    is_near = ceiling is not None and raced["score"] - random >= NEAR * (ceiling - random)
    off_policy = "sac" if isinstance(env.action_space, gymnasium.spaces.Box) else "dqn"
    named = {algo: run(algo)["score"] for algo in (() if is_near else ("ppo", off_policy))}
    return {"random": random, "auto": raced["score"], "winner": raced["winner"], "named": named}


def of_problem(name: str) -> Result:
    own = PROBLEMS[name]
    env = first_run.made(own)
    return compared(
        lambda algo: first_run.run_of(own, SEEDS[0], algo), env, own.episodes, own.ceiling
    )


def of_task(name: str) -> Result:
    own = TASKS[name]
    return compared(
        lambda algo: suite.run_of(name, algo, suite.SEEDS[0]), own.make(), own.episodes, own.ceiling
    )


def named_first_run() -> Result:
    return {name: of_problem(name) for name in PROBLEMS}


def named_suite() -> Result:
    tasks = suite.on_each_core(of_task, [(name,) for name in TASKS])
    return {name: tasks[name,] for name in TASKS}
