"""Encoders: from an input matrix to features."""

import copy
from collections.abc import Callable

import torch
from torch import Tensor, nn

from briskrl.core.errors import InputError
from briskrl.core.specs import ModelSpec
from briskrl.nets.small import FILTERS, UNITS, convolutions
from briskrl.nets.torch_sparse import FirstConvolution

Shape = tuple[int, ...]
EncoderFactory = Callable[..., nn.Module]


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


def _dense(convolutions: list[nn.Module], shape: Shape, units: int) -> list[nn.Module]:
    features = nn.Sequential(*convolutions)(torch.zeros(1, *shape)).numel()
    return [*convolutions, _Flatten(), nn.Linear(features, units)]


def small(shape: Shape) -> nn.Module:
    layers: list[nn.Module] = []
    for channels, _, kernel, stride, padding in convolutions(shape)[0]:
        kind = nn.Conv2d if layers else FirstConvolution
        layers += [kind(channels, FILTERS, kernel, stride, padding), nn.ReLU(inplace=True)]
    return nn.Sequential(*_dense(layers, shape, UNITS), nn.LayerNorm(UNITS), nn.ReLU(inplace=True))


def nature(shape: Shape) -> nn.Module:
    """Mnih et al. 2015."""
    layers: list[nn.Module] = []
    for sizes in ((shape[0], 32, 8, 4), (32, 64, 4, 2), (64, 64, 3, 1)):
        layers += [(nn.Conv2d if layers else FirstConvolution)(*sizes), nn.ReLU(inplace=True)]
    return nn.Sequential(*_dense(layers, shape, 512), nn.ReLU(inplace=True))


def impala(shape: Shape) -> nn.Module:
    """The deep network of Espeholt et al. 2018."""
    layers: list[nn.Module] = []
    for before, channels in ((shape[0], 16), (16, 32), (32, 32)):
        kind = nn.Conv2d if layers else FirstConvolution
        layers += [kind(before, channels, 3, padding=1), nn.MaxPool2d(3, 2, padding=1)]
        layers += [_Residual(channels), _Residual(channels)]
    return nn.Sequential(*_dense([*layers, nn.ReLU()], shape, 256), nn.ReLU(inplace=True))


class Encoder(nn.Module):
    """Gives each image to a network of its own and joins the results with the vector part.

    A custom encoder gets all the parts instead. An MLP's encoder passes its input on.
    """

    def __init__(self, spec: ModelSpec, custom: EncoderFactory | None) -> None:
        super().__init__()
        self._shapes = [(spec.stack * part.shape[0], *part.shape[1:]) for part in spec.parts]
        self._sizes = [spec.stack * part.size for part in spec.parts]
        self._kind = spec.network
        self.branches = nn.ModuleList()
        if custom is None and spec.network != "mlp":
            build = {"small": small, "nature": nature, "impala": impala}[spec.network]
            self.branches.extend(build(s) if len(s) == 3 else nn.Identity() for s in self._shapes)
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
