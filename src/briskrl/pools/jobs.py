"""Processes that each make whole runs, one after another, and so start up only once."""

import functools
from collections.abc import Callable, Hashable
from multiprocessing.connection import wait
from typing import Any, Protocol

import cloudpickle

from briskrl.core.arrays import Shapes
from briskrl.core.errors import WorkerLost
from briskrl.pools.process import WorkerProcess

Runner = Callable[[Any], Any]
"""Takes a job, and returns its outcome."""


class JobPool(Protocol):
    @property
    def size(self) -> int:
        """How many jobs it can have under way."""

    def submit(self, key: Hashable, job: Any) -> None: ...

    def next(self, timeout: float) -> tuple[Any, Any] | None:
        """A finished job's key, with its outcome or a `WorkerLost`."""

    def close(self) -> None:
        """Abandons the jobs that are under way."""


class _Worker:
    def __init__(self, runner: Runner, life: int) -> None:
        self.call = runner

    def shapes(self) -> Shapes:
        return {}

    def close(self) -> None:
        pass


class LocalJobs:
    def __init__(self, runner: Runner, size: int, timeout: float) -> None:
        """`timeout` is for a worker to start."""
        self.size, self._timeout = size, timeout
        self._factory = cloudpickle.dumps(functools.partial(_Worker, runner))
        self._idle = [WorkerProcess(number, self._factory, slots=0) for number in range(size)]
        self._starting = set(self._idle)
        self._busy: dict[WorkerProcess, Hashable] = {}

    def submit(self, key: Hashable, job: Any) -> None:
        process = self._idle.pop()
        self._busy[process] = key
        if process in self._starting:
            self._starting.remove(process)
            process.attach(self._timeout)
        process.send("call", job)

    def next(self, timeout: float) -> tuple[Any, Any] | None:
        ready = wait([process.connection for process in self._busy], timeout)
        if not (process := next((p for p in self._busy if p.connection in ready), None)):
            return None
        key = self._busy.pop(process)
        self._idle.append(process)
        try:
            return key, process.receive()
        except WorkerLost as death:
            process.restart(life=0, timeout=self._timeout)
            return key, death

    def close(self) -> None:
        processes, self._idle = [*self._idle, *self._busy], []
        for process in processes:
            process.hang_up()
        while self._busy:
            self._busy.popitem()[0].kill()
        for process in processes:
            process.reap()
