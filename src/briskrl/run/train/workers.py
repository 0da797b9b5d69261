"""Puts a run's actors into processes, limits their threads, and notices if there are too many."""

import ctypes
import functools
import itertools
import math
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager

import numpy as np
import scipy.linalg  # noqa: F401  (loads the BLAS that Numba calls, so that its threads get limited)
from threadpoolctl import threadpool_limits

from briskrl.core.errors import HUNG_STATUS, InputError, RunError
from briskrl.core.protocols import Pool, Worker, WorkerFactory
from briskrl.core.seeds import draw_seed, generator
from briskrl.envs.portable import Surroundings
from briskrl.pools.local import LocalPool
from briskrl.run.plan.layout import Layout
from briskrl.run.plan.spec import RunSpec
from briskrl.run.race.relay import Relay, Share
from briskrl.system import process_state
from briskrl.system.output import tolerant_output
from briskrl.system.watchdog import watchdog

_FOR_LIFE = ExitStack()
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_LOOK = 10.0  # seconds, over which the workers are judged
_IDLE = 0.4  # of their time


_Maker = Callable[..., Worker]  # takes its `life` and, in this process, `first`
Laid = Sequence[tuple[RunSpec, Layout]]  # for each candidate


def _shares(run_spec: RunSpec, layout: Layout, count: int) -> list[list[int]]:
    """The numbers of the environments in each of that many workers."""
    settings = run_spec.settings
    actors = np.arange(settings.run.num_envs).reshape(settings.actors, -1)
    shares = [share.ravel().tolist() for share in np.array_split(actors, layout.actors)]
    return shares + [[]] * (count - len(shares))


def start_pool(candidates: Laid, first: object = None) -> Pool:
    """`first` is environment 0, if that is made already."""
    (run_spec, layout), *others = candidates
    settings, count = run_spec.settings, max(each.actors for _, each in candidates)
    by_worker = list(zip(*(_shares(*each, count) for each in candidates), strict=True))
    held = [sorted(itertools.chain(*shares)) for shares in by_worker]
    jobs = [f"environments {numbers[0]} to {numbers[-1]}" for numbers in held]

    def maker(shares: Sequence[list[int]]) -> _Maker:
        each = [Share(s, own.engine, n) for (s, own), n in zip(candidates, shares, strict=True)]
        if others:
            return functools.partial(Relay, each)
        return functools.partial(run_spec.actor, layout.engine, shares[0])

    def remote(worker: int) -> WorkerFactory:
        made = maker(by_worker[worker]), held[worker][0]
        return functools.partial(_remote_actor, run_spec, Surroundings.here(), *made)

    timeout = settings.layout.worker_timeout
    if not layout.cluster_cpus:
        own = functools.partial(maker(by_worker[0]), first=first)
        factories: list[WorkerFactory] = [own, *map(remote, range(1, count))]
        return LocalPool(factories, jobs, settings.needs.queue_depth, timeout)
    from briskrl.envs import portable
    from briskrl.pools.cluster import ClusterPool

    # A whole number of actors must fit each CPU, since none can straddle two nodes.
    cpus = 1000 // -(-count // layout.cluster_cpus) / 1000
    # A gradient from old weights has no correction, so its actor always gets the newest.
    shares_inputs = not settings.needs.gradients_per_actor
    pickled = [portable.dumps(remote(worker)) for worker in range(count)]
    return ClusterPool(pickled, jobs, cpus, timeout, shares_inputs)


def ready_pool(pool: Pool, candidates: Laid, stack: ExitStack) -> Pool:
    """Waits for `pool`. Some environments can be made only in the process that defined them."""
    try:
        pool.wait_until_ready()
    except (InputError, RunError) as error:
        run_spec, layout = candidates[0]
        if run_spec.settings.layout.workers != "auto" or layout.cluster_cpus:
            raise
        for _, own in candidates:
            own.choose(
                "workers", 0, f"inline, since a worker failed: {str(error).splitlines()[-1]}"
            )
        pool.close()
        return stack.enter_context(closing(start_pool(candidates)))
    return pool


def _remote_actor(
    run_spec: RunSpec, surroundings: Surroundings, make: _Maker, first: int, life: int
) -> Worker:
    """For a process that does nothing else."""
    surroundings.adopt()
    seed = draw_seed(generator(run_spec.settings.run.seed, "process", first))
    process_state.reseed(process_state.all_parts(), seed)
    _FOR_LIFE.enter_context(tolerant_output())
    threadpool_limits(1)  # Ray's process has loaded its libraries already
    _FOR_LIFE.enter_context(watchdog(run_spec.settings.run.step_timeout, HUNG_STATUS))
    return make(life)


@contextmanager
def one_thread(engine: str) -> Iterator[None]:
    """Actors share the cores, so each gets one thread. The learner takes more for its turn."""
    with ExitStack() as stack:
        stack.enter_context(threadpool_limits(1, user_api="blas"))
        if engine == "torch":
            from briskrl.engines.torch.model import torch_threads

            stack.enter_context(torch_threads(1))
            _keep_freed_memory()
        yield


def _keep_freed_memory() -> None:
    """glibc returns each minibatch's activations to the kernel, and faults them in again after."""
    if sys.platform == "linux":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_THRESHOLD, 32 * 2**20)
        libc.mallopt(_M_TRIM_THRESHOLD, 2**30)


class ActorLag:
    """Notices actors that outrun the learner. They wait for orders, so their busy time shows it."""

    def __init__(self, workers: int) -> None:
        self.enough: int | None = None  # workers, once there have been seen to be too many
        self._workers = workers
        self._first: tuple[float, float] | None = None

    def watch(self, seconds: float, busy: float, is_learning: bool) -> str | None:
        """`busy` is the seconds that all workers have played so far. It speaks once."""
        if self.enough or not is_learning:
            return None
        self._first = self._first or (seconds, busy)
        if (span := seconds - self._first[0]) < _LOOK:
            return None
        used, self._first = (busy - self._first[1]) / span, None
        needed = max(math.ceil(used), 1)
        if used > (1 - _IDLE) * self._workers or needed >= self._workers:
            return None
        self.enough = needed
        return (
            f"The actors outrun the learner: its {self._workers} workers wait for "
            f"{1 - used / self._workers:.0%} of their time. {needed} would have been enough: "
            f"--set workers={needed}."
        )
