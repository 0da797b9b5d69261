"""Picks the engine, the device and the number of processes. None changes a learning setting."""

import math
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import msgspec
from msgspec import Struct

from briskrl.core.errors import InputError, installed, require_torch
from briskrl.core.ranges import Count, Natural
from briskrl.core.specs import ModelSpec
from briskrl.engines.accelerators import why_unusable
from briskrl.engines.architecture import Architecture
from briskrl.engines.compiled.driver import BLOCK, LEAST_SHARE
from briskrl.engines.compiled.plan import shards_for
from briskrl.envs.checks.step_cost import StepCost
from briskrl.run.plan.networks import can_compile
from briskrl.settings.schema import LayoutSettings, Settings

_LARGEST_SMALL = 500_000  # weights, beyond which a product gains from many threads
_MOST_WAITING_ACTORS = 32
# Rough costs in seconds. They only rank layouts, and near a tie either choice will do.
_START = {"compiled": 1.5, "torch": 3.0}  # of a worker process
_ORDER = 300e-6  # for the main process to send one worker its order and take the result
_HANDOVER = 12e-6  # for a step, on processes that take turns with learning and so start cold
_ADDED_CORE = 0.6  # what each core after the first adds: they share caches, and often more
_DECISION = 4e-6  # for one environment's action, besides the arithmetic
_WEIGHT = 1e-10  # for one weight's share of that arithmetic
_TRAINING = 1e-10  # for one weight, on one step of a minibatch
_EAGER = 0.7  # a learning thread needs no start-up, so a third of a core's work earns it one
_CONVOLUTIONAL_DECISION = 30e-6
_COSTLY_STEP = 300e-6
_THREADS_PYTHON = 2.4e6  # one thread's Python in a convolution's update, in weights times images


@dataclass
class Layout:
    cores: int
    engine: str = "compiled"
    device: str = "cpu"
    workers: int = 0
    threads: int = 1
    cluster_cpus: int = 0  # on a cluster, where no actor runs in this process
    parallelism: int = 1  # how many steps training could take at once, whatever was asked for
    reasons: dict[str, str] = field(default_factory=dict)

    @property
    def actors(self) -> int:
        return self.workers + (not self.cluster_cpus)

    def choose(self, name: str, value: object, reason: str) -> None:
        setattr(self, name, value)
        self.reasons[name] = reason


class Kept(Struct, frozen=True):
    """What a resumed run keeps of its layout, since each part can change its numbers."""

    cores: Count
    engine: Literal["compiled", "torch"]
    device: str
    workers: Natural
    threads: Count
    cluster_cpus: Natural = 0
    parallelism: Count | None = None

    @classmethod
    def of(cls, layout: Layout) -> "Kept":
        return msgspec.convert(layout, cls, from_attributes=True)

    def choices(self, asked: LayoutSettings, cores: int, is_local: bool) -> dict[str, Any]:
        """Those that can stand on this machine, and that the user has not overruled."""
        kept: dict[str, Any] = {}
        if {asked.engine, asked.device} == {"auto"}:
            kept["engine"] = self.engine
            if not why_unusable(self.device):
                kept["device"] = self.device
        if cores == self.cores:
            kept["threads"] = self.threads
            if is_local and not self.cluster_cpus:
                kept["workers"] = self.workers
        return {name: value for name, value in kept.items() if getattr(asked, name) == "auto"}


def plan(
    settings: Settings,
    spec: ModelSpec,
    cost: StepCost,
    cores: int,
    unsendable: str | None,
    cluster_cpus: int | None = None,
) -> Layout:
    """`unsendable` is why the environment can't be sent to another process, if it can't.

    With no device named, it plans for the CPU. `cluster_cpus` is how many are free on any cluster.
    """
    asked, layout = settings.layout, Layout(cores)
    weights = Architecture(spec).size if spec.network == "mlp" else None
    is_small = weights is not None and weights <= _LARGEST_SMALL
    _plan_engine(layout, settings, spec, weights, is_small)
    needs, is_compiled_mlp = settings.needs, layout.engine == "compiled" and bool(weights)
    _plan_threads(layout, settings, spec, is_compiled_mlp, is_small)

    decision = _DECISION + weights * _WEIGHT if weights else _CONVOLUTIONAL_DECISION
    step = StepCost(cost.seconds + decision, cost.busy + decision)
    overlaps = settings.needs.is_asynchronous
    if cluster_cpus is not None:
        _plan_cluster(layout, settings, step, unsendable, cluster_cpus)
    else:
        # A learner that works beside the actors needs cores of its own, if its network is large.
        learning = (cores - 1) // 2 if overlaps and not is_small and layout.device == "cpu" else 0
        if is_compiled_mlp and needs.learns_while_acting:
            # A helper keeps its core if there is enough for it to learn during a rollout.
            learned = needs.updates_per_rollout * needs.minibatch_steps * (weights or 0) * _TRAINING
            played = settings.run.num_envs * settings.run.rollout_length * step.busy
            learning = min(layout.threads - 1, int(cores * learned / (learned + played) + _EAGER))
        _plan_workers(layout, settings, step, unsendable, cores - learning)
        if overlaps and layout.threads > (spare := max(1, cores - layout.workers)):
            layout.choose("threads", spare, "the other cores act meanwhile")
    if cost.waits:
        layout.parallelism = min(settings.run.num_envs, _MOST_WAITING_ACTORS)
    else:
        # A cheap environment's run is held back by its one learning thread.
        layout.parallelism = min(cores, 2) if is_small and cost.busy < _COSTLY_STEP else cores
    if asked.workers == "auto":
        waits = ", mostly waiting" if cost.waits else ""
        layout.reasons["workers"] += f"; a step takes {cost.seconds * 1e6:,.0f} us{waits}"
    return layout


def keep(
    kept: Kept,
    settings: Settings,
    spec: ModelSpec,
    cost: StepCost,
    cores: int,
    unsendable: str | None,
    cluster_cpus: int | None,
) -> Layout:
    """As `plan`, for a run that is resumed."""
    choices = kept.choices(settings.layout, cores, cluster_cpus is None and not unsendable)
    if settings.definition.why_no_kernels():  # its loss may have been edited since
        choices.pop("engine", None)
    settings = replace(settings, layout=msgspec.structs.replace(settings.layout, **choices))
    layout = plan(settings, spec, cost, cores, unsendable, cluster_cpus)
    layout.reasons |= dict.fromkeys(choices, "as when it was saved")
    layout.parallelism = kept.parallelism or layout.parallelism
    return layout


def _plan_engine(
    layout: Layout, settings: Settings, spec: ModelSpec, weights: int | None, is_small: bool
) -> None:
    """Chooses the engine and the device. `weights` counts an MLP's, and is otherwise None."""
    asked = settings.layout
    has_gpu = asked.device not in ("auto", "cpu")
    kind = "a set network" if spec.sets else "an MLP"
    # PyTorch splits each product among threads, which wins only if it has twice as many.
    is_shared_out = bool(weights) and layout.cores < 2 * _mlp_threads(settings, spec)
    size = f"{kind} of {weights:,} weights" if weights else f"the {spec.network} network"

    if asked.engine == "compiled" and not can_compile(spec):
        raise InputError(
            "engine=compiled runs only network=mlp or, with one image that needs no "
            "padding, small, medium, board, grid and nature; with tanh or relu. Use engine=torch."
        )
    if asked.engine == "compiled" and has_gpu:
        raise InputError("engine=compiled runs only on the CPU. Use engine=torch with a GPU.")
    no_kernels = settings.definition.why_no_kernels()
    if asked.engine == "compiled" and no_kernels:
        raise InputError(f"engine=compiled can't train {settings.definition.name}: {no_kernels}.")
    if no_kernels:
        layout.choose("engine", "torch", f"{no_kernels}, so its own loss runs on PyTorch")
    elif asked.engine != "auto":
        layout.choose("engine", asked.engine, "as asked")
    elif has_gpu:
        layout.choose("engine", "torch", "a GPU needs it")
    elif can_compile(spec) and (is_small or is_shared_out or not installed("torch")):
        layout.choose("engine", "compiled", f"{size} is fastest without a framework")
    elif can_compile(spec) and weights is None:
        layout.choose(
            "engine", "compiled", f"on a CPU, it runs {size} fastest unless images are noisy"
        )
    else:
        layout.choose("engine", "torch", f"for {size}")

    if asked.device != "auto":
        layout.choose("device", asked.device, "as asked")
    elif asked.engine == "compiled":
        layout.choose("device", "cpu", "the compiled engine runs on no other")
    else:
        layout.choose("device", "cpu", "no GPU found")
    if layout.engine == "torch":
        require_torch(f"engine=torch ({layout.reasons['engine']})")


def _mlp_threads(settings: Settings, spec: ModelSpec) -> int:
    """The most that the compiled engine can use."""
    needs, has_memory = settings.needs, bool(settings.net.memory)
    threads = 1 if has_memory else needs.mlp_threads
    if not (needs.replay or needs.is_asynchronous or has_memory):
        threads = max(threads, needs.minibatch_steps // (LEAST_SHARE * BLOCK))
    if spec.sets or (needs.replay and not (needs.is_asynchronous or has_memory)):
        threads = max(threads, shards_for(needs.minibatch_steps, Architecture(spec)))
    return threads


def _plan_threads(
    layout: Layout, settings: Settings, spec: ModelSpec, is_compiled_mlp: bool, is_small: bool
) -> None:
    asked, cores, mlp_threads = settings.layout, layout.cores, _mlp_threads(settings, spec)
    if is_compiled_mlp and mlp_threads > 1:
        count = min(mlp_threads, cores if asked.threads == "auto" else asked.threads, cores)
        layout.choose("threads", count, "they share the work on every minibatch")
    elif is_compiled_mlp:
        layout.choose("threads", 1, "the compiled engine uses one for an MLP's small minibatches")
    elif asked.threads != "auto":
        limited = f"only {cores} usable cores" if asked.threads > cores else "as asked"
        layout.choose("threads", min(asked.threads, cores), limited)
    elif is_small:
        layout.choose("threads", 1, "more would only slow so small a network")
    elif layout.engine == "compiled" and (most := _useful_threads(settings, spec)) < cores:
        layout.choose("threads", most, "more would only wait for each other")
    else:
        layout.choose("threads", cores, "all usable cores learn, while the actors rest")


def _useful_threads(settings: Settings, spec: ModelSpec) -> int:
    """Threads divide the arithmetic, but take turns in Python. The sum is least at this many."""
    work = Architecture(spec).size * settings.needs.minibatch_steps
    return max(2, round(math.sqrt(work / _THREADS_PYTHON)))


def _plan_cluster(
    layout: Layout, settings: Settings, cost: StepCost, unsendable: str | None, cpus: int
) -> None:
    if unsendable:
        raise InputError(f"--cluster can't be used: {unsendable}.")
    if not cpus:
        raise InputError("the cluster has no free CPU for the actors.")
    layout.cluster_cpus, asked = cpus, settings.layout.workers
    each = min(int(cost.seconds / cost.busy), _MOST_WAITING_ACTORS // 2) if cost.waits else 1
    count = min(cpus * each if asked == "auto" else max(asked, 1), settings.actors)
    layout.choose("workers", count, f"Ray actors, on a cluster with {cpus} free CPUs")


def _plan_workers(
    layout: Layout, settings: Settings, cost: StepCost, unsendable: str | None, cores: int
) -> None:
    asked, envs, shares = settings.layout.workers, settings.run.num_envs, settings.actors
    if asked != "auto":
        if asked and unsendable:
            raise InputError(f"workers={asked} can't be used: {unsendable}. Set workers=0.")
        limited = (
            f"there are {shares} actors, and this process acts too"
            if asked >= shares
            else "as asked"
        )
        layout.choose("workers", min(asked, shares - 1), limited)
        return
    if unsendable:
        layout.choose("workers", 0, f"inline, since {unsendable}")
        return

    limits = settings.limits
    steps = float(settings.run.horizon_at(0, 0) if limits.steps is None else limits.steps)
    if limits.seconds and not limits.steps:
        steps = limits.seconds / cost.seconds

    def seconds(actors: int) -> float:
        speed = 1 + _ADDED_CORE * (min(actors, cores) - 1)
        stepping = max(cost.seconds * math.ceil(envs / actors) / envs, cost.busy / speed)
        ordering = (actors - 1) * _ORDER / (envs * settings.run.rollout_length)
        ordering += _HANDOVER if actors > 1 else 0.0
        starting = _START[layout.engine] * math.ceil((actors - 1) / cores)
        return steps * (stepping + ordering) + starting

    # An environment that waits leaves room for more processes than there are cores.
    most = cores
    if cost.waits:
        most = max(cores, min(int(cores * cost.seconds / cost.busy), _MOST_WAITING_ACTORS))
    actors = min(range(1, min(most, shares) + 1), key=seconds)
    if actors > 1:
        layout.choose(
            "workers", actors - 1, f"{envs} environments over {actors} processes, this one included"
        )
    elif most == 1 < layout.cores:
        layout.choose("workers", 0, "inline, while the other cores learn")
    elif min(shares, most) == 1:
        layout.choose("workers", 0, f"inline, with one {'actor' if shares == 1 else 'core'}")
    else:
        layout.choose("workers", 0, "inline, since a worker would cost more than it saves")
