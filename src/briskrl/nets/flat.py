"""The flat weight vector that both engines share: its order, first values and optimiser state.

The order is: log deviations (continuous actions), shared layers, policy layers, value layers.
"""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from briskrl.core.arrays import Floats, Ints
from briskrl.core.specs import ModelSpec, OptimizerSpec
from briskrl.engines.compiled.mlp import LINEAR, RELU, TANH
from briskrl.nets.convolutions import ConvNet

HIDDEN_GAIN = math.sqrt(2)
POLICY_GAIN = 0.01  # so that the first policy is close to uniform


def orthogonal(rows: int, columns: int, gain: float, source: np.random.Generator) -> Floats:
    """Saxe et al. 2014."""
    normal = source.standard_normal((max(rows, columns), min(rows, columns)), np.float32)
    q, r = np.linalg.qr(normal)
    q *= gain * np.sign(np.diag(r))
    return np.ascontiguousarray(q.T if rows < columns else q, np.float32)


def value_gain(spec: ModelSpec) -> float:
    # On the small network's normalised features, the usual gain gives first values so noisy that
    # they drown sparse rewards.
    return POLICY_GAIN if spec.network == "small" else 1.0


def hidden_bias(spec: ModelSpec) -> float:
    # With none, an input of zeros leaves every ReLU dead, and action values too stiff to grow.
    return 0.0 if spec.head == "policy" else 0.1


class Layers(NamedTuple):
    """Tables as `kernels.mlp` takes them. A convolution is a dense layer on patches."""

    encoder: Ints
    policy: Ints
    value: Ints
    size: int  # of the whole vector

    @property
    def value_start(self) -> int:
        return int(self.value[0, 0]) if len(self.value) else self.size


def layers(spec: ModelSpec, net: ConvNet | None = None, features: int = 0) -> Layers:
    """`features` is what the policy layers are given, if not the inputs or what `net` makes."""
    offset = spec.actions.continuous

    def table(sizes: Sequence[tuple[int, int]], inner: int, last: int) -> Ints:
        nonlocal offset
        rows = []
        for depth, (fan_in, fan_out) in enumerate(sizes, start=1):
            rows.append((offset, fan_in, fan_out, last if depth == len(sizes) else inner))
            offset += (fan_in + 1) * fan_out
        return np.array(rows, np.int64).reshape(-1, 4)

    encoder, features = table([], RELU, RELU), features or spec.inputs
    if net:
        sizes = [(c.channels * math.prod(c.kernel), c.filters) for c in net.layers]
        encoder = table([*sizes, (net.features, net.units)], RELU, LINEAR if net.has_norm else RELU)
        features = net.outputs
        offset += 2 * net.units * net.has_norm
    inner = RELU if spec.activation == "relu" else TANH
    policy = table(list(pairwise((features, *spec.hidden, spec.outputs))), inner, LINEAR)
    widths = (features, *spec.value_hidden, spec.value_outputs) if spec.has_value else ()
    value = table(list(pairwise(widths)), inner, LINEAR)
    return Layers(encoder, policy, value, offset)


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
