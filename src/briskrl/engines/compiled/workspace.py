"""The driver's buffers, and the threads that run it."""

import functools
import threading
from collections.abc import Callable
from typing import Any

import numpy as np
from numba import types

from briskrl.core.arrays import Floats, aligned
from briskrl.core.specs import OptimizerSpec
from briskrl.engines.architecture import Architecture
from briskrl.engines.compiled.driver import (
    GRADIENT,
    JOB,
    PHASES,
    STEP,
    WEIGHTS,
    Weights,
    step_all,
    work,
)
from briskrl.engines.compiled.layers import head_table, new_activations
from briskrl.engines.compiled.plan import Plan
from briskrl.engines.compiled.shard import MLPs
from briskrl.engines.optimizer_state import first_moments
from briskrl.kernels import mlp, optimisers, sets
from briskrl.kernels.pointers import MATRIX, TABLE, VECTOR, Packed, address_of, reference_to
from briskrl.kernels.thread_pool import DISMISSED, ThreadPool, new_counters

_MOST_SIGNALS = 31


def learning_kernels(passes: Any, optimiser: Any) -> list[tuple[Any, tuple[Any, ...]]]:
    """The driver, and those that it calls through pointers, each with the types that it takes."""
    whole, forward = types.int64, (VECTOR, TABLE, MATRIX, MATRIX)
    span, vector = types.UniTuple(whole, 2), whole[::1]  # type: ignore[no-untyped-call]
    return [
        (work, (whole, vector, span, span, vector, whole, whole)),
        (optimiser, (*[VECTOR] * 4, reference_to(optimisers.Step))),
        *((phase, (WEIGHTS, JOB, whole, whole, whole)) for phase in PHASES),
        (passes.forward, forward),
        (passes.backward, (*forward, MATRIX, VECTOR, MATRIX)),
    ]


def kept_of(architecture: Architecture, inputs: int) -> int:
    """The floats that a set network's head keeps for its backward pass."""
    if not (own := architecture.spec.sets):
        return 0
    width = max(each.encoders[0][0].outputs for each in architecture.set_networks.values())
    return sets.floats_to_keep(
        inputs, sum(each.rows for each in own.each), width, architecture.spec.attention
    )


class Workspace:
    def __init__(
        self, architecture: Architecture, spec: OptimizerSpec, weights: Floats, pool: ThreadPool
    ) -> None:
        self._architecture, self._spec, self._pool = architecture, spec, pool
        self.online = self.target = weights
        self.features = architecture.features
        self.moments = first_moments(spec, len(weights))
        multiples = [spec.rate_multiples.get(name, 1.0) for name in architecture.spans]
        self._multiples = np.array([1.0, *multiples])
        self._rows = self._shards = self._tasks = 0  # that the buffers have room for

    @property
    def address(self) -> int:
        """Of the driver's `Weights`, until the buffers next grow."""
        return self._packed.address

    def set_rate_multiple(self, head: str, multiple: float) -> None:
        self._multiples[1 + [*self._architecture.spans].index(head)] = multiple

    def new_target(self) -> Floats:
        self.target = aligned(len(self.online), "float32")
        self.target[:] = self.online
        if self._rows:
            self._allocate()
        return self.target

    def reserve(self, rows: int, shards: int, tasks: int) -> None:
        """For shards of that many rows, and phases of that many tasks."""
        if rows > self._rows or shards > self._shards or tasks > self._tasks:
            self._rows, self._shards = max(self._rows, rows, 1), max(self._shards, shards)
            self._tasks = max(self._tasks, tasks)
            self._allocate()

    def step(self, gradient: Floats, rate: float, number: int) -> float:
        """Of every weight, by a gradient from elsewhere. Returns its norm before clipping."""
        self.reserve(rows=1, shards=1, tasks=1)
        self.gradient[:] = gradient
        return step_all(self.address, float(rate), number)

    def _allocate(self) -> None:
        architecture, spec, threads = self._architecture, self._spec, self._pool.threads
        tables = [head_table(architecture, head) for head in architecture.heads]
        layers = np.concatenate(tables)
        kept = kept_of(architecture, self._rows) // max(min(map(len, tables)) - 1, 1)
        kernels = learning_kernels(
            sets if architecture.spec.sets else mlp, getattr(optimisers, spec.kind)
        )
        # The driver too is compiled here, since only the main thread hears signals.
        _, step, *phases, forward, backward = (address_of(x, *kinds) for x, kinds in kernels)
        mlps = MLPs(
            layers=layers,
            first_layers=np.cumsum([0, *map(len, tables)]),
            activations=new_activations(layers, self._rows, threads, kept),
            grads=new_activations(layers, self._rows, threads),
            forward=forward,
            backward=backward,
        )
        self._mlps = Packed(mlps, reference_to(MLPs))
        gradients = np.zeros((self._shards, architecture.size), np.float32)
        self.gradient, self.sums = gradients[0], np.zeros((self._tasks, _MOST_SIGNALS + 1))
        starts = [span.start for span in architecture.spans.values()]
        weights = Weights(
            mlps=self._mlps.address,
            optimiser=step,
            phases=np.array(phases),
            bounds=np.array([0, *starts, architecture.size]),
            rate_multiples=self._multiples,
            online=self.online,
            target=self.target,
            means=self.moments[0],
            squares=self.moments[1],
            gradients=gradients,
            sums=self.sums,
            max_grad_norm=float(spec.max_grad_norm),
            epsilon=float(spec.epsilon),
        )
        self._packed = Packed(weights, WEIGHTS)

    def start(
        self,
        plans: list[Plan],
        updates: tuple[int, int],
        is_shared: bool,
        in_background: bool = False,
        phases: tuple[int, int] = (GRADIENT, STEP + 1),
    ) -> Callable[[], None]:
        """Sets other threads to work. The function that it returns joins in, until all is done."""
        jobs, tasks = [plan.job for plan in plans], max([plan.tasks for plan in plans])
        addresses, counters = np.array([job.address for job in jobs]), new_counters(tasks)
        threads = min(self._pool.threads, tasks) if is_shared else 1
        # The kernel has only their addresses, and a thread may outlast this call's caller.
        packed = (self._packed, self._mlps, jobs, plans)

        def take_tasks(thread: int) -> None:
            try:
                work(packed[0].address, addresses, updates, phases, counters, threads, thread)
            except BaseException:
                counters[0] = DISMISSED  # so that no thread waits for this one
                raise

        if threads == 1:
            return functools.partial(take_tasks, 0)
        begun = threading.Semaphore(0)

        def assist(thread: int) -> None:
            begun.release()
            take_tasks(thread)

        lingers = bool(self._architecture.branches[0])  # for the convolutions that come next
        self._pool.start(assist, threads, lingers)
        for _ in range(threads - 1 if in_background else 0):
            begun.acquire()  # or it might wait for the global lock, while the caller is in Python

        def join() -> None:
            take_tasks(0)
            if lingers or counters[0] >= DISMISSED:
                self._pool.wait()

        return join
