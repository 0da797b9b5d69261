"""The compiled engine's layers, with buffers for a batch. Weights are handed in at each call."""

import itertools
import math

import numpy as np

from briskrl.core.arrays import Array, Floats, Ints, aligned
from briskrl.core.specs import ENCODER
from briskrl.engines.architecture import Architecture
from briskrl.engines.compiled import cnn, mlp, products
from briskrl.engines.layers import LSTM, Conv, Dense, Layer

NO_GRADS: Floats = np.zeros((0, 0), np.float32)
_ACTIVATIONS = {None: mlp.LINEAR, "relu": mlp.RELU, "tanh": mlp.TANH}


def can_compile(architecture: Architecture) -> bool:
    """Dense layers on the inputs, or on one image's square and unpadded convolutions; any LSTM."""

    def has_kernel(layer: Layer) -> bool:
        if isinstance(layer, Conv):
            is_square = len({*layer.kernel}) == len({*layer.stride}) == 1
            return is_square and not any(layer.padding) and layer.activation == "relu"
        if isinstance(layer, LSTM):
            return True
        return isinstance(layer, Dense) and layer.activation in _ACTIVATIONS

    layers = (layer for part in architecture.parts.values() for layer in part)
    return not any(architecture.branches[1:]) and all(map(has_kernel, layers))


def table(architecture: Architecture, part: str) -> Ints:
    """A head or the encoder as `mlp` takes it. A convolution is a dense layer on patches."""
    placed = architecture.placed(part) if part in architecture.parts else ()
    return np.concatenate([np.zeros((0, 4), np.int64), *(_rows(*each) for each in placed)])


def _rows(offset: int, layer: Layer) -> Ints:
    if not isinstance(layer, Conv | Dense):
        return np.zeros((0, 4), np.int64)
    inputs, outputs = layer.inputs, layer.filters if isinstance(layer, Conv) else layer.outputs
    activation = _ACTIVATIONS[layer.activation]
    rows = [(offset, inputs, outputs, mlp.LINEAR if layer.norm else activation)]
    rows += [(offset + (inputs + 1) * outputs, 0, outputs, activation)] * layer.norm
    return np.array(rows, np.int64)


class Tower:
    """Dense layers. `by_row` is for acting; see `mlp.forward_by_row`."""

    def __init__(self, layers: Ints, capacity: int, by_row: bool = False) -> None:
        self.layers = layers
        self._forward = mlp.forward_by_row if by_row else mlp.forward
        size = 2 * len(layers) * capacity * layers[:, 2].max()
        self.kept, self.kept_grads = aligned(size, "float32").reshape(2, len(layers), -1)
        width = layers[-1, 2]
        self.outputs = self.kept[-1, : capacity * width].reshape(capacity, width)
        self.grads = self.kept_grads[-1, : capacity * width].reshape(capacity, width)

    def forward(self, weights: Floats, inputs: Floats) -> None:
        self.inputs = inputs
        self._forward(weights, self.layers, inputs, self.kept)

    def backward(self, weights: Floats, gradient: Floats, input_grads: Floats = NO_GRADS) -> None:
        """`input_grads` may be the inputs themselves, which are read first."""
        mlp.backward(
            weights, self.layers, self.inputs, self.kept, self.kept_grads, gradient, input_grads
        )


class _Patches:
    """Finds the distinct patches of one convolution's input."""

    def __init__(self, layer: Conv, words: int, capacity: int) -> None:
        self._shape = (words, *layer.sides, layer.kernel[0], layer.stride[0])
        self._index = np.zeros((capacity, math.prod(layer.output_sides)), np.uint32)
        self.most = self._index.size
        self._patches = np.zeros((self.most, words * math.prod(layer.kernel)), np.uint32)
        self._slots = np.zeros(4 * self.most, np.int32)

    def __call__(self, images: Array) -> tuple[Array, Array]:
        """Returns the patches, and which of them each cell has."""
        count = cnn.distinct_patches(images, self._shape, self._index, self._patches, self._slots)
        return self._patches[:count], self._index[: len(images)]


class Encoder:
    """A convolutional network, as a dense layer on each stage's distinct patches."""

    def __init__(self, architecture: Architecture, capacity: int, by_row: bool = False) -> None:
        *_, top = image_branch = architecture.branches[0]
        assert isinstance(top, Dense)
        convs = [layer for layer in image_branch if isinstance(layer, Conv)]
        placed = itertools.islice(architecture.placed(ENCODER), len(image_branch))
        stages = [_rows(offset, layer) for offset, layer in placed]
        self._patches = [
            _Patches(layer, 1 if depth else layer.channels, capacity)
            for depth, layer in enumerate(convs)
        ]
        # On many short rows, as patches are, the learner's product is much the quicker.
        self._towers = [
            Tower(stage, patches.most, by_row and not products.is_by_row(*stage[0, 1:3]))
            for stage, patches in zip(stages, self._patches, strict=False)
        ]
        self._towers.append(Tower(stages[-1], capacity, by_row))
        self._inputs = [
            aligned(len(tower.outputs) * tower.layers[0, 1], "float32").reshape(
                -1, tower.layers[0, 1]
            )
            for tower in self._towers[1:]
        ]
        self._beside = architecture.encoded - top.outputs  # inputs that pass the layers by

    def forward(self, weights: Floats, inputs: Floats) -> Floats:
        if not self._beside:
            return self._encode(weights, inputs)
        units = self._encode(weights, np.ascontiguousarray(inputs[:, : -self._beside]))
        return np.concatenate([units, inputs[:, -self._beside :]], axis=1)

    def _encode(self, weights: Floats, images: Floats) -> Floats:
        towers = self._towers
        patches, index = self._patches[0](images.view(np.uint32))
        towers[0].forward(weights, patches.view(np.float32))
        self._links = []  # for each stage after the first: its rows, and how many there are below
        for depth in range(1, len(towers)):
            below = len(patches)
            patches, index = self._patches[depth](index) if towers[depth + 1 :] else (index, index)
            inputs = self._inputs[depth - 1][: len(patches)]
            cnn.look_up(patches, towers[depth - 1].outputs, inputs)
            towers[depth].forward(weights, inputs)
            self._links.append((depth, patches, inputs, below))
        return towers[-1].outputs[: len(images)]

    def backward(self, weights: Floats, grads: Floats, gradient: Floats) -> None:
        towers = self._towers
        towers[-1].grads[: len(grads)] = grads[:, : -self._beside or None]
        for depth, patches, inputs, below in reversed(self._links):
            towers[depth].backward(weights, gradient, inputs)
            cnn.look_up_backward(patches, towers[depth - 1].grads[:below], inputs)
        towers[0].backward(weights, gradient)
