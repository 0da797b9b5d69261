"""Runs jobs side by side, each with one core to itself."""

import multiprocessing
import os
from collections.abc import Callable
from multiprocessing.queues import Queue
from typing import Any

from benchmarks.harness import Result

Job = tuple[Any, ...]  # arguments


def _take_a_core(cores: Queue) -> None:
    os.sched_setaffinity(0, {cores.get()})


def on_each_core(run: Callable[..., Result], jobs: list[Job]) -> dict[Job, Result]:
    context, usable = multiprocessing.get_context("spawn"), os.sched_getaffinity(0)
    cores = context.Queue()
    for core in usable:
        cores.put(core)
    with context.Pool(len(usable), _take_a_core, (cores,)) as pool:
        return dict(zip(jobs, pool.starmap(run, jobs, chunksize=1), strict=True))
