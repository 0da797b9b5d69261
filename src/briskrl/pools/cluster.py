"""Workers as Ray actors, and whole runs as Ray tasks, on a cluster that the user has started."""

import pickle
from collections import deque
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from time import monotonic
from typing import Any

import ray

from briskrl.core.arrays import Array, Arrays, Shapes, State, allocate
from briskrl.core.errors import RunError, WorkerLost, brief, raised
from briskrl.pools.deaths import Deaths
from briskrl.system.start_up import importing

# Ray carries up to 100 kB within a call or a reply, for far less than its object store costs. A
# larger input is put there once, for all workers.
_DIRECT_BYTES = 90_000
_MOST_PIECES = 16  # of a result that travels within its reply
_SECONDS_TO_START, _SECONDS_TO_CLOSE = 300, 3


class _Host:
    """A worker's end. Its failures are returned, since Ray would wrap them if they were raised."""

    def start(self, pickled_factory: bytes, life: int) -> Any:
        self._failure = None
        try:
            with importing():
                self._worker = pickle.loads(pickled_factory)(life)  # from our driver
        except Exception as error:
            self._failure = WorkerLost(str(raised("a Ray actor could not start", error)))
            return self._failure
        self._arrays = allocate(self._worker.shapes())
        return self._worker.shapes()

    def work(self, pieces: int, small: bytes, **published: Array) -> Any:
        """Returns its pickled reply in that many pieces."""
        reply = pickle.dumps(self._reply(pickle.loads(small) | published), protocol=5)
        size = -(-len(reply) // pieces)
        return reply if pieces == 1 else [reply[k * size : (k + 1) * size] for k in range(pieces)]

    def _reply(self, inputs: Arrays) -> Any:
        if self._failure:
            return self._failure
        for name, array in inputs.items():
            self._arrays[name][:] = array
        try:
            report = self._worker.work(self._arrays)
        except RunError as error:
            return error
        unsent = {*inputs, *getattr(self._worker, "idle", ())}
        return {name: a for name, a in self._arrays.items() if name not in unsent}, report

    def state(self) -> Any:
        return self._failure or self._worker.state()

    def restore(self, state: State) -> Any:
        return self._worker.restore(state)

    def call(self, message: Any) -> Any:
        try:
            return self._failure or self._worker.call(message)
        except RunError as error:
            return error

    def close(self) -> None:
        self._worker.close()


@dataclass
class _Inputs:
    """As they stood when they were first sent."""

    published: dict[str, Any]  # references
    arrays: Arrays  # those small enough to go with the order, for the result to carry
    pickled: bytes  # the same
    sent_to: set[int]

    @classmethod
    def of(cls, inputs: Arrays) -> "_Inputs":
        small = {name: a.copy() for name, a in inputs.items() if a.nbytes < _DIRECT_BYTES}
        published = {name: ray.put(a) for name, a in inputs.items() if name not in small}
        return cls(published, small, pickle.dumps(small), sent_to=set())


@dataclass
class _Order:
    worker: int
    inputs: _Inputs
    pieces: list[Any]  # of the result

    @property
    def result(self) -> Any:
        return self.pieces[-1]


class ClusterPool:
    """A slot stays as `next` returned it until its worker's next result is taken."""

    has_inline = False

    def __init__(
        self,
        pickled_factories: Sequence[bytes],
        jobs: Sequence[str],
        cpus: float,
        timeout: float,
        shares_inputs: bool,
    ) -> None:
        """Each worker asks Ray for `cpus`. One that is silent for `timeout` counts as dead.

        If it `shares_inputs`, it sends the same ones until some worker would get them twice. Then
        weights cross to a node once for each round of the workers, and not for each order.
        """
        self._shares_inputs = shares_inputs
        self.size = len(pickled_factories)
        self._factories = pickled_factories
        self._timeout = timeout
        self._deaths = Deaths(jobs)
        self.events = self._deaths.events
        self._kind: Any = ray.remote(_Host)
        self._orders: deque[_Order] = deque()
        self._inputs: _Inputs | None = None
        self._work: dict[int, tuple[int, Any]] = {}  # how many pieces, and the remote method
        self._slots: list[Arrays] = []
        self._standing: dict[str, Any] = {}
        self._hosts: dict[int, Any] = {}
        self._heard = [0.0] * self.size
        self._starting = [self._start(number, 0, cpus) for number in range(self.size)]

    def wait_until_ready(self) -> None:
        for number in range(len(self._slots), self.size):
            shapes: Shapes = self._get(number, self._starting[number], _SECONDS_TO_START)
            self._slots.append(allocate(shapes))

    def order(self, worker: int, inputs: Arrays) -> None:
        self.wait_until_ready()
        if not (self._shares_inputs and self._inputs) or worker in self._inputs.sent_to:
            self._inputs = _Inputs.of(inputs)
        self._inputs.sent_to.add(worker)
        if not any(order.worker == worker for order in self._orders):
            self._heard[worker] = monotonic()
        self._orders.append(_Order(worker, self._inputs, []))
        self._send(self._orders[-1])

    def next(self) -> tuple[int, Arrays, Any]:
        while True:
            order = self._first_done()
            try:
                arrays, report = self._get(order.worker, order.pieces, self._timeout)
            except WorkerLost as death:
                self._replace(order.worker, death)
                continue
            self._orders = deque(other for other in self._orders if other is not order)
            slot = self._slots[order.worker]
            for name, array in (arrays | order.inputs.arrays).items():
                slot[name][:] = array
            return order.worker, slot, report

    def state(self) -> State:
        return {"workers": [self._ask(number, "state") for number in range(self.size)]}

    def call(self, message: Any) -> list[Any]:
        self.wait_until_ready()
        return [self._ask(number, "call", message) for number in range(self.size)]

    def repeat(self, topic: str, message: Any) -> None:
        self._standing.pop(topic, None)  # so that they stay in order
        self._standing[topic] = message

    def restore(self, state: State) -> int:
        self.wait_until_ready()
        shared = ray.put(state)
        replies = {number: host.restore.remote(shared) for number, host in self._hosts.items()}
        return sum(int(self._get(*reply, self._timeout)) for reply in replies.items())

    def close(self) -> None:
        hosts, self._hosts = list(self._hosts.values()), {}
        closed = [host.close.remote() for host in hosts]
        ray.wait(closed, num_returns=len(closed), timeout=_SECONDS_TO_CLOSE)
        for host in hosts:
            ray.kill(host)

    def _start(self, number: int, life: int, cpus: float) -> Any:
        options = {"num_cpus": cpus, "scheduling_strategy": "SPREAD"}
        self._hosts[number] = self._kind.options(**options).remote()
        self._work.pop(number, None)
        self._heard[number] = monotonic()
        return self._hosts[number].start.remote(self._factories[number], life)

    def _send(self, order: _Order) -> None:
        worker, inputs = order.worker, order.inputs
        if worker not in self._work:
            sent, slot = inputs.published | inputs.arrays, self._slots[worker]
            count = 1 + sum(slot[name].nbytes for name in slot.keys() - sent) // _DIRECT_BYTES
            count = count if count <= _MOST_PIECES else 1
            self._work[worker] = count, self._hosts[worker].work.options(num_returns=count)
        count, work = self._work[worker]
        pieces = work.remote(count, inputs.pickled, **inputs.published)
        order.pieces = [pieces] if count == 1 else pieces

    def _first_done(self) -> _Order:
        """The oldest order that has a result. A worker's own orders come back in turn."""
        while True:
            firsts: dict[int, _Order] = {}
            for order in self._orders:
                firsts.setdefault(order.worker, order)
            results = [order.result for order in firsts.values()]
            quietest = min(firsts, key=self._heard.__getitem__)
            left = self._heard[quietest] + self._timeout - monotonic()
            if left <= 0 and not ray.wait([firsts[quietest].result], timeout=0)[0]:
                self._replace(quietest, WorkerLost(self._silence(quietest, self._timeout)))
            elif ready := ray.wait(results, timeout=max(left, 0))[0]:
                # Of several that are ready, Ray names any one.
                if ready != results[:1]:
                    ready += ray.wait(results, num_returns=len(results), timeout=0)[0]
                return next(order for order in firsts.values() if order.result in ready)

    def _get(self, number: int, reference: Any, timeout: float) -> Any:
        try:
            reply = ray.get(reference, timeout=timeout)
        except ray.exceptions.GetTimeoutError:
            raise WorkerLost(self._silence(number, timeout)) from None
        except ray.exceptions.RayTaskError as error:
            raise RunError(f"worker {number} failed:\n{error.traceback_str}") from None
        except ray.exceptions.RayError as error:
            cause = str(error).strip().splitlines()[-1].strip(" \t.")
            raise WorkerLost(f"worker {number} was lost: {cause:.300}.") from None
        self._heard[number] = monotonic()
        if isinstance(reference, list):
            reply = pickle.loads(b"".join(reply))  # from our own actor
        if isinstance(reply, Exception):
            raise reply
        return reply

    def _silence(self, number: int, seconds: float) -> str:
        return f"worker {number} gave no answer in {seconds:g} s."

    def _ask(self, number: int, method: str, *arguments: Any) -> Any:
        while True:
            try:
                reply = getattr(self._hosts[number], method).remote(*arguments)
                return self._get(number, reply, self._timeout)
            except WorkerLost as death:
                self._replace(number, death)

    def _replace(self, number: int, death: WorkerLost) -> None:
        """The new actor asks for no CPU: its node may have gone, and the rest be fully booked."""
        life = self._deaths.record(number, death)
        ray.kill(self._hosts[number])
        self._start(number, life, cpus=0)
        for message in self._standing.values():
            self._hosts[number].call.remote(message)
        for order in self._orders:
            if order.worker == number:
                self._send(order)


def _run_job(pickled_runner: bytes, job: Any) -> Any:
    return pickle.loads(pickled_runner)(job)  # from our driver


class ClusterJobs:
    """Ray keeps its worker processes from one task to the next."""

    def __init__(self, pickled_runner: bytes, cpus: int) -> None:
        self._runner = ray.put(pickled_runner)
        # The caller decides what a lost job is worth.
        self._task: Any = ray.remote(num_cpus=1, max_retries=0)(_run_job)
        self._others = ray.cluster_resources().get("CPU", 0) - cpus  # that were in use already
        self._keys: dict[Any, Hashable] = {}

    @property
    def size(self) -> int:
        """It follows the nodes, as they come and go."""
        return max(1, int(ray.cluster_resources().get("CPU", 0) - self._others))

    def submit(self, key: Hashable, job: Any) -> None:
        self._keys[self._task.remote(self._runner, job)] = key

    def next(self, timeout: float) -> tuple[Any, Any] | None:
        if not (ready := ray.wait(list(self._keys), timeout=timeout)[0]):
            return None
        key = self._keys.pop(ready[0])
        try:
            return key, ray.get(ready[0])
        except ray.exceptions.RayError as error:
            return key, WorkerLost(f"its worker was lost: {brief(str(error))}")

    def close(self) -> None:
        while self._keys:
            ray.cancel(self._keys.popitem()[0], force=True)
