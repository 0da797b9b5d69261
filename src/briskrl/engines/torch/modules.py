"""Layers as torch modules, and the encoder that is made of them."""

import copy
import functools
import math
from collections.abc import Callable, Iterator, Sequence

import torch
from torch import Tensor, nn

from briskrl.core.errors import InputError
from briskrl.core.specs import ModelSpec
from briskrl.engines.architecture import Architecture, input_shapes
from briskrl.engines.layers import Activate, Conv, Custom, Dense, Layer, MaxPool, Pad, Residual

EncoderFactory = Callable[..., nn.Module]

_ACTIVATIONS: dict[str, Callable[[], nn.Module]] = {
    "tanh": nn.Tanh,
    "relu": functools.partial(nn.ReLU, inplace=True),
    "leaky_relu": functools.partial(nn.LeakyReLU, 0.2),
}


class _ChannelsLast(nn.Module):
    def forward(self, images: Tensor) -> Tensor:
        return images.contiguous(memory_format=torch.channels_last)


class _Flatten(nn.Module):
    """In channels-last order, which needs no copy."""

    def forward(self, maps: Tensor) -> Tensor:
        return maps.permute(0, 2, 3, 1).flatten(1)


class _FilterNorm(nn.LayerNorm):
    def forward(self, input: Tensor) -> Tensor:
        return super().forward(input.permute(0, 2, 3, 1)).permute(0, 3, 1, 2)


class _Residual(nn.Module):
    def __init__(self, layer: Residual) -> None:
        super().__init__()
        self.body = nn.Sequential(*_modules(layer.first), *_modules(layer.second))

    def forward(self, maps: Tensor) -> Tensor:
        result: Tensor = maps + self.body(maps.relu())
        return result


def _modules(layer: Layer) -> Iterator[nn.Module]:
    match layer:
        case Dense():
            yield nn.Linear(layer.inputs, layer.outputs)
            if layer.norm:
                yield nn.LayerNorm(layer.outputs)
        case Conv():
            yield nn.Conv2d(
                layer.channels, layer.filters, layer.kernel, layer.stride, layer.padding
            )
            if layer.norm:
                yield _FilterNorm(layer.filters)
        case Residual():
            yield _Residual(layer)
        case Pad():
            yield nn.ZeroPad2d((layer.left, layer.right, layer.top, layer.bottom))
        case MaxPool():
            yield nn.MaxPool2d(layer.kernel, layer.stride, layer.padding)
    if isinstance(layer, Dense | Conv | Activate) and layer.activation:
        yield _ACTIVATIONS[layer.activation]()


def sequential(layers: Sequence[Layer]) -> nn.Sequential:
    """A list that takes an image ends in its only dense layer."""
    if all(isinstance(layer, Dense) for layer in layers):
        return nn.Sequential(*(module for layer in layers for module in _modules(layer)))
    maps = [module for layer in layers[:-1] for module in _modules(layer)]
    return nn.Sequential(_ChannelsLast(), *maps, _Flatten(), *_modules(layers[-1]))


class Encoder(nn.Module):
    """Gives each input to its branch, and joins the results. A custom encoder gets them all."""

    def __init__(self, spec: ModelSpec, custom: EncoderFactory | None) -> None:
        super().__init__()
        self._shapes, self._kind = input_shapes(spec), spec.network
        self.branches = nn.ModuleList()
        if custom is None:
            self.architecture = Architecture(spec)
            self.branches.extend(map(sequential, self.architecture.branches))
            return
        try:
            # A copy, since the learner and each actor must have weights of their own.
            made = custom if isinstance(custom, nn.Module) else custom(*self._shapes)
            self.branches.append(copy.deepcopy(made))
            with torch.no_grad():
                _, outputs = self.eval()(torch.zeros(2, spec.inputs)).shape
        except Exception as error:
            shapes = ", ".join(map(str, self._shapes))
            raise InputError(
                f"encoder({shapes}) must return a torch module that maps a batch of such inputs "
                f"to [batch, features], but: {type(error).__name__}: {error}"
            ) from error
        size = sum(parameter.numel() for parameter in self.parameters())
        self.architecture = Architecture(spec, Custom(size, outputs))

    def forward(self, inputs: Tensor) -> Tensor:
        if self._kind == "mlp":
            return inputs
        pieces = inputs.split_with_sizes([math.prod(shape) for shape in self._shapes], 1)
        parts = [piece.view(-1, *shape) for piece, shape in zip(pieces, self._shapes, strict=True)]
        if self._kind == "custom":
            features: Tensor = self.branches[0](*parts)
            return features
        encoded = [branch(part) for branch, part in zip(self.branches, parts, strict=True)]
        return encoded[0] if len(encoded) == 1 else torch.cat(encoded, 1)
