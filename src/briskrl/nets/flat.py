"""The flat weight vector that both engines share: its order, first values and optimiser state.

The order is: log deviations (continuous actions), shared layers, policy layers, value layers.
"""

import itertools
import math

import numpy as np

from briskrl.core.arrays import Floats, Ints
from briskrl.core.specs import ModelSpec, OptimizerSpec

HIDDEN_GAIN = math.sqrt(2)
POLICY_GAIN = 0.01  # so that the first policy is close to uniform
VALUE_GAIN = 1.0


def orthogonal(rows: int, columns: int, gain: float, source: np.random.Generator) -> Floats:
    """Saxe et al. 2014."""
    normal = source.standard_normal((max(rows, columns), min(rows, columns)), np.float32)
    q, r = np.linalg.qr(normal)
    q *= gain * np.sign(np.diag(r))
    return np.ascontiguousarray(q.T if rows < columns else q, np.float32)


def towers(spec: ModelSpec, features: int = 0, start: int = 0) -> tuple[Ints, Ints, int]:
    """An MLP's policy and value layers as `kernels.mlp` takes them, and its count of weights.

    After an encoder, they take its `features`, and their weights `start` where its own end.
    """
    offset, tables = start or spec.actions.continuous, []
    for widths in ((*spec.hidden, spec.actions.outputs), (*spec.value_hidden, 1)):
        rows = []
        for fan_in, fan_out in itertools.pairwise((features or spec.inputs, *widths)):
            rows.append((offset, fan_in, fan_out))
            offset += (fan_in + 1) * fan_out
        tables.append(np.array(rows, np.int64))
    return tables[0], tables[1], offset


def acting_scratch(spec: ModelSpec) -> Floats:
    widths = (*spec.hidden, *spec.value_hidden, spec.actions.outputs)
    return np.zeros((len(widths), max(widths)), np.float32)


def first_moments(optimizer: OptimizerSpec, size: int) -> Floats:
    """The running mean and the running square of the gradient, before any update."""
    moments = np.zeros((2, size), np.float32)
    if optimizer.kind == "rmsprop_tf":
        moments[1] = 1.0
    return moments


def rate_groups(optimizer: OptimizerSpec, value_start: int) -> list[tuple[slice, float]]:
    """Stretches of the vector, each with its multiple of the learning rate."""
    if optimizer.value_rate == 1:
        return [(slice(None), 1.0)]
    return [(slice(value_start), 1.0), (slice(value_start, None), optimizer.value_rate)]
