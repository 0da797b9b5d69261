"""A brief look at an environment under random play: does it work, and what does a step cost?"""

import itertools
import sys
import time
from collections.abc import Iterator
from statistics import fmean
from typing import NamedTuple

import numpy as np
import psutil

from briskrl.core.arrays import Doubles
from briskrl.core.protocols import Environment
from briskrl.core.specs import PolicySpec
from briskrl.envs.adapters.agents import trial
from briskrl.envs.adapters.agents.environment import MultiAgentEnv
from briskrl.envs.adapters.batched.vector import FirstCopy
from briskrl.envs.checks.random_play import RandomPlay

_SECONDS, _FEWEST_STEPS, _MOST_STEPS = 0.05, 3, 200
_NAMING_STEPS = 50
_WARM_UP = 2  # the first reset and step often set things up
_SLEEPS = 0.05  # a step, above which an environment counts as one that waits


class StepCost(NamedTuple):
    seconds: float
    busy: float  # the part of `seconds` spent on a core, rather than waiting

    @property
    def waits(self) -> bool:
        return self.busy < self.seconds / 2


def _play(env: Environment, spec: PolicySpec, name: str, longest: int | None) -> Iterator[Doubles]:
    """Yields what each reset or step has cost."""
    play = RandomPlay(env, spec, longest)
    with play.blaming(name):
        while True:
            action, before = play.choose(), _usage()
            play.move(action)
            yield _usage() - before


def numbers(env: Environment, spec: PolicySpec, name: str, longest: int | None) -> list[str]:
    """The keys of the named numbers that it shows in its first steps."""
    steps = itertools.islice(_play(env, spec, name, longest), _NAMING_STEPS)
    return list({key: None for _ in steps for key in env.numbers()})


def measure(env: Environment, spec: PolicySpec, name: str, longest: int | None = None) -> StepCost:
    """For a batch, it is each copy's share, as if none of it were waiting."""
    cost = _mean(_play(env, spec, name, longest))
    if isinstance(env, FirstCopy):
        return StepCost(cost.seconds / env.batch.width, cost.seconds / env.batch.width)
    return cost


def measure_agents(env: MultiAgentEnv, name: str) -> StepCost:
    """Of one agent's action."""
    moves, counts = trial.random_play(env), []

    def costs() -> Iterator[Doubles]:
        while True:
            before = _usage()
            counts.append(next(moves))
            yield _usage() - before

    with trial.blaming(env, name):
        seconds, busy = _mean(costs())
    return StepCost(seconds / fmean(counts), busy / fmean(counts))


def _mean(steps: Iterator[Doubles]) -> StepCost:
    for _ in range(_WARM_UP):
        next(steps)
    costs, spent, process = list[Doubles](), 0.0, psutil.Process()
    sleeps = -process.num_ctx_switches().voluntary
    while len(costs) < _FEWEST_STEPS or (len(costs) < _MOST_STEPS and spent < _SECONDS):
        costs.append(next(steps))
        spent += costs[-1][0]
    sleeps += process.num_ctx_switches().voluntary
    idle = np.median([-_usage() + _usage() for _ in range(9)], axis=0)  # the cost of measuring
    wall, busy = (np.mean(costs, axis=0) - idle).clip(1e-7).tolist()
    # Time lost to other programs is no reason to start more processes. Time asleep is.
    if sleeps > _SLEEPS * len(costs):
        return StepCost(max(wall, busy), busy)
    # Windows counts a process's time in ticks of 16 ms, which is too coarse for so short a trial.
    return StepCost(wall, wall) if sys.platform == "win32" else StepCost(busy, busy)


def _usage() -> Doubles:
    return np.array([time.perf_counter(), time.process_time()])
