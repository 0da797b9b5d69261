"""The memory that a run will take at its peak, from the arrays and layers that it will make."""

import math
from dataclasses import dataclass

import numpy as np

from briskrl.core.rollout import Rollout
from briskrl.engines.architecture import Architecture
from briskrl.engines.layers import Conv, Dense
from briskrl.replay.buffer import bytes_per_step
from briskrl.run.layout import Layout
from briskrl.run.recipe import Recipe

# Measured sizes, in bytes.
_PROCESS = {"compiled": 190e6, "torch": 400e6}  # with its libraries, and nothing of its own
_WORKER = {"compiled": 170e6, "torch": 370e6}
_ATARI, _DOOM = 3e6, 30e6  # for each game
_STOCK = 20e3  # for one of Gymnasium's own environments
_UPDATE = 520  # its Minibatch, and its rows of signals
_CELL = 56  # beside the rollout: random draws, advantages, targets and lists of cells
_FLOAT = 4
_DISTINCT_IN_A_GAME = 0.3  # the share of a minibatch's patches that differ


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


def estimate(recipe: Recipe, layout: Layout, instance_bytes: int) -> Estimate:
    settings, spec, needs = recipe.settings, recipe.spec, recipe.settings.needs
    architecture, run = Architecture(spec), settings.run
    vector, width = (
        _FLOAT * sum(Architecture(s).size for s in recipe.specs),
        settings.shape.num_envs,
    )
    # The weights twice, the optimiser's two moments, and any target network.
    pool = settings.agents.self_play * settings.agents.pool_size * vector
    checkpoint = (4 + needs.has_target_network) * vector + pool
    model = (4 + (layout.engine == "torch")) * vector  # weights, gradient and moments
    acting = (1 + needs.queue_depth + needs.gradients_per_actor * settings.actors) * vector
    acting += model * bool(needs.gradients_per_actor)
    # Writing a checkpoint copies it twice. Evaluation has a network of its own.
    weights = model + acting + pool + (1 + needs.has_target_network) * vector + 2 * checkpoint

    activations = needs.minibatch_steps * _FLOAT * _numbers_kept(architecture, recipe, layout)
    activations += width * _FLOAT * spec.inputs

    shapes = Rollout.shapes(spec, run.rollout_length, 1).values()
    column = sum(math.prod(shape) * np.dtype(dtype).itemsize for shape, dtype in shapes)
    is_joined = layout.workers and not needs.is_asynchronous
    columns = width * (needs.queue_depth + bool(is_joined)) + (needs.batch_width or 0)
    rollouts = columns * column + _CELL * width * run.rollout_length

    dealt = 0 if needs.replay else 8 * needs.minibatch_steps  # a replay's are drawn one by one
    updates = needs.updates_per_rollout * (_UPDATE + dealt)
    replay = needs.replay.capacity * replay_bytes_per_step(recipe) if needs.replay else 0

    game = _DOOM if recipe.task.is_doom else _ATARI if recipe.task.is_game else _STOCK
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


def replay_bytes_per_step(recipe: Recipe) -> int:
    # Saving copies the priorities twice.
    return sum(bytes_per_step(spec) + 2 * 8 for spec in recipe.specs)


def _numbers_kept(architecture: Architecture, recipe: Recipe, layout: Layout) -> float:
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
    distinct = _DISTINCT_IN_A_GAME if recipe.task.is_game else 1.0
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
