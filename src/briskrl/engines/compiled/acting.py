"""Acting with an MLP in one kernel: the inputs, the network, sampling and, if it is compiled, the
environment's step.

Handing arrays to a kernel costs more than a small network does, so they are packed once. Columns
are taken in fixed blocks, so the number of threads changes no result.
"""

from typing import Any, NamedTuple

import numpy as np

from briskrl.core.arrays import Array, Doubles, Floats, Ints
from briskrl.core.model import Steps
from briskrl.core.scaling import Scaling
from briskrl.core.specs import ModelSpec
from briskrl.engines.compiled.layers import new_activations
from briskrl.engines.inputs import gather
from briskrl.kernels import mlp
from briskrl.kernels.jit import kernel
from briskrl.kernels.pointers import (
    MATRIX,
    TABLE,
    VECTOR,
    Indices,
    Matrices,
    Matrix,
    Packed,
    Table,
    Vector,
    address_of,
    call,
    reader,
    reference_to,
)
from briskrl.kernels.thread_pool import ThreadPool, cut

BLOCK = 64  # columns
NO_FAULT = -1
_FIRST: Any = np.int64(0)  # for a plain 0, Numba would compile `gather` a second time


class Stored(NamedTuple):
    """The one-part observations of a rollout, as `gather` takes them."""

    observations: Array
    episode_step: Ints
    scaling: Doubles
    stack: int
    differences: bool

    @classmethod
    def of(cls, steps: Steps, spec: ModelSpec, scaling: Scaling) -> "Stored":
        how = scaling.parts[0], spec.stack, spec.differences
        return cls(steps.observations[0], steps.episode_step, *how)


class Sampling(NamedTuple):
    """A distribution's kernel, bound to one rollout."""

    kernel: int  # the addresses of the kernel, and of its last argument
    arguments: int
    faults: Indices  # which it sets for a column that it can't sample


class Bound(NamedTuple):
    address: int  # that `run` takes
    kept: tuple[Packed, ...]  # alive, for as long as that is used


class _Acting(NamedTuple):
    gather: int  # the addresses of `_gather`, of its `Stored`, and of the layers' kernel
    stored: int
    forward: int
    hook: Indices
    sampling: Sampling
    weights: Vector
    policy: Table
    critic: Table
    cells: Table
    value: Matrix
    inputs: Matrices  # these are for each thread
    activations: Matrices
    outputs: Matrices


_ACTING = reference_to(_Acting)
_acting_at = reader(_ACTING)


@kernel
def _gather(inputs: Floats, cells: Ints, s: Stored) -> None:
    gather(s.observations, s.episode_step, cells, s.scaling, s.stack, s.differences, inputs, _FIRST)


def gathering(stored: Stored) -> tuple[int, Packed]:
    """The address of a kernel that fills inputs from cells, and its last argument."""
    packed = Packed(stored)
    return packed.taken_by(_gather, (MATRIX, TABLE.copy(ndim=1))), packed


@kernel
def _forward(a: _Acting, layers: Ints, t: int, first: int, thread: int) -> int:
    """On the block that starts at that column. Returns how many columns it has."""
    cells = a.cells[t, first : first + BLOCK]
    inputs = a.inputs[thread, : len(cells)]
    call(a.gather, (inputs, cells, a.stored))
    call(a.forward, (a.weights, layers, inputs, a.activations[thread]))
    return len(cells)


@kernel
def run(address: int, rows: tuple[int, int], greedy: bool, step: int, env: int, part: int) -> int:
    """Acts on those rows. Returns the cell that could not be sampled, or NO_FAULT.

    Given the addresses of an environment's `step` and its argument, it steps after each row, and
    is one thread's `part` of the columns. Values wait for the last row, since each step pushes the
    critic out of the cache.
    """
    a = _acting_at(address)
    (height, width), own, outputs = a.cells.shape, a.policy[-1, 2], a.outputs[part]
    activations, faults = a.activations[part], a.sampling.faults
    start, stop = cut(0, -(-width // BLOCK), part, len(a.outputs) if step else 1)
    for first in range(start * BLOCK, stop * BLOCK, BLOCK):
        for t in range(rows[0], rows[1]):
            if a.hook[0]:
                call(a.hook[0], (t, a.hook[1]))
            count = _forward(a, a.policy, t, first, part)
            for n in range(count):
                for j in range(own):
                    outputs[n, j] = activations[len(a.policy) - 1, n * own + j]
                for j in range(own, outputs.shape[1]):  # the free weights, which come first
                    outputs[n, j] = a.weights[j - own]
            call(a.sampling.kernel, (outputs[:count], t, first, greedy, a.sampling.arguments))
            for b in range(first, first + count):
                if faults[b]:
                    return int(t * width + b)
            if step and t + 1 < height:
                call(step, (t + 1, first, first + count, env))
        for t in range(height if rows[1] == height and len(a.critic) else 0):
            for n in range(_forward(a, a.critic, t, first, part)):
                a.value[t, first + n] = activations[len(a.critic) - 1, n]
    return NO_FAULT


class ActingMLP:
    """For rollouts of one width. If it `is_wide`, a row's rounding may depend on its block."""

    def __init__(
        self, weights: Floats, heads: tuple[Ints, Ints], is_wide: bool, outputs: int, width: int
    ) -> None:
        """`heads` are the layers of the policy and the critic. Sampling takes so many `outputs`."""
        self._weights, self._heads, self._is_wide = weights, heads, is_wide
        self._outputs, self._width = outputs, width
        self._pool = ThreadPool(1)
        # The addresses of a kernel to call before each row and of its argument, if they aren't 0.
        self.hook = np.zeros(2, np.int64)

    def use_threads(self, most: int) -> None:
        """For `play`. It comes before any `bind`."""
        self._pool = ThreadPool(min(most, -(-self._width // BLOCK)))

    def bind(self, stored: Stored, sampling: Sampling, value: Floats | None) -> Bound:
        """With no `value` to fill, the critic is left out."""
        (policy, critic), threads = self._heads, self._pool.threads
        rows, (gather, observations) = min(self._width, BLOCK), gathering(stored)
        forward = mlp.forward if self._is_wide else mlp.forward_by_row
        acting = _Acting(
            gather=gather,
            stored=observations.address,
            forward=address_of(forward, VECTOR, TABLE, MATRIX, MATRIX),
            hook=self.hook,
            sampling=sampling,
            weights=self._weights,
            policy=policy,
            critic=critic[:0] if value is None else critic,
            cells=np.arange(stored.episode_step.size).reshape(-1, self._width),
            value=np.zeros((0, 0), np.float32) if value is None else value,
            inputs=np.zeros((threads, rows, policy[0, 1]), np.float32),
            activations=new_activations(np.vstack(self._heads), rows, threads),
            outputs=np.zeros((threads, rows, self._outputs), np.float32),
        )
        packed = Packed(acting, _ACTING)
        run(packed.address, (0, 0), False, 0, 0, 0)  # compiles where signals are heard
        return Bound(packed.address, (packed, observations))

    def play(self, address: int, rows: int, step: int, env: int) -> int:
        """A whole rollout, on all threads. Returns the first faulty cell, or NO_FAULT."""
        cells = []

        def take(part: int) -> None:
            cells.append(run(address, (0, rows), False, step, env, part))

        self._pool.start(take, self._pool.threads, lingers=False)
        try:
            take(0)
        finally:
            self._pool.wait()
        return min((cell for cell in cells if cell != NO_FAULT), default=NO_FAULT)
