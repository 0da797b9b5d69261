"""MLPs on a large minibatch, in blocks that fit the cache and that threads share out."""

from collections.abc import Callable, Iterable

import numpy as np

from briskrl.core.arrays import Floats, Ints, aligned
from briskrl.core.jit import kernel
from briskrl.engines.architecture import Architecture
from briskrl.engines.compiled.helpers import Helpers
from briskrl.engines.compiled.mlp import backward, forward
from briskrl.engines.compiled.towers import table

BLOCK = 256  # rows
LEAST_SHARE = 2  # blocks, below which a thread costs more than it saves
LEAST_BLOCKED = 2 * LEAST_SHARE * BLOCK  # rows


class _Head:
    def __init__(self, architecture: Architecture, name: str, capacity: int, threads: int) -> None:
        self.own = own = architecture.spans[name]
        self.layers = layers = table(architecture, name) - [own.start, 0, 0, 0]
        blocks, room = -(-capacity // BLOCK), BLOCK * layers[:, 2].max()
        kept = aligned((blocks + threads) * len(layers) * room, "float32")
        self.kept, self.kept_grads = np.split(kept.reshape(-1, len(layers), room), [blocks])
        self.gradients = np.zeros((blocks, own.stop - own.start), np.float32)
        self.outputs, self.grads = np.zeros((2, capacity, layers[-1, 2]), np.float32)


class BlockedMLPs:
    """Heads that each take the inputs alone. Two threads take one of two heads each, and so share
    little memory. The blocks' gradients are summed in order, so threads change no result.
    """

    def __init__(self, architecture: Architecture, capacity: int, helpers: Helpers) -> None:
        names = architecture.heads
        self.heads = {name: _Head(architecture, name, capacity, helpers.threads) for name in names}
        self._helpers = helpers

    def forward(self, weights: Floats, inputs: Floats) -> None:
        """Runs every head."""
        self._inputs = inputs

        def work(head: _Head, thread: int, blocks: slice, rows: slice) -> None:
            kept, outputs = head.kept[blocks], head.outputs[rows]
            forward_blocks(weights[head.own], head.layers, inputs[rows], kept, outputs)

        self._share_out(work, list(self.heads.values()))

    def backward(self, weights: Floats, names: Iterable[str], gradient: Floats) -> None:
        def work(head: _Head, thread: int, blocks: slice, rows: slice) -> None:
            backward_blocks(
                weights[head.own],
                head.layers,
                self._inputs[rows],
                head.kept[blocks],
                head.grads[rows],
                head.kept_grads[thread],
                head.gradients[blocks],
            )

        heads = [self.heads[name] for name in names]
        count = self._share_out(work, heads)
        for head in heads:
            head.gradients[:count].sum(0, out=gradient[head.own])

    def _share_out(
        self, work: Callable[[_Head, int, slice, slice], None], heads: list[_Head]
    ) -> int:
        """Returns the number of blocks in each head."""
        count = -(-len(self._inputs) // BLOCK)

        def take(thread: int, tasks: slice) -> None:
            for k, head in enumerate(heads):
                start, stop = max(tasks.start - k * count, 0), min(tasks.stop - k * count, count)
                if start < stop:
                    work(head, thread, slice(start, stop), slice(start * BLOCK, stop * BLOCK))

        self._helpers.share_out(take, count * len(heads), LEAST_SHARE)
        return count


@kernel
def forward_blocks(
    weights: Floats, layers: Ints, inputs: Floats, kept: Floats, outputs: Floats
) -> None:
    for block in range(len(kept)):
        own = inputs[block * BLOCK : (block + 1) * BLOCK]
        forward(weights, layers, own, kept[block])
        flat = outputs[block * BLOCK :].reshape(-1)
        for i in range(len(own) * outputs.shape[1]):
            flat[i] = kept[block, -1, i]


@kernel
def backward_blocks(
    weights: Floats,
    layers: Ints,
    inputs: Floats,
    kept: Floats,
    grads: Floats,
    kept_grads: Floats,
    gradients: Floats,
) -> None:
    for block in range(len(kept)):
        start, stop = block * BLOCK, (block + 1) * BLOCK
        own, flat = inputs[start:stop], grads[start:].reshape(-1)
        for i in range(len(own) * grads.shape[1]):
            kept_grads[-1, i] = flat[i]
        backward(weights, layers, own, kept[block], kept_grads, gradients[block], grads[:0])
