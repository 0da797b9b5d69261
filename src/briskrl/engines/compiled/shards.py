"""Several MLPs under Adam, for a kernel that cuts each minibatch into shards.

Each shard has a gradient of its own, and they are summed in a fixed order. So the result is the
same on any number of threads.
"""

import math
from typing import NamedTuple, Protocol, runtime_checkable

import numpy as np

from briskrl.core.arrays import Floats, Ints
from briskrl.core.jit import kernel
from briskrl.engines.compiled import mlp
from briskrl.engines.compiled.descent import adam, norm, shrinkage


class ShardedMLPs(NamedTuple):
    """Heads go by their places in the spec."""

    layers: Ints  # every head's, end to end
    first_layers: Ints  # where each head's start, and then the count of all
    first_weights: Ints  # the same for the weights
    weights: Floats
    target: Floats
    gradients: Floats  # [shards, weights]
    gradient: Floats  # their sum
    means: Floats
    squares: Floats
    kept: Floats  # [threads, layers, outputs]
    kept_grads: Floats
    max_grad_norm: float
    epsilon: float


@runtime_checkable
class Shardable(Protocol):
    def sharded(self, shards: int, rows: int, has_own_rates: bool = False) -> ShardedMLPs | None:
        """For shards of up to that many rows. None, unless it is only MLPs, under Adam.

        Heads may learn at different rates only if the caller's kernel `has_own_rates` for them.
        """

    def count_updates(self, trained: tuple[str, ...], count: int) -> int:
        """Books the updates that a kernel makes of those heads. Returns how many came before."""


@kernel
def shard_of(size: int, shard: int, shards: int) -> tuple[int, int]:
    return size * shard // shards, size * (shard + 1) // shards


@kernel
def forward(m: ShardedMLPs, weights: Floats, head: int, inputs: Floats, thread: int) -> Floats:
    first, stop = m.first_layers[head], m.first_layers[head + 1]
    mlp.forward(weights, m.layers[first:stop], inputs, m.kept[thread][first:stop])
    width = m.layers[stop - 1, 2]
    return m.kept[thread, stop - 1, : len(inputs) * width].reshape(len(inputs), width)


@kernel
def output_grads(m: ShardedMLPs, head: int, rows: int, thread: int) -> Floats:
    """For the caller to fill, before `backward`."""
    last = m.first_layers[head + 1] - 1
    width = m.layers[last, 2]
    return m.kept_grads[thread, last, : rows * width].reshape(rows, width)


@kernel
def backward(
    m: ShardedMLPs, head: int, inputs: Floats, gradient: Floats, input_grads: Floats, thread: int
) -> None:
    """As in `mlp.backward`, an empty result is left out."""
    first, stop = m.first_layers[head], m.first_layers[head + 1]
    kept, grads = m.kept[thread][first:stop], m.kept_grads[thread][first:stop]
    mlp.backward(m.weights, m.layers[first:stop], inputs, kept, grads, gradient, input_grads)


@kernel
def _sum(gradients: Floats, start: int, total: Floats) -> None:
    total[:] = 0
    for shard in range(len(gradients)):
        own = gradients[shard][start:]
        for i in range(len(total)):
            total[i] += own[i]


@kernel
def descend(
    m: ShardedMLPs, first: int, stop: int, shard: int, rate: float, count: int, tau: float
) -> float:
    """Makes update number `count` of one share of those heads, and moves its target by `tau`.

    Returns the square of the norm of that share's gradient, before clipping.
    """
    base, size = m.first_weights[first], m.first_weights[stop] - m.first_weights[first]
    shrink = 1.0
    if m.max_grad_norm < math.inf:
        whole = np.empty(size, np.float32)
        _sum(m.gradients, base, whole)
        shrink = shrinkage(norm(whole), m.max_grad_norm)
    start, end = shard_of(size, shard, len(m.gradients))
    own = slice(base + start, base + end)
    weights, target, gradient = m.weights[own], m.target[own], m.gradient[own]
    _sum(m.gradients, base + start, gradient)
    adam(weights, gradient, m.means[own], m.squares[own], shrink, rate, m.epsilon, count)
    for i in range(len(weights) if tau else 0):
        target[i] += np.float32(tau) * (weights[i] - target[i])
    return norm(gradient) ** 2
