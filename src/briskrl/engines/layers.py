"""The kinds of layer. Each knows how many weights it has, and nothing of how it is computed."""

import math
from typing import NamedTuple

from briskrl.core.specs import Activation

Pair = tuple[int, int]
HIDDEN_GAIN = math.sqrt(2)


class Dense(NamedTuple):
    """Its weights are [outputs, inputs] and the biases; then LayerNorm's, if any."""

    inputs: int
    outputs: int
    activation: Activation | None
    norm: bool = False
    gain: float = HIDDEN_GAIN
    bias: float = 0.0

    @property
    def size(self) -> int:
        return (self.inputs + 1 + 2 * self.norm) * self.outputs


class Conv(NamedTuple):
    """Its weights are [filters, kernel height, kernel width, channels] and the biases.

    Then come those of any LayerNorm, which is over the filters at each place.
    """

    channels: int
    sides: Pair
    filters: int
    kernel: Pair
    stride: Pair = (1, 1)
    padding: Pair = (0, 0)
    activation: Activation | None = "relu"
    norm: bool = False

    @property
    def output_sides(self) -> Pair:
        down, across = (
            (self.sides[k] + 2 * self.padding[k] - self.kernel[k]) // self.stride[k] + 1
            for k in range(2)
        )
        return down, across

    @property
    def inputs(self) -> int:
        """Numbers in one patch."""
        return self.channels * math.prod(self.kernel)

    @property
    def outputs(self) -> int:
        return self.filters * math.prod(self.output_sides)

    @property
    def size(self) -> int:
        return (self.inputs + 1 + 2 * self.norm) * self.filters


class Residual(NamedTuple):
    """x + second(first(relu(x)))."""

    first: Conv
    second: Conv

    @property
    def size(self) -> int:
        return self.first.size + self.second.size


class Pad(NamedTuple):
    left: int
    right: int
    top: int
    bottom: int


class MaxPool(NamedTuple):
    kernel: int
    stride: int
    padding: int


class Activate(NamedTuple):
    activation: Activation


class LSTM(NamedTuple):
    """As PyTorch's: the matrix for the inputs, the one for the state, and a bias for each."""

    inputs: int
    outputs: int

    @property
    def size(self) -> int:
        return 4 * self.outputs * (self.inputs + self.outputs + 2)


class Custom(NamedTuple):
    """A user's own module, which only PyTorch can measure."""

    size: int
    outputs: int


Layer = Dense | Conv | Residual | Pad | MaxPool | Activate | LSTM | Custom


def size_of(layer: Layer) -> int:
    return 0 if isinstance(layer, Pad | MaxPool | Activate) else layer.size
