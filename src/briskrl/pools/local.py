"""Workers on this machine."""

from collections import deque
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from multiprocessing.connection import wait
from typing import Any

import cloudpickle

from briskrl.core.arrays import Arrays, State, allocate
from briskrl.core.protocols import Worker
from briskrl.pools.process import WorkerProcess


class LocalPool:
    """Worker 0 runs in this process, whose core would otherwise idle. The rest get one each.

    A slot stays as `next` returned it until its worker is given another order.
    """

    def __init__(self, factories: Sequence[Callable[[], Worker]], depth: int) -> None:
        self.size = len(factories)
        self._processes: list[WorkerProcess] = []
        self._closing = ExitStack()
        self._free = [deque(range(depth)) for _ in factories]
        self._ordered: list[deque[int]] = [deque() for _ in factories]
        try:
            # The processes start first, so that they import and build while we do.
            for number, factory in enumerate(factories[1:], start=1):
                self._processes.append(WorkerProcess(number, cloudpickle.dumps(factory), depth))
                self._closing.callback(self._processes[-1].reap)
            self._own = self._closing.enter_context(closing(factories[0]()))
        except BaseException:
            self.close()
            raise
        self._slots = [[allocate(self._own.shapes()) for _ in range(depth)]]

    def order(self, worker: int, inputs: Arrays) -> None:
        self.wait_until_ready()
        slot = self._free[worker].popleft()
        for name, array in inputs.items():
            self._slots[worker][slot][name][:] = array
        self._ordered[worker].append(slot)
        if worker:
            self._processes[worker - 1].send("work", slot)

    def next(self) -> tuple[int, Arrays, Any]:
        busy = {p.connection: n for n, p in enumerate(self._processes, start=1) if self._ordered[n]}
        ready = wait(busy, timeout=0 if self._ordered[0] else None) if busy else []
        worker = next((number for connection, number in busy.items() if connection in ready), 0)
        slot = self._ordered[worker].popleft()
        arrays = self._slots[worker][slot]
        report = self._processes[worker - 1].receive() if worker else self._own.work(arrays)
        self._free[worker].append(slot)
        return worker, arrays, report

    def state(self) -> State:
        """Like `restore`, this is for when no order is out."""
        self.wait_until_ready()
        for process in self._processes:
            process.send("state")
        return {"workers": [self._own.state(), *(p.receive() for p in self._processes)]}

    def restore(self, state: State) -> None:
        self.wait_until_ready()
        self._own.restore(state["workers"][0])
        for process, saved in zip(self._processes, state["workers"][1:], strict=True):
            process.send("restore", saved)
            process.receive()

    def close(self) -> None:
        while self._processes:
            self._processes.pop().hang_up()
        self._closing.close()

    def wait_until_ready(self) -> None:
        """Raises what a worker raised as it started. The caller can set itself up first."""
        self._slots += [process.attach() for process in self._processes[len(self._slots) - 1 :]]
