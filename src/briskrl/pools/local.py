"""Workers on this machine."""

from collections import deque
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, closing
from multiprocessing.connection import wait
from time import monotonic
from typing import Any

import cloudpickle

from briskrl.core.arrays import Arrays, State, allocate
from briskrl.core.errors import WorkerLost
from briskrl.core.protocols import Worker, WorkerFactory
from briskrl.pools.deaths import Deaths
from briskrl.pools.process import WorkerProcess

_PATIENCE = 2  # results from each other worker, after which worker 0 has a turn however many wait

Errand = Callable[[dict[str, Any]], Any]
"""Is given a dictionary that lasts as long as its process."""


class LocalPool:
    """Worker 0 runs in this process, whenever no other has a result waiting. The rest get a
    process each. A slot stays as `next` returned it until its worker is given another order.
    """

    has_inline = True

    def __init__(
        self, factories: Sequence[WorkerFactory], jobs: Sequence[str], depth: int, timeout: float
    ) -> None:
        """A worker that has no result after `timeout` seconds counts as dead."""
        self.size = len(factories)
        self._timeout = timeout
        self._deaths = Deaths(jobs)
        self.events = self._deaths.events
        self._processes: dict[int, WorkerProcess] = {}
        self._closing = ExitStack()
        self._free = [deque(range(depth)) for _ in factories]
        self._ordered: list[deque[int]] = [deque() for _ in factories]
        self._reports: list[deque[Any]] = [deque() for _ in factories]  # taken before their turn
        self._turns = deque(range(1, self.size))  # whoever has waited longest comes first
        self._passed_over = 0
        self._standing: dict[str, Any] = {}
        self._kept: dict[str, Any] = {}
        try:
            # The processes start first, so that they import and build while we do.
            for number in self._turns:
                process = WorkerProcess(number, cloudpickle.dumps(factories[number]), depth)
                self._processes[number] = process
                self._closing.callback(process.reap)
            self._own = self._closing.enter_context(closing(factories[0](0)))
        except BaseException:
            self.close()
            raise
        self._slots = [[allocate(self._own.shapes()) for _ in range(depth)]]

    @property
    def inline(self) -> tuple[Worker, Arrays]:
        """Worker 0, and its first slot."""
        return self._own, self._slots[0][0]

    def order(self, worker: int, inputs: Arrays) -> None:
        self.wait_until_ready()
        slot = self._free[worker].popleft()
        self._ordered[worker].append(slot)
        self._newest = inputs
        if worker:
            self._fill(self._slots[worker][slot])
            self._processes[worker].send("work", slot)

    def next(self) -> tuple[int, Arrays, Any]:
        is_due = bool(self._ordered[0]) and self._passed_over >= _PATIENCE * (self.size - 1)
        worker = 0 if is_due else self._first_done()
        self._passed_over = self._passed_over + 1 if worker else 0
        slot = self._ordered[worker].popleft()
        self._free[worker].append(slot)
        arrays = self._slots[worker][slot]
        if worker:
            return worker, arrays, self._reports[worker].popleft()
        self._fill(arrays)  # its order may have waited, and newer inputs are at hand
        return worker, arrays, self._own.work(arrays)

    def state(self) -> State:
        self.wait_until_ready()
        return {"workers": [self._own.state(), *(self._ask(n, "state") for n in self._processes)]}

    def call(self, message: Any) -> list[Any]:
        self.wait_until_ready()
        return [
            self._own.call(message),
            *(self._ask(n, "call", message) for n in self._processes),
        ]

    def run_errands(self, errands: Mapping[int, Errand]) -> dict[int, Any]:
        """Runs each in that worker's process, all at once. One whose process dies returns None."""
        self.wait_until_ready()
        results: dict[int, Any] = {}

        def take_result(number: int) -> None:
            try:
                results[number] = self._processes[number].receive(self._timeout)
            except WorkerLost as death:
                results[number] = None
                self._replace(number, death)

        with ExitStack() as replies:  # none may be left unread, whatever is raised
            for number in errands.keys() - {0}:
                self._catch_up(number)
                self._processes[number].send("errand", cloudpickle.dumps(errands[number]))
                replies.callback(take_result, number)
            if 0 in errands:
                results[0] = errands[0](self._kept)
        return results

    def repeat(self, topic: str, message: Any) -> None:
        self._standing.pop(topic, None)  # so that they stay in order
        self._standing[topic] = message

    def restore(self, state: State) -> int:
        self.wait_until_ready()
        for process in self._processes.values():
            process.send("restore", state)
        replies = (int(process.receive(self._timeout)) for process in self._processes.values())
        return self._own.restore(state) + sum(replies)

    def close(self) -> None:
        while self._processes:
            self._processes.popitem()[1].hang_up()
        self._closing.close()

    def wait_until_ready(self) -> None:
        """Raises what a worker raised as it started. The caller can set itself up first."""
        for number in range(len(self._slots), self.size):
            self._slots.append(self._processes[number].attach(self._timeout))

    def _fill(self, slot: Arrays) -> None:
        for name, array in self._newest.items():
            slot[name][:] = array

    def _first_done(self) -> int:
        """A process with a report in hand or, if there is none and it has an order, worker 0."""
        while True:
            busy = [n for n in self._turns if self._owed(n)]
            is_idle = not (self._ordered[0] or any(self._reports))
            left = min((self._time_left(n) for n in busy), default=0.0) if is_idle else 0.0
            ready = wait([self._processes[n].connection for n in busy], left) if busy else []
            for number in busy:
                if self._processes[number].connection in ready or not self._time_left(number):
                    self._take_report(number)
            if worker := next((n for n in self._turns if self._reports[n]), 0):
                self._turns.remove(worker)
                self._turns.append(worker)
            if worker or self._ordered[0]:
                return worker

    def _owed(self, number: int) -> list[int]:
        """The slots that a process has yet to report on."""
        return list(self._ordered[number])[len(self._reports[number]) :]

    def _time_left(self, number: int) -> float:
        return max(0.0, self._processes[number].last_heard + self._timeout - monotonic())

    def _take_report(self, number: int) -> None:
        try:
            self._reports[number].append(self._processes[number].receive(self._time_left(number)))
        except WorkerLost as death:
            self._replace(number, death)

    def _catch_up(self, number: int) -> None:
        """Its replies come in order, so its reports must be read before any other."""
        while self._owed(number):
            self._take_report(number)

    def _ask(self, number: int, command: str, argument: Any = None) -> Any:
        process = self._processes[number]
        while True:
            self._catch_up(number)
            try:
                process.send(command, argument)
                return process.receive(self._timeout)
            except WorkerLost as death:
                self._replace(number, death)

    def _replace(self, number: int, death: WorkerLost) -> None:
        """The new process takes over the old one's memory, where its orders still stand."""
        process = self._processes[number]
        while True:
            life = self._deaths.record(number, death)
            try:
                process.restart(life, self._timeout)
                for message in self._standing.values():
                    process.send("call", message)
                    process.receive(self._timeout)
                break
            except WorkerLost as again:
                death = again
        for slot in self._owed(number):
            process.send("work", slot)
