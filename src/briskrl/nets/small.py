"""The small convolutional network: its shape, and a compiled forward pass for actors.

Between emulator steps PyTorch runs on cold caches, and takes several times as long to act.
"""

from typing import NamedTuple

import numpy as np

from briskrl.core.arrays import Floats
from briskrl.core.specs import ModelSpec
from briskrl.kernels import cnn, mlp
from briskrl.nets import flat

FILTERS, UNITS = 16, 256
Pair = tuple[int, int]


class Convolution(NamedTuple):
    channels: int
    sides: Pair
    kernel: Pair
    stride: Pair
    padding: Pair


def convolutions(shape: tuple[int, ...]) -> tuple[list[Convolution], int]:
    """At least two, which halve the image until it is small. Also returns the cells left."""
    channels, sides = shape[0], (shape[1], shape[2])
    layers: list[Convolution] = []
    while len(layers) < 2 or sides[0] * sides[1] > 100:
        # A short side is left as it is.
        (k0, s0, p0), (k1, s1, p1) = ((4, 2, 0) if side > 10 else (3, 1, 1) for side in sides)
        layers.append(Convolution(channels, sides, (k0, k1), (s0, s1), (p0, p1)))
        channels = FILTERS
        sides = ((sides[0] + 2 * p0 - k0) // s0 + 1, (sides[1] + 2 * p1 - k1) // s1 + 1)
    return layers, sides[0] * sides[1]


def _shape(spec: ModelSpec) -> tuple[int, ...]:
    channels, *sides = spec.parts[0].shape
    return spec.stack * channels, *sides


def can_act(spec: ModelSpec) -> bool:
    if spec.network != "small" or spec.memory or len(spec.parts) > 1:
        return False
    return all(layer.padding == (0, 0) for layer in convolutions(_shape(spec))[0])


class SmallNetwork:
    """Reads the same flat weights as the PyTorch network, which does the learning."""

    def __init__(self, spec: ModelSpec) -> None:
        layers, cells = convolutions(_shape(spec))
        offset, rows, room = spec.actions.continuous, [], 0
        for channels, (height, width), (size, _), (stride, _), _ in layers:
            rows.append((offset, channels, height, width, FILTERS, size, stride))
            offset += FILTERS * (size * size * channels + 1)
            room = max(room, height * width * max(channels * size * size, FILTERS) // stride**2)
        self._layers = np.array(rows, np.int64)
        *self._towers, size = flat.towers(spec, UNITS, offset + UNITS * (cells * FILTERS + 3))
        self.weights: Floats = np.zeros(size, np.float32)
        self._dense = self.weights[offset:]
        self._relu = spec.activation == "relu"
        self._maps = np.zeros((2, room), np.float32)
        self._scratch = flat.acting_scratch(spec)
        self._features = np.zeros((0, cells * FILTERS), np.float32)

    def forward(
        self, inputs: Floats, head: Floats, value: Floats, memory: Floats, next_memory: Floats
    ) -> None:
        if len(inputs) != len(self._features):
            self._features = np.zeros((len(inputs), self._features.shape[1]), np.float32)
            self._units = np.zeros((len(inputs), UNITS), np.float32)
        cnn.convolve(self.weights, self._layers, inputs, self._maps, self._features)
        cnn.dense_norm_relu(self._dense, self._features, self._units)
        policy, critic = self._towers
        mlp.act(self.weights, policy, critic, self._relu, self._units, self._scratch, head, value)
