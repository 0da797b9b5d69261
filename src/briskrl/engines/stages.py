"""How both engines go through a list of stages."""

from collections.abc import Iterator, Sequence

import numpy as np
from numba import types

from briskrl.core.arrays import Floats
from briskrl.core.model import Call, Minibatch, Stage
from briskrl.kernels.jit import kernel
from briskrl.kernels.pointers import MATRIX, Packed, call

INFERENCE_ARGUMENTS = MATRIX, types.int64, types.int64  # before the kernel's own


def count_updates(stages: Sequence[Stage]) -> int:
    return max([s.turns[len(s.minibatches) - 1] + 1 for s in stages if len(s.minibatches)] or [0])


def turns_in_order(stages: Sequence[Stage]) -> Iterator[tuple[int, int, Minibatch, slice]]:
    """Each turn's update, the stage's index, the minibatch, and its rows among the stage's."""
    ends = [0] * len(stages)
    for update in range(count_updates(stages)):
        for k, stage in enumerate(stages):
            if update in stage.turns[: len(stage.minibatches)]:
                each = stage.minibatches[stage.turns.index(update)]
                minibatch = Minibatch(each) if isinstance(each, np.ndarray) else each
                start, ends[k] = ends[k], ends[k] + len(minibatch.cells)
                yield update, k, minibatch, slice(start, ends[k])


def infer(then: Call, outputs: Floats, start: int, turn: int) -> None:
    """Calls the kernel of an `Inference` from Python."""
    packed = Packed(then.arguments)
    address = packed.taken_by(then.kernel, INFERENCE_ARGUMENTS)
    call_at(address, np.ascontiguousarray(outputs, np.float32), start, turn, packed.address)


@kernel
def call_at(address: int, outputs: Floats, start: int, turn: int, arguments: int) -> None:
    call(address, (outputs, start, turn, arguments))
