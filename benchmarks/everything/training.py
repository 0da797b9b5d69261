"""Seconds for a step of training, beside the arithmetic of its network at the speed of BLAS."""

import math
import timeit
import tomllib
from collections.abc import Callable
from functools import cache, partial

import numpy as np
from threadpoolctl import threadpool_limits

import briskrl
from benchmarks.everything import spaces
from benchmarks.harness import fresh_folder
from briskrl.algorithms import BUILT_IN
from briskrl.engines.architecture import Architecture
from briskrl.engines.layers import Conv
from briskrl.run.checkpoint.policies import read_policies
from briskrl.storage.folder import RunFolder
from briskrl.system.machine import usable_cores

Timed = tuple[float, float] | None  # the seconds and their floor; None if the pair is refused
_SECONDS, _ROUNDS = 0.25, 3  # at least, once it is learning
_PYTHON_STEP = 1e-6  # the least that calling an environment's `step` can cost


@cache
def _seconds_a_product() -> float:
    """On all cores."""
    square = np.ones((512, 512), np.float32)
    with threadpool_limits(1):
        return min(timeit.repeat(lambda: square @ square, number=1)) / 512**3 / usable_cores()


def pass_seconds(run: briskrl.Run) -> float:
    """Of one forward pass over all its heads."""
    (player, *_) = read_policies(*RunFolder(run).policy("latest"), None).players
    architecture = Architecture(player.selector.spec)
    convs = (layer for branch in architecture.branches for layer in branch if type(layer) is Conv)
    products = sum(x.inputs * x.filters * math.prod(x.output_sides) for x in convs)
    return (architecture.work + products) * _seconds_a_product()


def _time(env: Callable[..., object], algo: str, settings: Callable[[int], dict], n: int) -> Timed:
    marks = []

    def watch(progress: briskrl.Progress) -> bool:
        marks.extend([progress] * bool(progress.updates))
        return len(marks) <= _ROUNDS or progress.seconds < marks[1].seconds + _SECONDS

    # A long budget has larger networks, and `workers` would time the start of a process.
    given = {"eval_episodes": 0, "workers": 0} | settings(n)
    options = {"settings": given, "callback": watch, "quiet": True, "out": fresh_folder()}
    try:
        run = briskrl.train(partial(env, n=n), algo=algo, **options)
    except briskrl.InputError:
        return None
    first, last, config = marks[1], marks[-1], tomllib.loads((run.path / "config.toml").read_text())
    steps = last.steps - first.steps
    learned = (last.updates - first.updates) * config.get("minibatch_size", 0) / steps or 1
    stepping = 0.0 if getattr(env, "func", env) is spaces.compiled else _PYTHON_STEP
    return (last.seconds - first.seconds) / steps, stepping + (1 + 3 * learned) * pass_seconds(run)


def cases() -> dict[str, Callable[[int], Timed]]:
    found = {}
    for algo in BUILT_IN:
        usual = "Box" if algo in ("sac", "td3") else "Discrete"
        blank = partial(spaces.Blank, moves=usual)
        envs = {f"{seen} observations": partial(blank, seen) for seen in spaces.OBSERVATIONS}
        envs |= {f"{x} actions": partial(blank, moves=x) for x in spaces.ACTIONS if x != usual}
        own = {name: (env, lambda n: {}) for name, env in envs.items()}
        if algo in ("ppo", "dqn", "sac"):
            own |= _features(blank, usual)
        found |= {f"{algo}, {k}": partial(_time, env, algo, more) for k, (env, more) in own.items()}
    return found


def _features(blank: Callable[..., object], moves: str) -> dict[str, tuple]:
    compiled = partial(spaces.compiled, moves)
    return {
        "a limit": (partial(blank, info="cost"), lambda n: {"cost_limits": {"cost": 2}}),
        **({"a mask": (partial(blank, info="mask"), lambda n: {})} if moves == "Discrete" else {}),
        "a team": (partial(spaces.Team, moves), lambda n: {}),
        "a stack": (blank, lambda n: {"stack": 4}),
        "an LSTM": (blank, lambda n: {"memory": "lstm"}),
        "scaled rewards": (blank, lambda n: {"reward_scale": 0.1, "max_episode_steps": 90}),
        "a wide network": (blank, lambda n: {"hidden": [round(256 * n**0.5)] * 2}),
        "a deep network": (blank, lambda n: {"hidden": [64] * (4 if n == 1 else 16)}),
        "compiled": (compiled, lambda n: {}),
        "compiled, short episodes": (partial(compiled, length=5), lambda n: {}),
    }
