"""What more cores, and a GPU, are worth. These need a machine that has them."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from importlib.metadata import version
from typing import Any

import briskrl
from benchmarks import emulator
from benchmarks.atari import PONG, UNSKIPPED
from benchmarks.harness import Result, fresh_folder, ours, peer, side_by_side, train
from briskrl.engines.accelerators import accelerators
from briskrl.system.machine import usable_cores

_CORES, _SEEDS = (2, 4, 8, 16), (11, 12)
_NETWORKS = {
    **{f"MLP, 2 x {n}": ("CartPole-v1", {"hidden": [n, n]}) for n in (64, 256, 512, 1024, 2048)},
    **{name: (PONG, {"network": name}) for name in ("small", "medium", "impala")},
    "nature": (UNSKIPPED, {"preset": "sb3"}),
}
_WARM_UP, _ROLLOUTS = 2, 4
_NO_GPU = {"skipped": "it needs a GPU"}


@contextmanager
def _pinned(cores: int) -> Iterator[None]:
    """Processes that start meanwhile inherit it."""
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, sorted(allowed)[:cores])
    try:
        yield
    finally:
        os.sched_setaffinity(0, allowed)


def _software() -> Result:
    import torch

    versions = {name: version(name) for name in ("torch", "numba", "numpy")}
    return {"gpu": torch.cuda.get_device_name(), "python": sys.version.split()[0]} | versions


def _to_target(device: str) -> Result:
    words = (PONG, "--device", device)
    train(*words, "--steps", 1500, "--set=eval_episodes=0")  # fills Numba's cache
    runs = [train(*words, "--target", 19.7, "--seed", seed) for seed in _SEEDS]
    return {"cores": usable_cores(), "device": device, "E": emulator.measure(), "runs": runs}


def pong_cores() -> Result:
    if usable_cores() < max(_CORES):
        return {"skipped": f"it needs {max(_CORES)} cores"}
    rows = []
    for cores in _CORES:
        with _pinned(cores):
            rows.append(_to_target("cpu"))
    return {"rows": rows}


def pong_gpu() -> Result:
    return _NO_GPU if "cuda" not in accelerators() else _software() | _to_target("cuda")


def _briefly(env: str, settings: Result, device: str, rollouts: int) -> Result:
    marks: list[briskrl.Progress] = []

    def watch(progress: briskrl.Progress) -> bool:
        marks.append(progress)
        return len(marks) <= rollouts

    options: dict[str, Any] = {"device": device, "callback": watch, "out": fresh_folder()}
    run = briskrl.train(env, settings=settings | {"eval_episodes": 0}, quiet=True, **options)
    return {"marks": marks} | {key: run.summary[key] for key in ("device", "engine")}


def crossover() -> Result:
    """PPO's steps per second on each device as the network grows, and what `auto` takes."""
    if "cuda" not in accelerators():
        return _NO_GPU
    networks = {}
    for name, job in _NETWORKS.items():
        row = networks[name] = {"auto": _briefly(*job, device="auto", rollouts=0)["device"]}
        for device in ("cpu", "cuda"):
            first, *_, last = _briefly(*job, device, _WARM_UP + _ROLLOUTS)["marks"][_WARM_UP:]
            row[device] = (last.steps - first.steps) / (last.seconds - first.seconds)
        print(name, row, flush=True)
    return _software() | {"networks": networks}


def gpu_throughput() -> Result:
    """PPO on Pong at RL Zoo's settings, with both sides on the GPU."""
    if "cuda" not in accelerators():
        return _NO_GPU
    sb3 = partial(peer, "sb3", env=UNSKIPPED, zoo=True, rollouts=5, device="cuda")
    theirs = {
        f"threads {threads}, {'processes' if processes else 'inline'}": partial(
            sb3, threads=threads, processes=processes
        )
        for threads, processes in ((1, True), (4, True), (4, False))
    }
    mine = partial(ours, env=UNSKIPPED, preset="sb3", rollouts=10, device="cuda")
    return _software() | side_by_side(mine, theirs, 3)
