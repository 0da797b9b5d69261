"""A convolutional encoder on several threads."""

import numpy as np

from briskrl.core.arrays import Floats, Ints
from briskrl.core.model import Steps
from briskrl.core.scaling import Scaling
from briskrl.core.specs import ENCODER
from briskrl.engines.architecture import Architecture
from briskrl.engines.compiled.helpers import LEAST_WEIGHTS, Helpers
from briskrl.engines.compiled.towers import Encoder
from briskrl.engines.inputs import Inputs

_SMALLEST_SHARE = 16  # images, below which a thread costs more than it saves


class ThreadedEncoder:
    """Shares a minibatch's images out among threads, each with its own encoder and gradient."""

    def __init__(
        self, architecture: Architecture, scaling: Scaling, capacity: int, helpers: Helpers
    ) -> None:
        count = max(1, min(helpers.threads, capacity // _SMALLEST_SHARE))
        share = max(-(-capacity // count), min(capacity, 2 * _SMALLEST_SHARE))
        self._inputs = [Inputs(architecture.spec, scaling) for _ in range(count)]
        self._encoders = [Encoder(architecture, share) for _ in range(count)]
        self._own = architecture.spans[ENCODER]
        self._gradients = np.zeros((count - 1, self._own.stop), np.float32)
        self._helpers = helpers
        self._features = np.zeros((capacity, architecture.encoded), np.float32)

    def forward(self, weights: Floats, steps: Steps, cells: Ints) -> Floats:
        features = self._features[: len(cells)]

        def work(k: int, part: slice) -> None:
            features[part] = self._encoders[k].forward(weights, self._inputs[k](steps, cells[part]))

        self._helpers.share_out(work, len(cells), _SMALLEST_SHARE)
        return features

    def backward(self, weights: Floats, grads: Floats, gradient: Floats) -> None:
        def work(k: int, part: slice) -> None:
            mine = self._gradients[k - 1] if k else gradient
            self._encoders[k].backward(weights, grads[part], mine)

        def add(k: int, part: slice) -> None:
            for theirs in others:
                gradient[self._own][part] += theirs[self._own][part]

        shares = self._helpers.share_out(work, len(grads), _SMALLEST_SHARE)
        if len(others := self._gradients[: len(shares) - 1]):
            self._helpers.share_out(add, self._own.stop - self._own.start, LEAST_WEIGHTS)
