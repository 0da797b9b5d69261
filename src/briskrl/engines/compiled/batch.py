"""One minibatch's passes on the compiled engine. A model keeps one, and reuses its buffers."""

import numpy as np

from briskrl.core.arrays import Floats, Ints
from briskrl.core.model import Steps
from briskrl.core.scaling import Scaling
from briskrl.core.specs import ENCODER
from briskrl.engines.architecture import Architecture
from briskrl.engines.compiled.threaded import ThreadedEncoder
from briskrl.engines.compiled.towers import Tower, table
from briskrl.engines.inputs import Inputs
from briskrl.engines.optimizer_state import Trained


class CompiledBatch:
    """`open` runs the encoder. An objective runs heads and fills their grads. Then `backward`."""

    def __init__(
        self, architecture: Architecture, scaling: Scaling, gradient: Floats, threads: int
    ) -> None:
        self.inputs = Inputs(architecture.spec, scaling)
        self.towers: dict[str, Tower] = {}
        self._free = architecture.spec.free_weights
        self.free_grads = gradient[: self._free]
        self._architecture = architecture
        self._scaling = scaling
        self._gradient = gradient
        self._threads = threads
        self._encoder: ThreadedEncoder | None = None
        self._capacity = 0

    def open(self, weights: Floats, steps: Steps, cells: Ints, index: int = 0) -> None:
        if len(cells) > self._capacity:
            self.reserve(len(cells))
        self.index, self.cells, self._weights = index, cells, weights
        self._ran: dict[str, Tower] = {}
        if self._encoder:
            self._features = self._encoder.forward(weights, steps, cells)
        else:
            self._features = self.inputs(steps, cells)

    @property
    def free_weights(self) -> Floats:
        return self._weights[: self._free]

    def forward(self, head: str, extra: Floats | None = None) -> Tower:
        tower = self._ran[head] = self.towers[head]
        features = self._features
        inputs = features if extra is None else np.concatenate([features, extra], axis=1)
        tower.forward(self._weights, inputs)
        return tower

    def extra_grads(self, head: str) -> Floats:
        tower = self._ran.pop(head)
        grads = np.empty_like(tower.inputs)
        tower.backward(self._weights, self._gradient[:0], grads)
        return grads[:, self._architecture.features :]

    def backward(self, trained: Trained) -> None:
        """Writes the gradient of the heads that ran, and of the encoder if that is `trained`."""
        weights, gradient = self._weights, self._gradient
        if not self._encoder or (trained and ENCODER not in trained):
            for tower in self._ran.values():
                tower.backward(weights, gradient)
            return
        total = np.zeros_like(self._features)
        for tower in self._ran.values():
            grads = np.empty_like(tower.inputs)
            tower.backward(weights, gradient, grads)
            total += grads[:, : total.shape[1]]
        self._encoder.backward(weights, total, gradient)

    def reserve(self, capacity: int) -> None:
        if capacity <= self._capacity:
            return
        self._capacity, architecture = capacity, self._architecture
        self.towers = {
            name: Tower(table(architecture, name), capacity) for name in architecture.heads
        }
        if architecture.parts[ENCODER]:
            self._encoder = ThreadedEncoder(architecture, self._scaling, capacity, self._threads)
