"""Bound updates that another kernel makes, one at a time, with no Python between them."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from briskrl.core.arrays import Doubles, Floats
from briskrl.core.model import Training
from briskrl.engines.compiled.acting import Stored, gathering
from briskrl.engines.compiled.driver import GRADIENT, JOB, STEP, turn_of, work
from briskrl.engines.compiled.plan import Plan
from briskrl.engines.compiled.workspace import Workspace
from briskrl.engines.optimizer_state import UpdateCounts
from briskrl.kernels.jit import kernel
from briskrl.kernels.pointers import (
    DoubleVector,
    Indices,
    Packed,
    Vector,
    call,
    reader,
    reference_to,
)
from briskrl.kernels.thread_pool import new_counters


class _Singly(NamedTuple):
    gather: int  # the addresses of the kernel that builds inputs, and of its `Stored`
    stored: int
    weights: Indices  # has the address of the driver's, which may move between two starts
    jobs: Indices  # their addresses
    first_readers: Indices  # the jobs that are the first to read their inputs
    counters: Indices
    online: Vector
    target: Vector
    target_shares: DoubleVector


_SINGLY = reference_to(_Singly)
_singly_at, _job_at = reader(_SINGLY), reader(JOB)


@kernel
def follow(target: Floats, online: Floats, share: float) -> None:
    """Moves the target network that share of the way to the online one."""
    for i in range(len(target)):
        moved = target[i] + np.float32(share) * (online[i] - target[i])
        target[i] = online[i] if share == 1 else moved


@kernel
def make_update(address: int, update: int, actor: Floats) -> None:
    """Its cells must have been drawn. The `actor` gets the new weights."""
    s = _singly_at(address)
    if s.target_shares[update]:
        follow(s.target, s.online, s.target_shares[update])
    for each in s.first_readers:
        job, turn = _job_at(each), turn_of(each, update)
        if turn >= 0:
            rows = slice(job.starts[turn], job.starts[turn + 1])
            call(s.gather, (job.features[rows], job.cells[rows], s.stored))
    for k in range(len(s.counters)):
        s.counters[k] = 0
    work(s.weights[0], s.jobs, (update, update + 1), (GRADIENT, STEP + 1), s.counters, 1, 0)
    for i in range(len(actor)):
        actor[i] = s.online[i]


class SingleUpdates:
    """For MLP heads with no encoder. `make_update` takes its `address`."""

    def __init__(
        self, plans: list[Plan], workspace: Workspace, counts: UpdateCounts, stored: Stored
    ) -> None:
        self._workspace, self._counts = workspace, counts
        self._trainings = [plan for plan in plans if isinstance(plan.stage, Training)]
        inputs: dict[int, Floats] = {}
        first_readers = []
        for plan in plans:
            is_first = (key := id(plan.stage.minibatches)) not in inputs
            if is_first:
                inputs[key] = np.zeros((len(plan.cells), workspace.features), np.float32)
            plan.take(inputs[key], first_row=0)
            first_readers += [plan.job.address] * is_first
        gather, observations = gathering(stored)
        self._fields = _Singly(
            gather=gather,
            stored=observations.address,
            weights=np.zeros(1, np.int64),
            jobs=np.array([plan.job.address for plan in plans]),
            first_readers=np.array(first_readers),
            counters=new_counters(max(plan.tasks for plan in plans)),
            online=workspace.online,
            target=workspace.target,
            target_shares=np.zeros(max(len(plan.stage.minibatches) for plan in plans)),
        )
        self._kept = (packed := Packed(self._fields, _SINGLY)), observations, plans
        self.address = packed.address

    def start(
        self, rates: Sequence[float], target_shares: Doubles | float
    ) -> Callable[[int], list[Doubles]]:
        """The target network moves by its share before each update.

        The function that it returns is told how many were made, and gives their `Updates` rows.
        """
        self._fields.weights[0] = self._workspace.address
        self._fields.target_shares[:] = target_shares
        for plan, rate in zip(self._trainings, rates, strict=True):
            plan.progress[:] = rate, self._counts[plan.trained]

        def finish(made: int) -> list[Doubles]:
            rows = []
            for plan in self._trainings:
                turns = len(range(plan.stage.turns.start, made, plan.stage.turns.step))
                self._counts[plan.trained] += turns
                rows.append(plan.rows[:turns].copy())
            return rows

        return finish
