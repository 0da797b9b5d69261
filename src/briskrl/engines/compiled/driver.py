"""The update driver: one kernel that runs any list of stages on MLP heads, on any thread.

A turn of a stage has up to three phases: gradients, their sum, and the optimiser's step. A phase is
a set of tasks, and none starts before the phase before it is done. Each shard of a minibatch has a
gradient of its own, and they are summed in a fixed order. So which thread takes a task changes no
result, and a thread may join late, or never.

Objectives, layers and optimisers are called through pointers, so this compiles once for them all.
"""

import math
from typing import NamedTuple

import numpy as np

from briskrl.core.arrays import Floats, Ints
from briskrl.engines.compiled.shard import Heads, Shard, backward, forward, input_width, joined
from briskrl.kernels.jit import kernel
from briskrl.kernels.optimisers import Step
from briskrl.kernels.pointers import (
    DoubleMatrix,
    DoubleVector,
    Indices,
    Matrix,
    Vector,
    call,
    reader,
    reference_to,
)
from briskrl.kernels.thread_pool import claim, cut, finish

BLOCK = 256  # rows of a large minibatch's shard, so that its activations stay in the cache
LEAST_SHARE = 2  # blocks, below which a thread costs more than it saves
GRADIENT, SUM, STEP = range(3)


class Weights(NamedTuple):
    """The flat vector is in spans: the free weights, the encoder's, and each head's."""

    mlps: int  # the address of the heads' `MLPs`
    optimiser: int  # the address of its kernel
    phases: Indices  # the addresses of their kernels
    bounds: Indices  # of the spans
    rate_multiples: DoubleVector  # for each span
    online: Vector
    target: Vector
    means: Vector
    squares: Vector
    gradients: Matrix  # for each shard; the first gets their sum
    sums: DoubleMatrix  # for each task: its signals and, last, its square of the gradient's norm
    max_grad_norm: float
    epsilon: float


class Job(NamedTuple):
    """A stage, with its minibatches."""

    kernel: int  # the addresses of the stage's kernel, and of its arguments
    arguments: int
    cells: Indices
    starts: Indices
    first_update: int
    period: int
    head_parts: Indices
    parts: int
    shards: int
    of_copy: bool
    extra: Matrix
    features: Matrix
    first_row: int  # of all the cells, that `features` starts with; or -1 if it goes by cell
    feature_grads: Matrix  # to be added to, by one thread, unless it is empty
    # An inference has no use for the rest.
    trains: bool
    span_parts: Indices  # the part whose tasks step each span; negative if it isn't trained
    slices: int  # that each span is cut into
    progress: DoubleVector  # the rate, and the optimiser's steps before the first turn
    target_rate: float
    first_target_update: int
    target_period: int
    rows: DoubleMatrix  # for each turn, to be filled: the signals, and then the gradient's norm


WEIGHTS, JOB = reference_to(Weights), reference_to(Job)
_weights_at, _job_at = reader(WEIGHTS), reader(JOB)


@kernel
def _features(job: Job, start: int, stop: int) -> Floats:
    known, cells = job.features, job.cells[start:stop]
    if job.first_row >= 0:
        return known[start - job.first_row : stop - job.first_row]
    features = np.empty((len(cells), known.shape[1]), np.float32)
    for n in range(len(cells)):
        for i in range(known.shape[1]):
            features[n, i] = known[np.uint64(cells[n]), i]
    return features


@kernel
def _gradient(w: Weights, job: Job, turn: int, task: int, thread: int) -> None:
    """Runs one part's heads on one shard, calls the stage's kernel, and goes back if it trains."""
    part, shard = divmod(task, job.shards)
    start, stop = cut(job.starts[turn], job.starts[turn + 1], shard, job.shards)
    heads = Heads(w.mlps, w.target if job.of_copy else w.online, job.head_parts, thread)
    features = _features(job, start, stop)
    inputs = features
    if job.extra.shape[1] and input_width(heads, part) > features.shape[1]:
        inputs = joined(features, job.extra[start:stop])
    outputs = forward(heads, part, inputs)
    if not job.trains:
        call(job.kernel, (outputs, start, turn, job.arguments))
        return
    grads, gradient, signals = np.empty(outputs.shape, np.float32), w.gradients[shard], w.sums[task]
    for k in range(len(signals)):
        signals[k] = 0
    given = Shard(
        part=part,
        outputs=outputs,
        grads=grads,
        signals=signals,
        free_weights=w.online[: w.bounds[1]],
        free_grads=gradient[: w.bounds[1]],
        cells=job.cells[start:stop],
        start=start,
        turn=turn,
        size=job.starts[turn + 1] - job.starts[turn],
        features=features,
        heads=heads,
    )
    call(job.kernel, (given, job.arguments))
    feature_grads = job.feature_grads[start - job.first_row : stop - job.first_row]
    backward(heads, part, inputs, grads, gradient, feature_grads)


@kernel
def _square(gradient: Floats) -> float:
    """Of its norm."""
    total = 0.0
    for i in range(len(gradient)):
        total += np.float64(gradient[i]) * gradient[i]
    return total


@kernel
def _sum(w: Weights, job: Job, turn: int, task: int, thread: int) -> None:
    (part, piece), square = divmod(task, job.slices), 0.0
    for span in range(len(job.span_parts)):
        if job.span_parts[span] == part:
            start, stop = cut(w.bounds[span], w.bounds[span + 1], piece, job.slices)
            total = w.gradients[0][start:stop]
            for shard in range(1, job.shards):
                own = w.gradients[shard][start:stop]
                for i in range(len(total)):
                    total[i] += own[i]
            square += _square(total)
    w.sums[task, -1] = square


@kernel
def _descend(w: Weights, span: int, own: slice, norm: float, rate: float, number: int) -> None:
    shrink = min(1.0, w.max_grad_norm / (norm + 1e-6))
    step = Step(shrink, rate * w.rate_multiples[span], w.epsilon, number)
    call(w.optimiser, (w.online[own], w.gradients[0][own], w.means[own], w.squares[own], step))


@kernel
def _step(w: Weights, job: Job, turn: int, task: int, thread: int) -> None:
    (part, piece), square = divmod(task, job.slices), 0.0
    for each in range(job.parts * job.slices):
        square += w.sums[each, -1]
    norm = math.sqrt(square)
    if task == 0:
        job.rows[turn, -1] = norm
        for k in range(job.rows.shape[1] - 1):
            job.rows[turn, k] = 0
            for each in range(job.parts * job.shards):
                job.rows[turn, k] += w.sums[each, k]
    rate, number = job.progress[0], int(job.progress[1]) + turn + 1
    update = job.first_update + turn * job.period
    target_turn, since = divmod(update - job.first_target_update, job.target_period)
    tau = np.float32(0 if since or target_turn < 0 else job.target_rate)
    for span in range(len(job.span_parts)):
        if job.span_parts[span] == part:
            start, stop = cut(w.bounds[span], w.bounds[span + 1], piece, job.slices)
            _descend(w, span, slice(start, stop), norm, rate, number)
            online, target = w.online[start:stop], w.target[start:stop]
            for i in range(len(online) if tau else 0):
                target[i] += tau * (online[i] - target[i])


PHASES = _gradient, _sum, _step


@kernel
def step_all(weights: int, rate: float, number: int) -> float:
    """One step of every weight, by the first gradient. Returns its norm."""
    w = _weights_at(weights)
    norm = math.sqrt(_square(w.gradients[0]))
    for span in range(len(w.rate_multiples)):
        _descend(w, span, slice(w.bounds[span], w.bounds[span + 1]), norm, rate, number)
    return norm


@kernel
def turn_of(job: int, update: int) -> int:
    """The turn that the job at that address takes in that update, or -1."""
    own = _job_at(job)
    turn, since = divmod(update - own.first_update, own.period)
    return -1 if since or not 0 <= turn < len(own.starts) - 1 else int(turn)


@kernel
def work(
    weights: int,
    jobs: Ints,
    updates: tuple[int, int],
    phases: tuple[int, int],
    counters: Ints,
    threads: int,
    thread: int,
) -> None:
    """Takes tasks until all are done. `updates` and `phases` are each a start and a stop."""
    w, number, total = _weights_at(weights), 0, 0
    for update in range(updates[0], updates[1]):
        for address in jobs:
            job, turn = _job_at(address), turn_of(address, update)
            if turn < 0:
                continue
            for phase in range(phases[0], phases[1] if job.trains else SUM):
                tasks = job.parts * (job.shards if phase == GRADIENT else job.slices)
                number, total, done = number + 1, total + tasks, 0
                # A thread starts with the same tasks each time, and so finds their data cached.
                for k in range(tasks):
                    task = (tasks * thread // threads + k) % tasks
                    if claim(counters, task, number):
                        call(w.phases[phase], (w, job, turn, task, thread))
                        done += 1
                finish(counters, done, total)
