"""Differences of a few percent: today's code beside the last release, and the checks' cost.

A machine's speed swings by more than that within seconds, so two live runs take brief turns.
"""

import json
import os
import shutil
import subprocess
import sys
from contextlib import ExitStack
from functools import cache
from pathlib import Path
from statistics import fmean, median
from typing import Any
from unittest import mock

import gymnasium

from benchmarks.harness import ROOT, Result, fresh_folder, play, timed, train

RELEASE = "e7e2347"
_SKIPPED_TURNS = 2  # they hold the start-up and the heat-up
_PAIRS = 3  # of processes, since each one's layout in memory moves its speed a little
_CARTPOLE, _PONG = {"env": "CartPole-v1", "one_core": True}, {"env": "PongNoFrameskip-v4"}
_FAST, _CONNECT_FOUR = {"preset": "fast"}, "pettingzoo.classic.connect_four_v3:env"
_BATCH = {"env": "gymnasium:make_vec", "env_args": {"id": "CartPole-v1", "num_envs": 1024}}
_JOBS = {  # with the number of turns
    "PPO, CartPole": (_CARTPOLE | {"rollouts_per_turn": 1}, 30),
    "DQN, CartPole": (_CARTPOLE | {"algo": "dqn", "rollouts_per_turn": 20}, 60),
    "PPO, CartPole, default settings": (_CARTPOLE | _FAST | {"rollouts_per_turn": 5}, 30),
    "DQN, CartPole, default settings": (
        _CARTPOLE | _FAST | {"algo": "dqn", "rollouts_per_turn": 20},
        40,
    ),
    "PPO, Pong": (_PONG | {"rollouts_per_turn": 1}, 4),
    "DQN, Pong": (_PONG | {"algo": "dqn", "rollouts_per_turn": 15}, 12),
    "SAC, HalfCheetah": (
        _FAST | {"env": "HalfCheetah-v5", "algo": "sac", "rollouts_per_turn": 10},
        20,
    ),
    "PPO, 1,024 CartPoles": (_FAST | _BATCH | {"rollouts_per_turn": 2}, 20),
    "PPO, Connect Four": (_FAST | {"env": _CONNECT_FOUR, "rollouts_per_turn": 1}, 8),
}
_ALIKE = {"preset": "sb3", "steps": 10_000_000, "quiet": True}


@cache
def _released() -> dict[str, str]:
    """The environment variables under which `briskrl` is the last release."""
    folder = Path(fresh_folder())
    archive = folder / "release.tar"
    subprocess.run(["git", "archive", RELEASE, "src", "-o", archive], cwd=ROOT, check=True)
    shutil.unpack_archive(archive, folder)
    return {"PYTHONPATH": str(folder / "src")}


def as_released() -> Any:
    """Within this context or decorator, a new process runs the last release."""
    return mock.patch.dict(os.environ, _released())


def _ratios(turns: int, *sides: tuple[Result, dict[str, str]]) -> list[float]:
    """In each turn, the first side's speed over the second's. A side is a job and its variables."""
    with ExitStack() as stack:
        processes = []
        for job, variables in sides:
            settings = {"eval_episodes": 0} | ({"heatup_steps": 100} if "algo" in job else {})
            words = json.dumps(_ALIKE | job | {"settings": settings, "out": fresh_folder()})
            process = subprocess.Popen(
                [sys.executable, "-m", "benchmarks.run_in_turns", words],
                env=os.environ | variables,
                cwd=ROOT,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                bufsize=0,
            )
            processes.append(stack.enter_context(process))
        for process in processes:
            process.stdout.readline()

        def turn(process: subprocess.Popen[bytes]) -> float:
            process.stdin.write(b"\n")
            return float(process.stdout.readline())

        seconds = [[*map(turn, processes)] for _ in range(_SKIPPED_TURNS + turns)]
    return [second / first for first, second in seconds[_SKIPPED_TURNS:]]


def _median_ratio(turns: int, *sides: tuple[Result, dict[str, str]]) -> float:
    return median(ratio for _ in range(_PAIRS) for ratio in _ratios(turns, *sides))


def _start_up() -> float:
    """The release's seconds over today's, for a whole process that plays one rollout."""
    words = ("CartPole-v1", "--preset=sb3", "--steps=1", "--set=eval_episodes=0")

    def seconds(variables: dict[str, str]) -> float:
        with mock.patch.dict(os.environ, variables):
            return train(*words)["seconds"]

    return median(seconds(_released()) / seconds({}) for _ in range(9))


def release() -> Result:
    """Today's speed over the last release's."""
    speeds = {
        name: _median_ratio(turns, (job, {}), (job, _released()))
        for name, (job, turns) in _JOBS.items()
    }
    return speeds | {"Start-up": _start_up()}


def value_checks() -> Result:
    """The speed with the checks over that without."""
    return {
        name: _median_ratio(turns, (job, {}), (job | {"unchecked": True}, {}))
        for name, (job, turns) in _JOBS.items()
        if job["env"] == _CARTPOLE["env"] and "preset" not in job
    }


def own_algorithm() -> Result:
    """`examples/reinforce.py`, from a folder of its own."""
    folder = Path(fresh_folder())
    shutil.copy(ROOT / "examples" / "reinforce.py", folder)
    words = ("CartPole-v1", "--algo=reinforce.py:Reinforce", "--steps=150000", "--out=run")
    seconds, _, _ = timed(sys.executable, "-m", "briskrl", "train", *words, folder=folder)
    scores = play(str(folder / "run"), gymnasium.make("CartPole-v1"), 50)
    return {"seconds": seconds, "fresh": fmean(scores)}
