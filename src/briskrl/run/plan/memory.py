"""Estimates the memory that a run will take at its peak, and refuses one that can't fit."""

import math
from dataclasses import dataclass

import numpy as np

from briskrl.core.errors import InputError
from briskrl.core.rollout import Rollout
from briskrl.core.specs import ENCODER
from briskrl.engines.architecture import Architecture
from briskrl.engines.compiled.plan import shards_for
from briskrl.engines.compiled.workspace import kept_of
from briskrl.engines.layers import Conv, Dense
from briskrl.replay.buffer import bytes_per_step
from briskrl.run.plan.layout import Layout
from briskrl.run.plan.spec import RunSpec
from briskrl.storage.checkpoints import MOST_BYTES
from briskrl.system.machine import address_space

# Measured sizes, in bytes.
_PROCESS = {"compiled": 190e6, "torch": 400e6}  # with its libraries, and nothing of its own
_WORKER = {"compiled": 170e6, "torch": 370e6}
_ATARI, _DOOM = 3e6, 30e6  # for each game
_STOCK = 20e3  # for one of Gymnasium's own environments
_UPDATE = 520  # its Minibatch, and its rows of signals
_CELL = 56  # beside the rollout: random draws, advantages, targets and lists of cells
_FLOAT = 4
_DISTINCT_IN_A_GAME = 0.3  # the share of a minibatch's patches that differ
_USABLE_SHARE = 0.9  # a replay fills slowly, so one that only just fits is killed hours in
_MAPPED = {"compiled": 250e6, "torch": 1000e6}  # address space, for libraries still to be loaded


@dataclass(frozen=True)
class Estimate:
    """In bytes. The first five are the main process's arrays."""

    weights: float
    activations: float
    rollouts: float
    updates: float
    replay: float
    checkpoint: float  # the size of the file; `weights` includes its copies
    main: float  # the main process, with all of the above
    worker: float  # one more process, without its environments
    environments: float

    def total(self, workers: int) -> float:
        return self.main + workers * self.worker + self.environments

    @property
    def arrays(self) -> float:
        return self.weights + self.activations + self.rollouts + self.updates + self.replay


def estimate(run_spec: RunSpec, layout: Layout, instance_bytes: int) -> Estimate:
    settings, spec, needs = run_spec.settings, run_spec.policy, run_spec.settings.needs
    architecture, run = Architecture(spec), settings.run
    vector = _FLOAT * sum(Architecture(each).size for each in run_spec.policies)
    width = settings.shape.num_envs
    # The weights twice, the optimiser's two moments, and any target network.
    pool = settings.agents.self_play * settings.agents.pool_size * vector
    checkpoint = (4 + needs.has_target_network) * vector + pool
    model = (4 + (layout.engine == "torch")) * vector  # weights, gradient and moments
    acting = (1 + needs.queue_depth + needs.gradients_per_actor * settings.actors) * vector
    acting += model * bool(needs.gradients_per_actor)
    # Writing a checkpoint copies it twice. Evaluation has a network of its own.
    weights = model + acting + pool + (1 + needs.has_target_network) * vector + 2 * checkpoint

    rows, shards = needs.minibatch_steps, shards_for(needs.minibatch_steps, architecture)
    activations: float = width * _FLOAT * spec.inputs
    if layout.engine == "compiled" and spec.sets:
        activations += (
            layout.threads * len(spec.heads) * _FLOAT * kept_of(architecture, rows // shards)
        )
    if layout.engine == "compiled" and shards > 1 and not architecture.parts[ENCODER]:
        # A thread holds one shard's activations at a time, but each shard has a gradient.
        activations += rows * _FLOAT * spec.inputs + (shards - 1) * vector
        rows = layout.threads * rows // shards
    activations += rows * _FLOAT * _numbers_kept(architecture, run_spec, layout)

    shapes = Rollout.shapes(spec, run.rollout_length, 1).values()
    column = sum(math.prod(shape) * np.dtype(dtype).itemsize for shape, dtype in shapes)
    is_joined = layout.workers and not needs.is_asynchronous
    columns = width * (needs.queue_depth + bool(is_joined)) + (needs.batch_width or 0)
    rollouts = columns * column + _CELL * width * run.rollout_length

    dealt = 0 if needs.replay else 8 * needs.minibatch_steps  # a replay's are drawn one by one
    updates = needs.updates_per_rollout * (_UPDATE + dealt)
    replay = needs.replay.capacity * replay_bytes_per_step(run_spec) if needs.replay else 0

    game = _DOOM if run_spec.task.is_doom else _ATARI if run_spec.task.is_game else _STOCK
    is_local = not layout.cluster_cpus
    return Estimate(
        weights=weights,
        activations=activations,
        rollouts=rollouts,
        updates=updates,
        replay=replay,
        checkpoint=checkpoint,
        main=_PROCESS[layout.engine] + weights + activations + rollouts + updates + replay,
        worker=(_WORKER[layout.engine] + acting) * is_local,
        environments=max(instance_bytes, game) * (1 + run.num_envs * is_local),
    )


def replay_bytes_per_step(run_spec: RunSpec) -> int:
    # Saving copies the priorities twice.
    return sum(bytes_per_step(spec) + 2 * 8 for spec in run_spec.policies)


def _numbers_kept(architecture: Architecture, run_spec: RunSpec, layout: Layout) -> float:
    """For each step of a minibatch: the layers' outputs, and their gradients."""
    layers = [layer for part in architecture.parts for _, layer in architecture.placed(part)]
    dense = [layer for layer in layers if isinstance(layer, Dense)]
    convs = [layer for layer in layers if isinstance(layer, Conv)]
    inputs = architecture.spec.inputs
    if layout.engine == "torch":
        # Autograd keeps every output, and frees each gradient when it has passed it on.
        outputs = [layer.outputs for layer in dense] + [layer.outputs for layer in convs]
        return (
            (1 + bool(convs)) * inputs
            + sum(outputs)
            + 3 * max(outputs)
            + 24 * architecture.spec.memory
        )
    distinct = _DISTINCT_IN_A_GAME if run_spec.task.is_game else 1.0
    patches = sum(
        c.outputs / c.filters * (5 + distinct * (c.inputs + 2 * c.filters)) for c in convs
    )
    return (
        inputs
        + sum((2 + 2 * layer.norm) * layer.outputs for layer in dense)
        + patches
        + 12 * architecture.spec.memory
        + (convs[-1].outputs if convs else 0)
    )


def size(count: float) -> str:
    return f"{count / 1e9:,.1f} GB" if count >= 1e9 else f"{count / 1e6:,.0f} MB"


def require_memory(run_spec: RunSpec, layout: Layout, instance_bytes: int, have: int) -> str:
    """Says what the run needs, of the bytes that it may `have`. It may start fewer workers."""
    need, replay = estimate(run_spec, layout, instance_bytes), run_spec.settings.needs.replay
    memory_budget = have * _USABLE_SHARE if replay else have
    is_auto = run_spec.settings.layout.workers == "auto"
    if is_auto and need.total(layout.workers) > memory_budget >= need.total(0):
        fitting = int((memory_budget - need.total(0)) // need.worker)
        layout.choose("workers", fitting, "as many as fit in memory")
    total = need.total(layout.workers)
    if total > memory_budget:
        spare = ", less a tenth to spare" if replay else ""
        raise _refusal(
            run_spec,
            need,
            layout.workers,
            total,
            memory_budget,
            f"{size(have)} is usable here{spare}",
        )
    if limits := address_space():
        mapped = limits[0] + _MAPPED[layout.engine] + need.arrays
        if mapped > limits[1]:
            limit = f"the limit on address space (ulimit -v) is {size(limits[1])}"
            raise _refusal(run_spec, need, 0, mapped, limits[1], limit)
    if need.checkpoint > MOST_BYTES:
        raise InputError(
            f"this network's checkpoint needs {size(need.checkpoint)}, and the limit is "
            f"{size(MOST_BYTES)}. Lower hidden or memory_size."
        )
    said = f"Memory: about {size(total)}, of {size(have)} usable"
    if not replay:
        return said
    each = bytes_per_step(run_spec.policy)
    full = size(replay.capacity * each)
    return f"{said}. The full replay takes {full} of it ({each:,} bytes a step)."


def _refusal(
    run_spec: RunSpec, need: Estimate, workers: int, total: float, memory_budget: float, limit: str
) -> InputError:
    parts = {
        "hidden or memory_size": need.weights,
        "minibatch_size or hidden": need.activations,
        "num_envs or rollout_length": need.rollouts + need.environments,
        "epochs, or the updates for each step": need.updates,
        "workers": workers * need.worker,
    }
    replay, largest = run_spec.settings.needs.replay, max(parts, key=parts.__getitem__)
    fitting = int(memory_budget - total + need.replay) // replay_bytes_per_step(run_spec)
    if replay and fitting >= replay.least_capacity:
        return InputError(
            f"a replay of {replay.capacity:,} steps needs {size(need.replay)} of memory, and the "
            f"whole run {size(total)}, but {limit}. "
            f"The largest that fits: --set replay_steps={fitting}"
        )
    return InputError(f"these settings need {size(total)} of memory, but {limit}. Lower {largest}.")
