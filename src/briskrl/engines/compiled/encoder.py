"""The layers below the heads, under training. Python drives them, a minibatch at a time."""

from collections.abc import Callable

import numpy as np

from briskrl.core.arrays import Floats, Ints
from briskrl.core.model import Minibatch, Steps
from briskrl.core.scaling import Scaling
from briskrl.core.specs import ENCODER
from briskrl.engines.architecture import Architecture
from briskrl.engines.compiled import grouped
from briskrl.engines.compiled.layers import Convolutions
from briskrl.engines.compiled.lstm import Recurrence
from briskrl.engines.inputs import Inputs
from briskrl.engines.layers import size_of
from briskrl.kernels.thread_pool import DISMISSED, ThreadPool

_SMALLEST_SHARE = 16  # images, below which a thread costs more than it saves


class Encoder:
    """Convolutions, an LSTM, both or neither, for up to `capacity` cells."""

    def __init__(
        self, architecture: Architecture, scaling: Scaling, capacity: int, pool: ThreadPool
    ) -> None:
        self.capacity = capacity
        self.recurrence = Recurrence(architecture, capacity) if architecture.lstm else None
        self._inputs = Inputs(architecture.spec, scaling)
        self._images = None
        if architecture.branches[0]:
            self._images = _ImageEncoder(architecture, scaling, capacity, pool)

    def forward(self, weights: Floats, steps: Steps, minibatch: Minibatch) -> Floats:
        """Returns the features, which the next call overwrites."""
        (cells, lengths, memory), images = minibatch, self._images
        features = images.forward(weights, steps, cells) if images else self._inputs(steps, cells)
        if not self.recurrence:
            return features
        lengths = np.ones(len(cells), np.int64) if lengths is None else lengths
        if memory is None:
            firsts = cells[lengths.cumsum() - lengths]
            memory = steps.memory.reshape(-1, steps.memory.shape[2])[firsts]
        return self.recurrence.forward(weights, features, lengths, memory)

    def backward(self, weights: Floats, grads: Floats, gradient: Floats) -> None:
        """`grads` are by the features of the last `forward`."""
        if self.recurrence:
            grads = self.recurrence.backward(weights, grads, gradient, goes_on=bool(self._images))
        if self._images:
            self._images.backward(weights, grads, gradient)


class _ImageEncoder:
    """Each thread convolves a shard of a minibatch's images, and they share the dense layer."""

    def __init__(
        self, architecture: Architecture, scaling: Scaling, capacity: int, pool: ThreadPool
    ) -> None:
        count = len(pool.bounds(capacity, _SMALLEST_SHARE)) - 1
        share = max(-(-capacity // count), min(capacity, 2 * _SMALLEST_SHARE))
        self._inputs = [Inputs(architecture.spec, scaling) for _ in range(count)]
        self._convolutions = [Convolutions(architecture, share) for _ in range(count)]
        first = self._convolutions[0]
        self._dense = grouped.allocate(first.dense_layers, first.cells, capacity, shards=count)
        self._pool = pool
        self._features = np.zeros((capacity, architecture.encoded), np.float32)
        offset, fan_in, self._units, _ = first.dense_layers[0].tolist()
        own = architecture.spans[ENCODER]
        end = offset + size_of(architecture.branches[0][-1])
        # Each shard has a gradient of its own for these: all but the dense layer's matrix.
        self._summed = slice(own.start, offset), slice(offset + fan_in * self._units, end)
        self._gradients = np.zeros((count - 1, end), np.float32)

    def forward(self, weights: Floats, steps: Steps, cells: Ints) -> Floats:
        self._bounds = bounds = np.array(self._pool.bounds(len(cells), _SMALLEST_SHARE))
        units = self._units
        has_other_inputs = self._features.shape[1] > units  # which follow the image's units

        def work(shard: int, part: slice, meetings: Ints) -> None:
            inputs = self._inputs[shard](steps, cells[part])
            convolutions = self._convolutions[shard]
            index, table = convolutions.forward(weights, inputs)
            grouped.forward(self._dense, weights, index, table, bounds, shard, meetings)
            if has_other_inputs:
                self._features[part, :units] = self._dense.outputs[part]
                self._features[part, units:] = inputs[:, convolutions.pixels :]

        self._together(work, len(cells))
        return (self._features if has_other_inputs else self._dense.outputs)[: len(cells)]

    def backward(self, weights: Floats, grads: Floats, gradient: Floats) -> None:
        dense, bounds, grads = self._dense, self._bounds, np.ascontiguousarray(grads)

        def work(shard: int, part: slice, meetings: Ints) -> None:
            own = self._gradients[shard - 1] if shard else gradient
            table_grads = self._convolutions[shard].table_grads
            grouped.backward(
                dense, weights, grads[part], gradient, own, table_grads, bounds, shard, meetings
            )
            self._convolutions[shard].backward(weights, own)

        self._together(work, len(grads))
        for theirs in self._gradients[: len(bounds) - 2]:
            for span in self._summed:
                gradient[span] += theirs[span]

    def _together(self, work: Callable[[int, slice, Ints], None], images: int) -> None:
        """No thread is left waiting for one that has failed, or that a signal has stopped."""
        meetings = np.zeros(1, np.int64)

        def take(shard: int, part: slice) -> None:
            try:
                work(shard, part, meetings)
            finally:
                meetings[0] = DISMISSED

        try:
            self._pool.share_out(take, images, _SMALLEST_SHARE)
        finally:
            meetings[0] = DISMISSED
