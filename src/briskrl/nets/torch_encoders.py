"""Encoders: from an input matrix to features."""

import copy
import functools
import itertools
from collections.abc import Callable

import torch
from torch import Tensor, nn

from briskrl.core.errors import InputError
from briskrl.core.specs import ModelSpec
from briskrl.nets.convolutions import SHAPES, ConvNet, nature

Shape = tuple[int, ...]
EncoderFactory = Callable[..., nn.Module]


_ACTIVATIONS: dict[str, Callable[[], nn.Module]] = {
    "tanh": nn.Tanh,
    "relu": nn.ReLU,
    "leaky_relu": functools.partial(nn.LeakyReLU, 0.2),
}


def dense(widths: tuple[int, ...], activation: str) -> nn.Sequential:
    layers: list[nn.Module] = []
    for fan_in, fan_out in itertools.pairwise(widths):
        layers += [nn.Linear(fan_in, fan_out), _ACTIVATIONS[activation]()]
    return nn.Sequential(*layers)


class _ChannelsLast(nn.Module):
    def forward(self, images: Tensor) -> Tensor:
        return images.contiguous(memory_format=torch.channels_last)


class _Flatten(nn.Module):
    """In channels-last order, which needs no copy."""

    def forward(self, maps: Tensor) -> Tensor:
        return maps.permute(0, 2, 3, 1).flatten(1)


class _Residual(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.first = nn.Conv2d(channels, channels, 3, padding=1)
        self.second = nn.Conv2d(channels, channels, 3, padding=1)

    def forward(self, maps: Tensor) -> Tensor:
        result: Tensor = maps + self.second(self.first(maps.relu()).relu_())
        return result


def plain(net: ConvNet) -> nn.Module:
    layers: list[nn.Module] = []
    for channels, _, filters, kernel, stride, padding in net.layers:
        layers += [nn.Conv2d(channels, filters, kernel, stride, padding), nn.ReLU(inplace=True)]
    layers += [_Flatten(), nn.Linear(net.features, net.units)]
    norm = [nn.LayerNorm(net.units)] if net.has_norm else []
    return nn.Sequential(_ChannelsLast(), *layers, *norm, nn.ReLU(inplace=True))


def impala(shape: Shape) -> nn.Module:
    """The deep network of Espeholt et al. 2018."""
    layers: list[nn.Module] = [_ChannelsLast()]
    for before, channels in ((shape[0], 16), (16, 32), (32, 32)):
        layers += [nn.Conv2d(before, channels, 3, padding=1), nn.MaxPool2d(3, 2, padding=1)]
        layers += [_Residual(channels), _Residual(channels)]
    features = nn.Sequential(*layers)(torch.zeros(1, *shape)).numel()
    top = (_Flatten(), nn.Linear(features, 256), nn.ReLU(inplace=True))
    return nn.Sequential(*layers, nn.ReLU(), *top)


def dfp(shape: Shape) -> nn.Module:
    """Dosovitskiy and Koltun 2017: the Nature network with "same" padding, or three layers."""
    if len(shape) < 3:
        return dense((*shape, 128, 128, 128), "leaky_relu")
    net, sides = nature(shape), shape[1:]
    layers: list[nn.Module] = [_ChannelsLast()]
    for channels, _, filters, (kernel, _), (stride, _), _ in net.layers:
        down, across = (kernel - 1 - (side - 1) % stride for side in sides)
        layers.append(nn.ZeroPad2d((across // 2, -(-across // 2), down // 2, -(-down // 2))))
        layers += [nn.Conv2d(channels, filters, kernel, stride), _ACTIVATIONS["leaky_relu"]()]
        sides = tuple(-(-side // stride) for side in sides)
    top = dense((filters * sides[0] * sides[1], net.units), "leaky_relu")
    return nn.Sequential(*layers, _Flatten(), *top)


def _branch(network: str, shape: Shape) -> nn.Module:
    if network == "dfp":
        return dfp(shape)
    if len(shape) < 3:
        return nn.Identity()
    return impala(shape) if network == "impala" else plain(SHAPES[network](shape))


class Encoder(nn.Module):
    """Gives each image to a network of its own and joins the results with the vector part.

    A custom encoder gets all the parts instead. An MLP's encoder passes its input on.
    """

    def __init__(self, spec: ModelSpec, custom: EncoderFactory | None) -> None:
        super().__init__()
        self._shapes = [(spec.stack * part.shape[0], *part.shape[1:]) for part in spec.parts]
        self._sizes = [spec.stack * part.size for part in spec.parts]
        if spec.goal_inputs:
            self._shapes.append((spec.goal_inputs,))
            self._sizes.append(spec.goal_inputs)
        self._kind = spec.network
        self.branches = nn.ModuleList()
        if custom is None and spec.network != "mlp":
            self.branches.extend(_branch(spec.network, shape) for shape in self._shapes)
        try:
            if custom is not None:
                # A copy, since the learner and each actor must have weights of their own.
                made = custom if isinstance(custom, nn.Module) else custom(*self._shapes)
                self.branches.append(copy.deepcopy(made))
            with torch.no_grad():
                _, self.features = self.eval()(torch.zeros(2, spec.inputs)).shape
        except Exception as error:
            shapes = ", ".join(map(str, self._shapes))
            raise InputError(
                f"encoder({shapes}) must return a torch module that maps a batch of such inputs "
                f"to [batch, features], but: {type(error).__name__}: {error}"
            ) from error

    def forward(self, inputs: Tensor) -> Tensor:
        if self._kind == "mlp":
            return inputs
        parts = [
            part.view(-1, *shape)
            for part, shape in zip(
                inputs.split_with_sizes(self._sizes, 1), self._shapes, strict=True
            )
        ]
        if self._kind == "custom":
            features: Tensor = self.branches[0](*parts)
            return features
        encoded = [branch(part) for branch, part in zip(self.branches, parts, strict=True)]
        return encoded[0] if len(encoded) == 1 else torch.cat(encoded, 1)
