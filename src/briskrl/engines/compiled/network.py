"""A compiled network that only acts."""

import numpy as np

from briskrl.core.arrays import Floats, Ints, aligned
from briskrl.core.specs import ENCODER, POLICY, VALUE
from briskrl.engines.architecture import Architecture
from briskrl.engines.compiled import lstm
from briskrl.engines.compiled.layers import MLP, ActingEncoder, head_table, new_activations, table
from briskrl.kernels import sets
from briskrl.kernels.jit import kernel
from briskrl.kernels.mlp import forward_by_row


@kernel
def act(
    weights: Floats,
    policy: Ints,
    critic: Ints,
    inputs: Floats,
    activations: Floats,
    head: Floats,
    value: Floats,
) -> None:
    """What is left of `head` after the policy's outputs gets the free weights, which come first."""
    forward_by_row(weights, policy, inputs, activations)
    last, outputs = len(policy) - 1, policy[-1, 2]
    for n in range(len(inputs)):
        for j in range(head.shape[1]):
            head[n, j] = activations[last, n * outputs + j] if j < outputs else weights[j - outputs]
    if len(critic):
        forward_by_row(weights, critic, inputs, activations)
        for n in range(len(inputs)):
            value[n] = activations[len(critic) - 1, n]


class CompiledNetwork:
    def __init__(self, architecture: Architecture) -> None:
        self.weights: Floats = aligned(architecture.size, "float32")
        self.policy, self.critic = table(architecture, POLICY), table(architecture, VALUE)
        if not architecture.spec.actors_record_values:
            self.critic = self.critic[:0]
        self.is_mlp = not (architecture.parts[ENCODER] or architecture.spec.sets)
        self._sets = {
            name: head_table(architecture, name, acts=True) for name in architecture.set_networks
        }
        self._architecture = architecture
        self._lstm = lstm.span_of(architecture) if architecture.lstm else None
        self._capacity = 0
        self._activations: Floats
        self._encoder: ActingEncoder | None = None
        self._mlps: dict[str, MLP] = {}

    def forward(
        self, inputs: Floats, outputs: Floats, value: Floats, memory: Floats, next_memory: Floats
    ) -> None:
        features = self.features(inputs, memory, next_memory)
        if not self._sets:
            act(self.weights, self.policy, self.critic, features, self._activations, outputs, value)
            return
        own = self.head(POLICY, features)
        outputs[:, : own.shape[1]] = own
        outputs[:, own.shape[1] :] = self.weights[: outputs.shape[1] - own.shape[1]]
        if len(self.critic):
            value[:] = self.head(VALUE, features)[:, 0]

    def features(self, inputs: Floats, memory: Floats, next_memory: Floats) -> Floats:
        self._reserve(len(inputs))
        encoded = self._encoder.forward(self.weights, inputs) if self._encoder else inputs
        if not self._lstm:
            return encoded
        features = np.empty((len(inputs), self._architecture.features), np.float32)
        lstm.step(self.weights[self._lstm], encoded, memory, next_memory, features)
        return features

    def head(self, name: str, inputs: Floats) -> Floats:
        if self._sets:
            outputs = np.empty((len(inputs), self._architecture.outputs[name]), np.float32)
            sets.forward(self.weights, self._sets[name], inputs, outputs.reshape(1, -1))
            return outputs
        if name not in self._mlps or len(self._mlps[name].outputs) < len(inputs):
            self._mlps[name] = MLP(table(self._architecture, name), len(inputs))
        self._mlps[name].forward(self.weights, inputs)
        return self._mlps[name].outputs[: len(inputs)]

    def _reserve(self, batch: int) -> None:
        if batch > self._capacity:
            self._capacity = batch
            (self._activations,) = new_activations(np.vstack([self.policy, self.critic]), batch, 1)
            if self._architecture.branches[0]:
                self._encoder = ActingEncoder(self._architecture, batch)
