"""The shapes of the plain convolutional networks, which both engines build."""

import math
from typing import NamedTuple

from briskrl.core.specs import ModelSpec

Pair = tuple[int, int]


class Convolution(NamedTuple):
    channels: int
    sides: Pair
    filters: int
    kernel: Pair
    stride: Pair
    padding: Pair = (0, 0)

    @property
    def output_sides(self) -> Pair:
        down, across = (
            (side + 2 * padding - kernel) // stride + 1
            for side, kernel, stride, padding in zip(self.sides, *self[3:], strict=True)
        )
        return down, across


class ConvNet(NamedTuple):
    """Convolutions, a dense layer and maybe LayerNorm. A ReLU follows each stage."""

    layers: list[Convolution]
    units: int
    has_norm: bool
    beside: int = 0  # inputs after the image, which are passed on after its units

    @property
    def outputs(self) -> int:
        return self.units + self.beside

    @property
    def features(self) -> int:
        """What the dense layer is given."""
        return math.prod(self.layers[-1].output_sides) * self.layers[-1].filters


def small(shape: tuple[int, ...]) -> ConvNet:
    """At least two convolutions, which halve the image until it is small."""
    channels, sides = shape[0], (shape[1], shape[2])
    layers: list[Convolution] = []
    while len(layers) < 2 or math.prod(sides) > 100:
        # A short side is left as it is.
        (k0, s0, p0), (k1, s1, p1) = ((4, 2, 0) if side > 10 else (3, 1, 1) for side in sides)
        layers.append(Convolution(channels, sides, 16, (k0, k1), (s0, s1), (p0, p1)))
        channels, sides = layers[-1].filters, layers[-1].output_sides
    return ConvNet(layers, 256, has_norm=True)


def nature(shape: tuple[int, ...]) -> ConvNet:
    """Mnih et al. 2015."""
    channels, sides = shape[0], (shape[1], shape[2])
    layers = []
    for filters, kernel, stride in ((32, 8, 4), (64, 4, 2), (64, 3, 1)):
        layers.append(Convolution(channels, sides, filters, (kernel, kernel), (stride, stride)))
        channels, sides = filters, layers[-1].output_sides
    return ConvNet(layers, 512, has_norm=False)


SHAPES = {"small": small, "nature": nature}


def compilable(spec: ModelSpec) -> ConvNet | None:
    """The encoder, if it is one that the kernels can run: one image, square and unpadded layers."""
    image, *others = spec.parts
    if spec.network not in SHAPES or any(part.is_image for part in others):
        return None
    channels, *sides = image.shape
    net = SHAPES[spec.network]((spec.stack * channels, *sides))
    net = net._replace(beside=spec.inputs - spec.stack * image.size)
    is_plain = all(len({*c.kernel}) == len({*c.stride}) == 1 for c in net.layers)
    return net if is_plain and not any(any(c.padding) for c in net.layers) else None
