"""The memory that a run will need, and whether it is there."""

import math

import numpy as np

from briskrl.algorithms.a3c import A3CSettings
from briskrl.algorithms.experience import ReplaySettings
from briskrl.algorithms.impala import IMPALASettings
from briskrl.algorithms.ppo import PPOSettings
from briskrl.core.errors import InputError
from briskrl.core.rollout import Rollout
from briskrl.core.specs import ModelSpec
from briskrl.nets import flat
from briskrl.nets.convolutions import compilable
from briskrl.replay.buffer import bytes_per_step
from briskrl.run.layout import Layout
from briskrl.settings.schema import Settings

# Rough sizes in bytes.
_PROCESS = {"compiled": 190e6, "torch": 450e6}
_WEIGHT = 32  # with its gradient, moments and copies
_INPUT = 24  # one number in a minibatch, with its patches and activations
_USABLE_SHARE = 0.9  # a replay fills slowly, so one that only just fits is killed hours in


def size(count: float) -> str:
    return f"{count / 1e9:,.1f} GB" if count >= 1e9 else f"{count / 1e6:,.0f} MB"


def _steps_in_an_update(settings: Settings) -> int:
    run, s = settings.run, settings.algorithm
    if isinstance(s, ReplaySettings):
        return s.minibatch_size
    width = s.batch_trajectories if isinstance(s, IMPALASettings) else run.num_envs
    steps = run.rollout_length * width
    return min(steps, s.minibatch_size) if isinstance(s, PPOSettings) else steps


def require_room(settings: Settings, spec: ModelSpec, layout: Layout, have: int) -> str:
    """Says what the run needs. `have` is in bytes."""
    run, algorithm = settings.run, settings.algorithm
    shapes = Rollout.shapes(spec, run.rollout_length, run.num_envs).values()
    # The actors' rollouts, and the joined one.
    need: float = (settings.depth + 1) * sum(
        math.prod(shape) * np.dtype(dtype).itemsize for shape, dtype in shapes
    )
    if (net := compilable(spec)) or spec.network == "mlp":
        gradients = 4 * settings.actors if isinstance(algorithm, A3CSettings) else 0
        need += (_WEIGHT + gradients) * flat.layers(spec, net).size
    need += _INPUT * spec.inputs * _steps_in_an_update(settings)
    if need > have:
        raise InputError(
            f"these settings need {size(need)} of memory, and {size(have)} is usable here. "
            "Lower num_envs, rollout_length, minibatch_size or hidden."
        )
    # Too rough a figure to refuse on alone.
    need += _PROCESS[layout.engine] * (1 if layout.cluster_cpus else 1 + layout.workers)
    if not isinstance(algorithm, ReplaySettings):
        return f"Memory: about {size(need)}, of {size(have)} usable"

    steps, each = algorithm.replay_steps, bytes_per_step(spec)
    room = have * _USABLE_SHARE
    if need + steps * each > room:
        largest = int(room - need) // each
        advice = f"The largest that fits: --set replay_steps={largest}"
        raise InputError(
            f"a replay of {steps:,} steps needs {size(steps * each)} of memory, and the whole run "
            f"{size(need + steps * each)}, but {size(have)} is usable here, less a tenth to spare. "
            + (advice if largest >= settings.least_replay else "No replay fits: lower workers.")
        )
    return (
        f"Memory: about {size(need + steps * each)}, of {size(have)} usable. "
        f"The full replay takes {size(steps * each)} of it ({each:,} bytes a step)."
    )
