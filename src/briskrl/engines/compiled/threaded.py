"""A convolutional encoder on several threads."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from briskrl.core.arrays import Floats, Ints
from briskrl.core.model import Steps
from briskrl.core.scaling import Scaling
from briskrl.core.specs import ENCODER
from briskrl.engines.architecture import Architecture
from briskrl.engines.compiled.towers import Encoder
from briskrl.engines.inputs import Inputs

_SMALLEST_SHARE = 16  # images, below which a thread costs more than it saves


class ThreadedEncoder:
    """Shares a minibatch's images out among threads, each with its own encoder and gradient."""

    def __init__(
        self, architecture: Architecture, scaling: Scaling, capacity: int, threads: int
    ) -> None:
        count = max(1, min(threads, capacity // _SMALLEST_SHARE))
        share = max(-(-capacity // count), min(capacity, 2 * _SMALLEST_SHARE))
        self._inputs = [Inputs(architecture.spec, scaling) for _ in range(count)]
        self._encoders = [Encoder(architecture, share) for _ in range(count)]
        self._own = architecture.spans[ENCODER]
        self._gradients = np.zeros((count - 1, self._own.stop), np.float32)
        self._helpers = ThreadPoolExecutor(count)
        self._features = np.zeros((capacity, architecture.features), np.float32)

    def forward(self, weights: Floats, steps: Steps, cells: Ints) -> Floats:
        features = self._features[: len(cells)]

        def work(k: int, part: slice) -> None:
            features[part] = self._encoders[k].forward(weights, self._inputs[k](steps, cells[part]))

        self._share_out(work, len(cells))
        return features

    def backward(self, weights: Floats, grads: Floats, gradient: Floats) -> None:
        def work(k: int, part: slice) -> None:
            mine = self._gradients[k - 1] if k else gradient
            self._encoders[k].backward(weights, grads[part], mine)

        for theirs in self._gradients[: self._share_out(work, len(grads))]:
            gradient[self._own] += theirs[self._own]

    def _share_out(self, work: Callable[[int, slice], None], total: int) -> int:
        """Returns how many other threads took part."""
        share = -(-total // max(1, min(len(self._encoders), total // _SMALLEST_SHARE)))
        mine, *others = (slice(at, at + share) for at in range(0, total, share))
        jobs = [self._helpers.submit(work, *job) for job in enumerate(others, start=1)]
        work(0, mine)
        for job in jobs:
            job.result()
        return len(jobs)
