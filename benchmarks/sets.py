"""Sets of rows: ordering jobs, tours of cities, and the compiled network against PyTorch's."""

from statistics import median
from time import perf_counter

import gymnasium
import numpy as np
from gymnasium import spaces

import briskrl
from benchmarks.harness import Result, fresh_folder, train
from benchmarks.owners import SEEDS

_JOBS, _TOURS = "benchmarks.problems.jobs", "benchmarks.problems.tours"
_INSTANCES = 500


def _beside(run: Result, env: str, rule: str, **arguments: int) -> Result:
    result = briskrl.evaluate(run["out"], _INSTANCES, env=env, env_args=arguments, baseline=rule)
    return {"cost": -result.mean, "rule": -result.details["baseline"]["mean"]}


def jobs_run(seed: int) -> Result:
    env, words = f"{_JOBS}:Jobs", ("--seconds=120", f"--seed={seed}")
    run = train(env, *words)
    tuned = train(env, *words, "--env-arg=jobs=50", "--init-from", run["out"])
    return {
        "seed": seed,
        "steps": run["steps"],
        "20 jobs": _beside(run, env, f"{_JOBS}:rule"),
        "50 jobs, as it is": _beside(run, env, f"{_JOBS}:rule_50", jobs=50),
        "50 jobs, fine-tuned": _beside(tuned, env, f"{_JOBS}:rule_50", jobs=50),
    }


def jobs() -> Result:
    return {"Jobs": [jobs_run(seed) for seed in SEEDS]}


def tours_run(seed: int) -> Result:
    run = train(f"{_TOURS}:Tour", "--seconds=600", f"--seed={seed}")
    result = _beside(run, f"{_TOURS}:Tour", f"{_TOURS}:nearest")
    return {"seed": seed, "steps": run["steps"], "20 cities": result}


def tours() -> Result:
    return {"Tour": [tours_run(SEEDS[0])]}


class Rows(gymnasium.Env):
    """Always shows that many real rows."""

    def __init__(self, rows: int) -> None:
        self.observation_space = spaces.Box(-9, 9, (rows, 8))
        self.action_space = spaces.Discrete(rows)
        self.shown = np.random.default_rng(0).normal(size=(64, rows, 8)).astype(np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.step(0)[0], {}

    def step(self, action):
        return self.shown[self.np_random.integers(64)], float(action % 2), False, False, {}


def _seconds_a_step(rows: int, engine: str, threads: int) -> float:
    """Of PPO with its defaults, acting and learning."""
    spent: list[float] = []

    def watch(progress: briskrl.Progress) -> bool:
        spent.append(perf_counter())
        return len(spent) < (6 if rows < 100 else 4)

    settings = {"entities": "observation", "engine": engine, "threads": threads, "workers": 0}
    options = {"settings": settings | {"eval_episodes": 0}, "callback": watch, "quiet": True}
    briskrl.train(Rows, env_args={"rows": rows}, algo="ppo", out=fresh_folder(), **options)
    return median(np.diff(spent[1:])) / 1024


def sets_throughput() -> Result:
    """Each engine at its better count of threads."""
    return {
        str(rows): {
            engine: 1 / min(_seconds_a_step(rows, engine, threads) for threads in (1, 2))
            for engine in ("compiled", "torch")
        }
        for rows in (20, 200)
    }
