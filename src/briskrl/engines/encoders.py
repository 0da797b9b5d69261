"""The built-in encoders, each as a list of layers for one input of a given shape."""

import functools
import math
from collections.abc import Callable
from itertools import pairwise

from briskrl.engines.layers import Activate, Conv, Dense, Layer, MaxPool, Pad, Residual

Shape = tuple[int, ...]

NATURE_SMALLEST_SIDE = 36
_MOST_CELLS = 256
_NATURE = ((32, 8, 4), (64, 4, 2), (64, 3, 1))  # filters, kernel and stride


def _halving_kernel(side: int, covers_edges: bool) -> int:
    """At a stride of 2, a kernel of 4 never reaches the last line of an odd side."""
    return 4 + side % 2 * covers_edges


def small(shape: Shape, covers_edges: bool, later_filters: int = 16) -> list[Layer]:
    """At least two convolutions, which halve the image until it is small."""
    channels, sides = shape[0], (shape[1], shape[2])
    convs: list[Conv] = []
    while len(convs) < 2 or math.prod(sides) > 100:
        # A short side is left as it is.
        (k0, s0, p0), (k1, s1, p1) = (
            (_halving_kernel(side, covers_edges), 2, 0) if side > 10 else (3, 1, 1)
            for side in sides
        )
        filters = later_filters if convs else 16
        convs.append(
            Conv(channels, sides, filters, kernel=(k0, k1), stride=(s0, s1), padding=(p0, p1))
        )
        channels, sides = convs[-1].filters, convs[-1].output_sides
    return [*convs, Dense(convs[-1].outputs, 256, "relu", norm=True)]


def board(shape: Shape) -> list[Layer]:
    """One wide convolution, so that a pattern of pieces is learned once for the whole board."""
    side = min(4, *shape[1:])
    conv = Conv(shape[0], (shape[1], shape[2]), 64, (side, side))
    return [conv, Dense(conv.outputs, 128, "relu", norm=True)]


def grid(shape: Shape, covers_edges: bool) -> list[Layer]:
    """Young and Tian 2019. A large grid is halved, or the dense layer would take all the time."""
    sides = shape[1], shape[2]
    stride = 2 if math.prod(sides) > _MOST_CELLS else 1
    down, across = (
        min(side, _halving_kernel(side, covers_edges) if stride == 2 else 3) for side in sides
    )
    conv = Conv(shape[0], sides, 16, (down, across), (stride, stride))
    return [conv, Dense(conv.outputs, 128, "relu", norm=True)]


def nature(shape: Shape) -> list[Layer]:
    """Mnih et al. 2015."""
    channels, sides = shape[0], (shape[1], shape[2])
    convs = []
    for filters, kernel, stride in _NATURE:
        convs.append(Conv(channels, sides, filters, (kernel, kernel), (stride, stride)))
        channels, sides = filters, convs[-1].output_sides
    return [*convs, Dense(convs[-1].outputs, 512, "relu")]


def impala(shape: Shape) -> list[Layer]:
    """The deep network of Espeholt et al. 2018."""
    channels, sides = shape[0], (shape[1], shape[2])
    layers: list[Layer] = []
    for filters in (16, 32, 32):
        layers.append(Conv(channels, sides, filters, (3, 3), padding=(1, 1), activation=None))
        layers.append(MaxPool(kernel=3, stride=2, padding=1))
        channels, sides = filters, (-(-sides[0] // 2), -(-sides[1] // 2))
        conv = Conv(channels, sides, filters, (3, 3), padding=(1, 1))
        layers += [Residual(conv, conv._replace(activation=None))] * 2
    return [*layers, Activate("relu"), Dense(conv.outputs, 256, "relu")]


def dfp(shape: Shape) -> list[Layer]:
    """Dosovitskiy and Koltun 2017: the Nature network with "same" padding, or three layers."""
    if len(shape) < 3:
        return [Dense(a, b, "leaky_relu") for a, b in pairwise((*shape, 128, 128, 128))]
    channels, sides = shape[0], (shape[1], shape[2])
    layers: list[Layer] = []
    for filters, kernel, stride in _NATURE:
        down, across = (kernel - 1 - (side - 1) % stride for side in sides)
        padded = (sides[0] + down, sides[1] + across)
        conv = Conv(
            channels, padded, filters, (kernel, kernel), (stride, stride), activation="leaky_relu"
        )
        layers += [Pad(across // 2, -(-across // 2), down // 2, -(-down // 2)), conv]
        channels, sides = filters, conv.output_sides
    return [*layers, Dense(conv.outputs, 512, "leaky_relu")]


_HALVING: dict[str, Callable[[Shape, bool], list[Layer]]] = {
    "small": small,
    "medium": functools.partial(small, later_filters=32),
    "grid": grid,
}
_FIXED = {"board": board, "nature": nature, "impala": impala}


def branch(network: str, shape: Shape, covers_edges: bool) -> list[Layer]:
    """With no layers, the input is passed on as it is."""
    if network == "dfp":
        return dfp(shape)
    if len(shape) == 3 and network in _HALVING:
        return _HALVING[network](shape, covers_edges)
    return _FIXED[network](shape) if len(shape) == 3 and network in _FIXED else []
