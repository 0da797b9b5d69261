"""One minibatch's passes on the compiled engine. A model keeps one, and reuses its buffers."""

import numpy as np

from briskrl.core.arrays import Floats
from briskrl.core.model import CompiledHead, Minibatch, Steps
from briskrl.core.scaling import Scaling
from briskrl.core.specs import ENCODER
from briskrl.engines.architecture import Architecture
from briskrl.engines.compiled.blocked import LEAST_BLOCKED, BlockedMLPs
from briskrl.engines.compiled.helpers import Helpers
from briskrl.engines.compiled.lstm import Recurrence
from briskrl.engines.compiled.threaded import ThreadedEncoder
from briskrl.engines.compiled.towers import Tower, table
from briskrl.engines.inputs import Inputs
from briskrl.engines.optimizer_state import Trained


class CompiledBatch:
    """`open` runs the encoder. An objective runs heads and fills their grads. Then `backward`."""

    def __init__(
        self, architecture: Architecture, scaling: Scaling, gradient: Floats, helpers: Helpers
    ) -> None:
        self.inputs = Inputs(architecture.spec, scaling)
        self.towers: dict[str, Tower] = {}
        self._free = architecture.spec.free_weights
        self.free_grads = gradient[: self._free]
        self._architecture = architecture
        self._scaling = scaling
        self._gradient = gradient
        self._helpers = helpers
        self._encoder: ThreadedEncoder | None = None
        self.recurrence: Recurrence | None = None
        self._blocked: BlockedMLPs | None = None
        self._capacity = 0

    def open(self, weights: Floats, steps: Steps, minibatch: Minibatch, index: int = 0) -> None:
        cells, lengths, memory = minibatch
        if len(cells) > self._capacity:
            self._reserve(len(cells))
        self.index, self.cells, self._weights = index, cells, weights
        self._ran: dict[str, None] = {}  # the heads, in order
        if self._encoder:
            self._features = self._encoder.forward(weights, steps, cells)
        else:
            self._features = self.inputs(steps, cells)
        if self.recurrence:
            lengths = np.ones(len(cells), np.int64) if lengths is None else lengths
            if memory is None:
                memory = steps.memory.reshape(-1, steps.memory.shape[2])[
                    cells[lengths.cumsum() - lengths]
                ]
            self._features = self.recurrence.forward(weights, self._features, lengths, memory)
        if self._blocked:
            self._blocked.forward(weights, self._features)

    @property
    def free_weights(self) -> Floats:
        return self._weights[: self._free]

    def forward(self, head: str, extra: Floats | None = None) -> CompiledHead:
        self._ran[head] = None
        if self._blocked:
            return self._blocked.heads[head]
        tower, features = self.towers[head], self._features
        inputs = features if extra is None else np.concatenate([features, extra], axis=1)
        tower.forward(self._weights, inputs)
        return tower

    def extra_grads(self, head: str) -> Floats:
        del self._ran[head]
        tower = self.towers[head]
        grads = np.empty_like(tower.inputs)
        tower.backward(self._weights, self._gradient[:0], grads)
        return grads[:, self._architecture.features :]

    def backward(self, trained: Trained) -> None:
        """Writes the gradient of the heads that ran, and of the encoder if that is `trained`."""
        weights, gradient = self._weights, self._gradient
        if self._blocked:
            self._blocked.backward(weights, self._ran, gradient)
            return
        towers = [self.towers[head] for head in self._ran]
        if not (self._encoder or self.recurrence) or (trained and ENCODER not in trained):
            for tower in towers:
                tower.backward(weights, gradient)
            return
        total = np.zeros_like(self._features)
        for tower in towers:
            grads = np.empty_like(tower.inputs)
            tower.backward(weights, gradient, grads)
            total += grads[:, : total.shape[1]]
        if self.recurrence:
            total = self.recurrence.backward(weights, total, gradient, goes_on=bool(self._encoder))
        if self._encoder:
            self._encoder.backward(weights, total, gradient)

    def _reserve(self, capacity: int) -> None:
        self._capacity, architecture = capacity, self._architecture
        is_plain = not any(head.extra_inputs for head in architecture.spec.heads)
        if is_plain and not architecture.parts[ENCODER] and capacity >= LEAST_BLOCKED:
            self._blocked = BlockedMLPs(architecture, capacity, self._helpers)
            return
        self.towers = {
            name: Tower(table(architecture, name), capacity) for name in architecture.heads
        }
        if architecture.lstm:
            self.recurrence = Recurrence(architecture, capacity)
        if architecture.branches[0]:
            self._encoder = ThreadedEncoder(architecture, self._scaling, capacity, self._helpers)
