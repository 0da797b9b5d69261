"""The memory that a run will need, and whether it is there."""

import math

import numpy as np

from briskrl.core.errors import InputError
from briskrl.core.rollout import Rollout
from briskrl.core.specs import PolicySpec
from briskrl.engines.architecture import Architecture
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


def require_memory(settings: Settings, spec: PolicySpec, layout: Layout, have: int) -> str:
    """Says what the run needs. `have` is in bytes."""
    run, needs = settings.run, settings.needs
    shapes = Rollout.shapes(spec, run.rollout_length, run.num_envs).values()
    # The actors' rollouts, and the joined one.
    need: float = (needs.queue_depth + 1) * sum(
        math.prod(shape) * np.dtype(dtype).itemsize for shape, dtype in shapes
    )
    need += _WEIGHT * Architecture(spec).size + _INPUT * spec.inputs * needs.minibatch_steps
    if need > have:
        raise InputError(
            f"these settings need {size(need)} of memory, and {size(have)} is usable here. "
            "Lower num_envs, rollout_length, minibatch_size or hidden."
        )
    # Too rough a figure to refuse on alone.
    need += _PROCESS[layout.engine] * (1 if layout.cluster_cpus else 1 + layout.workers)
    if not needs.replay:
        return f"Memory: about {size(need)}, of {size(have)} usable"

    steps, each = needs.replay.capacity, bytes_per_step(spec)
    memory_budget = have * _USABLE_SHARE
    if need + steps * each > memory_budget:
        largest = int(memory_budget - need) // each
        advice = f"The largest that fits: --set replay_steps={largest}"
        raise InputError(
            f"a replay of {steps:,} steps needs {size(steps * each)} of memory, and the whole run "
            f"{size(need + steps * each)}, but {size(have)} is usable here, less a tenth to spare. "
            + (
                advice
                if largest >= needs.replay.least_capacity
                else "No replay fits: lower workers."
            )
        )
    return (
        f"Memory: about {size(need + steps * each)}, of {size(have)} usable. "
        f"The full replay takes {size(steps * each)} of it ({each:,} bytes a step)."
    )
