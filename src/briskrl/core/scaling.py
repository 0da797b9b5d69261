"""The numbers that take observations into a network, and values out of it."""

import numpy as np

from briskrl.core.arrays import Array, Doubles, Floats
from briskrl.core.specs import CRITIC_INPUTS, ModelSpec


class Scaling:
    """A network sees `(observation - shift) * scale`, clipped to `limit`, and its value output
    means `output * value[1] + value[0]`.

    All are views of `vector`, which travels with the weights. It is float64 so that a small signal
    on a large offset survives.
    """

    def __init__(self, spec: ModelSpec) -> None:
        self.vector: Doubles = np.zeros(self.size_for(spec))
        self.value = self.vector[:2]
        self.value[1] = 1.0
        self.parts: list[Doubles] = []  # for each part, the rows shift, scale and limit
        start = 2
        for part in spec.parts:
            rows = self.vector[start : start + 3 * part.size].reshape(3, part.size)
            rows[1] = 1 / 255 if part.is_image and part.dtype == "uint8" else 1.0
            rows[2] = np.inf
            self.parts.append(rows)
            start += 3 * part.size
        self.critic = self.vector[start:].reshape(3, -1)  # likewise, for the critic's own inputs
        self.critic[1], self.critic[2] = 1.0, np.inf

    @staticmethod
    def size_for(spec: ModelSpec) -> int:
        return 2 + 3 * (spec.features + spec.column_size(CRITIC_INPUTS))

    def critic_inputs(self, stored: Array) -> Floats:
        shift, scale, limit = self.critic
        scaled: Floats = ((stored - shift) * scale).clip(-limit, limit).astype(np.float32)
        return scaled
