"""A compiled network's weights, and its forward pass for acting."""

import math

import numpy as np

from briskrl.core.arrays import Floats, Ints
from briskrl.core.specs import ModelSpec
from briskrl.engines.compiled import mlp
from briskrl.nets import flat
from briskrl.nets.compiled_layers import Encoder
from briskrl.nets.convolutions import compilable


def can_compile(spec: ModelSpec) -> bool:
    is_plain = not spec.memory and spec.activation != "leaky_relu"
    return is_plain and (spec.network == "mlp" or compilable(spec) is not None)


class CompiledNetwork:
    def __init__(self, spec: ModelSpec) -> None:
        self.spec = spec
        self.convnet = compilable(spec)
        self.layers = flat.layers(spec, self.convnet)
        self.weights: Floats = np.zeros(self.layers.size, np.float32)
        self._capacity = 0
        self._encoder: Encoder | None = None

    def initialize(self, source: np.random.Generator) -> None:
        """Draws what the PyTorch network draws."""
        layers, net = self.layers, self.convnet
        gains = (flat.POLICY_GAIN, flat.value_gain(self.spec), flat.HIDDEN_GAIN)
        for table, last in zip((layers.policy, layers.value, layers.encoder), gains, strict=True):
            for depth, (offset, fan_in, fan_out, _) in enumerate(table):
                gain = last if depth == len(table) - 1 else flat.HIDDEN_GAIN
                matrix = flat.orthogonal(fan_out, fan_in, gain, source)
                if net and table is layers.encoder and depth < len(net.layers):
                    taps = math.prod(net.layers[depth].kernel)
                    matrix = matrix.reshape(fan_out, -1, taps).swapaxes(1, 2)
                self.weights[offset : offset + matrix.size] = matrix.ravel()
        for offset, fan_in, fan_out, _ in (*layers.policy[:-1], *layers.value[:-1]):
            self.weights[offset + fan_in * fan_out :][:fan_out] = flat.hidden_bias(self.spec)
        if net and net.has_norm:
            self.weights[layers.policy[0, 0] - 2 * net.units :][: net.units] = 1

    def forward(
        self, inputs: Floats, head: Floats, value: Floats, memory: Floats, next_memory: Floats
    ) -> None:
        weights, policy, critic, kept = self.towers(len(inputs))
        if self._encoder:
            inputs = self._encoder.forward(weights, inputs)
        mlp.act(weights, policy, critic, inputs, kept, head, value)

    def towers(self, batch: int) -> tuple[Floats, Ints, Ints, Floats]:
        """What `kernels.mlp.act` needs of the network, for a batch of this size."""
        if batch > self._capacity:
            self._make_room(batch)
        # DFP's expectation stream is the same for every action, so acting has no use for it.
        critic = self.layers.value[: 0 if self.spec.future else None]
        return self.weights, self.layers.policy, critic, self._kept

    def _make_room(self, capacity: int) -> None:
        self._capacity = capacity
        widths = np.concatenate([self.layers.policy, self.layers.value])[:, 2]
        self._kept = np.zeros((len(widths), capacity * widths.max()), np.float32)
        if self.convnet:
            self._encoder = Encoder(self.convnet, self.layers.encoder, capacity, by_row=True)
