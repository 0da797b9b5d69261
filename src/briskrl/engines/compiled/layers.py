"""The compiled engine's layers, with buffers for a batch. Weights are handed in at each call."""

import itertools
import math

import numpy as np

from briskrl.core.arrays import Array, Floats, Ints, aligned
from briskrl.core.specs import ENCODER
from briskrl.engines.architecture import Architecture
from briskrl.engines.compiled import cnn
from briskrl.engines.layers import LSTM, Conv, Dense, Layer
from briskrl.kernels import matmul, mlp
from briskrl.kernels.simd import VECTOR

NO_ROWS: Floats = np.zeros((0, 0), np.float32)
_ACTIVATIONS = {None: mlp.LINEAR, "relu": mlp.RELU, "tanh": mlp.TANH}


def can_compile(architecture: Architecture) -> bool:
    """Dense layers on the inputs, or on one image's unpadded convolutions; any LSTM."""

    def has_kernel(layer: Layer) -> bool:
        if isinstance(layer, Conv):
            has_one_stride = len({*layer.stride}) == 1
            return has_one_stride and not any(layer.padding) and layer.activation == "relu"
        if isinstance(layer, LSTM):
            return True
        return isinstance(layer, Dense) and layer.activation in _ACTIVATIONS

    layers = (layer for part in architecture.parts.values() for layer in part)
    return not any(architecture.branches[1:]) and all(map(has_kernel, layers))


def head_table(architecture: Architecture, head: str, acts: bool = False) -> Ints:
    """As `mlp` takes it or, for a set network, as `sets` does."""
    layers, sets = table(architecture, head), architecture.spec.sets
    if not (sets and (network := architecture.set_networks.get(head))):
        return layers
    pointed = sets.pointer if network.pointer else -1
    context = len(layers) - sum(map(len, network.encoders)) - len(network.pointer)
    inputs = max(architecture.spec.inputs, *(span.stop for span in network.plain), 0)
    described = [
        (len(sets.each), inputs, architecture.spec.attention, len(network.plain)),
        (pointed, acts, 0, context),
        *((each.start, each.rows, 0, each.columns) for each in sets.each),
        *((span.start, span.stop, 0, 0) for span in network.plain),
    ]
    return np.vstack([np.array(described, np.int64), layers, [0, 0, architecture.outputs[head], 0]])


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


def new_activations(layers: Ints, rows: int, copies: int, least: int = 0) -> Floats:
    """[copies, layers, room]: what `mlp` needs for a batch of up to that many rows."""
    room = max(rows * layers[:, 2].max(), -(-least // VECTOR) * VECTOR)
    return aligned(copies * len(layers) * room, "float32").reshape(copies, len(layers), -1)


class MLP:
    """Dense layers that Python drives. `by_row` is for acting; see `mlp.forward_by_row`."""

    def __init__(self, layers: Ints, capacity: int, by_row: bool = False) -> None:
        self.layers = layers
        self._forward = mlp.forward_by_row if by_row else mlp.forward
        self._activations, self._grads = new_activations(layers, capacity, copies=2)
        width = layers[-1, 2]
        self.outputs: Floats = self._activations[-1, : capacity * width].reshape(capacity, width)
        self.grads = self._grads[-1, : capacity * width].reshape(capacity, width)

    def forward(self, weights: Floats, inputs: Floats) -> None:
        self._inputs = inputs
        self._forward(weights, self.layers, inputs, self._activations)

    def backward(self, weights: Floats, gradient: Floats, input_grads: Floats = NO_ROWS) -> None:
        """`input_grads` may be the inputs themselves, which are read first."""
        layers, inputs = self.layers, self._inputs
        mlp.backward(weights, layers, inputs, self._activations, self._grads, gradient, input_grads)


class _Patches:
    """Finds the distinct patches of one convolution's input."""

    def __init__(self, layer: Conv, words: int, capacity: int) -> None:
        self._shape = (words, *layer.sides, *layer.kernel, layer.stride[0])
        self._index = np.zeros((capacity, math.prod(layer.output_sides)), np.uint32)
        self.most = self._index.size
        self._patches = np.zeros((self.most, words * math.prod(layer.kernel)), np.uint32)
        self._slots = np.zeros(4 * self.most, np.int32)

    def __call__(self, images: Array) -> tuple[Array, Array]:
        """Returns the patches, and which of them each cell has."""
        count = cnn.distinct_patches(images, self._shape, self._index, self._patches, self._slots)
        return self._patches[:count], self._index[: len(images)]


class Convolutions:
    """An image's convolutions, each as a dense layer on the distinct patches of its input."""

    def __init__(self, architecture: Architecture, capacity: int, by_row: bool = False) -> None:
        image_branch = architecture.branches[0]
        convs = [layer for layer in image_branch if isinstance(layer, Conv)]
        placed = itertools.islice(architecture.placed(ENCODER), len(image_branch))
        *stages, self.dense_layers = (_rows(offset, layer) for offset, layer in placed)
        self.pixels = convs[0].channels * math.prod(convs[0].sides)
        self.cells = math.prod(convs[-1].output_sides)
        self._patches = [
            _Patches(layer, 1 if depth else layer.channels, capacity)
            for depth, layer in enumerate(convs)
        ]
        # On many short rows, as patches are, the learner's product is much the quicker.
        self._mlps = [
            MLP(stage, patches.most, by_row and not matmul.is_by_row(*stage[0, 1:3]))
            for stage, patches in zip(stages, self._patches, strict=True)
        ]
        self._inputs = [_input_buffer(stage) for stage in self._mlps[1:]]

    def forward(self, weights: Floats, inputs: Floats) -> tuple[Array, Floats]:
        """Each row of `inputs` starts with an image. Returns the output's index and its table."""
        mlps, images = self._mlps, np.ascontiguousarray(inputs[:, : self.pixels])
        patches, index = self._patches[0](images.view(np.uint32))
        mlps[0].forward(weights, patches.view(np.float32))
        self._links = []  # for each stage after the first: its rows, and how many there are below
        for depth in range(1, len(mlps)):
            below = len(patches)
            patches, index = self._patches[depth](index)
            rows = self._inputs[depth - 1][: len(patches)]
            cnn.look_up(patches, mlps[depth - 1].outputs, rows)
            mlps[depth].forward(weights, rows)
            self._links.append((depth, patches, rows, below))
        self.table_grads = mlps[-1].grads[: len(patches)]
        return index, mlps[-1].outputs[: len(patches)]

    def backward(self, weights: Floats, gradient: Floats) -> None:
        """The caller has filled `table_grads`."""
        mlps = self._mlps
        for depth, patches, rows, below in reversed(self._links):
            mlps[depth].backward(weights, gradient, rows)
            cnn.look_up_backward(patches, mlps[depth - 1].grads[:below], rows)
        mlps[0].backward(weights, gradient)


def _input_buffer(stage: MLP) -> Floats:
    rows, width = len(stage.outputs), stage.layers[0, 1]
    return aligned(rows * width, "float32").reshape(rows, width)


class ActingEncoder:
    """A convolutional network in which an image's result never depends on its batch."""

    def __init__(self, architecture: Architecture, capacity: int) -> None:
        self._convolutions = Convolutions(architecture, capacity, by_row=True)
        self._dense = MLP(self._convolutions.dense_layers, capacity, by_row=True)
        self._inputs = _input_buffer(self._dense)

    def forward(self, weights: Floats, inputs: Floats) -> Floats:
        """Inputs that follow the image pass the layers by."""
        rows, pixels = self._inputs[: len(inputs)], self._convolutions.pixels
        cnn.look_up(*self._convolutions.forward(weights, inputs), rows)
        self._dense.forward(weights, rows)
        units = self._dense.outputs[: len(inputs)]
        if inputs.shape[1] == pixels:
            return units
        return np.concatenate([units, inputs[:, pixels:]], axis=1)
