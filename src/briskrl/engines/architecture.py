"""A network as lists of layers, from which both engines build it, and its flat weight vector.

The vector holds the free weights, the encoder's branches, the LSTM and the heads, in that order.
"""

import math
from collections.abc import Iterator, Sequence
from itertools import chain, pairwise
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from briskrl.core.arrays import Floats
from briskrl.core.specs import ENCODER, POLICY, Head, ModelSpec
from briskrl.engines import encoders
from briskrl.engines.encoders import Shape
from briskrl.engines.layers import HIDDEN_GAIN, LSTM, Conv, Custom, Dense, Layer, Residual, size_of
from briskrl.kernels.attention import GATHERED, PROJECTED

_ROW_WIDTH, _ROW_UNIT = 64, 16  # if a head has no hidden layer; a multiple, as SIMD vectors need
_UNMEASURED = Custom(size=0, outputs=1)


def input_shapes(spec: ModelSpec) -> list[Shape]:
    """Of each stacked part of the observation, and then of each column that is an input."""
    shapes = [(spec.stack * part.shape[0], *part.shape[1:]) for part in spec.parts]
    return [*shapes, *((column.size,) for column in spec.input_columns)]


def _head_layers(head: Head, features: int) -> list[Dense]:
    widths = (features + head.extra_inputs, *head.hidden)
    hidden = [
        Dense(a, b, head.activation, norm=head.norm, bias=head.hidden_bias)
        for a, b in pairwise(widths)
    ]
    return [*hidden, Dense(widths[-1], head.outputs, None, gain=head.output_gain)]


class SetNetwork(NamedTuple):
    """DeepSets (Zaheer et al. 2017), with any pointer as in Vinyals et al. 2015."""

    encoders: list[list[Dense]]  # of each set's rows; any attention comes before the last
    plain: list[slice]  # the inputs that are in no set
    # On those, and then each set's mean, maximum and log count. For a pointer, its outputs are a
    # query and then the extra choices.
    context: list[Dense]
    pointer: list[Dense]  # a row's key, to which the query is added; and its score

    @classmethod
    def of(cls, spec: ModelSpec, head: Head) -> "SetNetwork":
        assert spec.sets
        width = -(-(head.hidden or (_ROW_WIDTH,))[0] // _ROW_UNIT) * _ROW_UNIT
        later = [Dense(width, width, "relu")]
        if spec.attention:
            later = [
                Dense(width, PROJECTED, None, gain=1.0),
                Dense(width + GATHERED, width, "relu"),
            ]
        encoders = [[Dense(x.columns, width, "relu"), *later] for x in spec.sets.each]
        gaps = sorted([spec.sets.unused, *((x.span.start, x.span.stop) for x in spec.sets.each)])
        edges = [0, *chain(*gaps), spec.inputs + head.extra_inputs]
        plain = [slice(a, b) for a, b in zip(edges[::2], edges[1::2], strict=True) if a < b]
        pooled = sum(span.stop - span.start for span in plain) + len(encoders) * (2 * width + 1)
        own, pointer = replace(head, extra_inputs=0), []
        if head.name == POLICY and (rows := spec.pointed):
            own = replace(own, outputs=width + head.outputs - rows.rows, output_gain=1.0)
            pointer = [Dense(width, width, None), Dense(width, 1, None, gain=head.output_gain)]
        return cls(encoders, plain, _head_layers(own, pooled), pointer)

    @property
    def layers(self) -> list[Dense]:
        return [*chain(*self.encoders), *self.context, *self.pointer]


def _normalized(layer: Layer) -> Layer:
    return layer._replace(norm=True) if isinstance(layer, Conv | Dense) else layer


class Architecture:
    """Each input has a branch of its own. The heads get all their outputs, and then the LSTM's."""

    def __init__(self, spec: ModelSpec, custom: Custom = _UNMEASURED) -> None:
        self.spec = spec
        self.shapes = input_shapes(spec)
        self.branches: list[list[Layer]] = [[custom]]
        encoded = custom.outputs
        if spec.network != "custom":
            self.branches = [
                encoders.branch(spec.network, shape, spec.covers_edges) for shape in self.shapes
            ]
            if spec.encoder_norm:
                self.branches = [[*map(_normalized, layers)] for layers in self.branches]
            encoded = sum(
                layers[-1].outputs if layers and isinstance(layers[-1], Dense) else math.prod(shape)
                for layers, shape in zip(self.branches, self.shapes, strict=True)
            )
        self.encoded = encoded
        self.lstm = LSTM(encoded, spec.memory) if spec.memory else None
        self.features = encoded + spec.memory
        self.set_networks = {x.name: SetNetwork.of(spec, x) for x in spec.heads if spec.sets}
        self.heads = {head.name: _head_layers(head, self.features) for head in spec.heads}
        self.heads |= {name: network.layers for name, network in self.set_networks.items()}
        self.outputs = {head.name: head.outputs for head in spec.heads}

        shared = [layer for layers in self.branches for layer in layers]
        self.parts: dict[str, Sequence[Layer]] = {
            ENCODER: [*shared, self.lstm] if self.lstm else shared,
            **self.heads,
        }
        self.size = spec.free_weights
        self.spans: dict[str, slice] = {}  # of the vector
        for name, layers in self.parts.items():
            self.spans[name] = slice(self.size, self.size + sum(map(size_of, layers)))
            self.size = self.spans[name].stop

    @property
    def passes(self) -> int:
        """Roughly, how often one input uses each weight. About a quarter serve a set's rows."""
        rows = max(each.rows for each in self.spec.sets.each) if self.spec.sets else 1
        return max(rows // 4, 1)

    @property
    def work(self) -> int:
        """Roughly, the multiplications in a pass over one input, but for convolutions."""
        return self.size * self.passes

    def placed(self, part: str) -> Iterator[tuple[int, Layer]]:
        """Each layer of a head or of the encoder, after the offset of its weights."""
        offset = self.spans[part].start
        for outer in self.parts[part]:
            for layer in outer if isinstance(outer, Residual) else (outer,):
                yield offset, layer
                offset += size_of(layer)

    def last_layer(self, head: str) -> tuple[slice, slice]:
        """Where its matrix and its biases are."""
        layer, end = self.heads[head][-1], self.spans[head].stop
        return slice(end - size_of(layer), end - layer.outputs), slice(end - layer.outputs, end)

    def initialize(self, weights: Floats, rng: np.random.Generator) -> None:
        """A custom encoder keeps the first weights that PyTorch gave it."""
        weights[: self.spec.free_weights] = self.spec.first_free_weight
        for offset, layer in (
            each for part in (*self.heads, ENCODER) for each in self.placed(part)
        ):
            own = weights[offset : offset + size_of(layer)]
            if isinstance(layer, Conv):
                matrix = orthogonal(layer.filters, layer.inputs, HIDDEN_GAIN, rng)
                channels_last = matrix.reshape(layer.filters, layer.channels, -1).swapaxes(1, 2)
                own[: matrix.size] = channels_last.ravel()
                own[matrix.size :] = np.repeat((0, 1, 0) if layer.norm else (0,), layer.filters)
            elif isinstance(layer, Dense):
                matrix = orthogonal(layer.outputs, layer.inputs, layer.gain, rng)
                own[: matrix.size] = matrix.ravel()
                vectors = (layer.bias, 1, 0) if layer.norm else (layer.bias,)
                own[matrix.size :] = np.repeat(vectors, layer.outputs)
            elif isinstance(layer, LSTM):
                own[:] = rng.uniform(-1, 1, len(own)) / math.sqrt(layer.outputs)


def orthogonal(rows: int, columns: int, gain: float, rng: np.random.Generator) -> Floats:
    """Saxe et al. 2014."""
    normal = rng.standard_normal((max(rows, columns), min(rows, columns)), np.float32)
    q, r = np.linalg.qr(normal)
    q *= gain * np.sign(np.diag(r))
    return np.ascontiguousarray(q.T if rows < columns else q, np.float32)
