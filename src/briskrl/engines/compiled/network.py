"""A compiled network that only acts."""

import numpy as np

from briskrl.core.arrays import Floats, aligned
from briskrl.core.specs import ENCODER, POLICY, VALUE
from briskrl.engines.architecture import Architecture
from briskrl.engines.compiled import lstm, mlp
from briskrl.engines.compiled.towers import ActingEncoder, Tower, table


class CompiledNetwork:
    def __init__(self, architecture: Architecture) -> None:
        self.weights: Floats = aligned(architecture.size, "float32")
        self.policy, self.critic = table(architecture, POLICY), table(architecture, VALUE)
        self.is_mlp = not architecture.parts[ENCODER]
        self._architecture = architecture
        self._lstm = lstm.span_of(architecture) if architecture.lstm else None
        self._capacity = 0
        self._encoder: ActingEncoder | None = None
        self._towers: dict[str, Tower] = {}

    def forward(
        self, inputs: Floats, outputs: Floats, value: Floats, memory: Floats, next_memory: Floats
    ) -> None:
        features = self.features(inputs, memory, next_memory)
        mlp.act(self.weights, self.policy, self.critic, features, self._kept, outputs, value)

    def features(self, inputs: Floats, memory: Floats, next_memory: Floats) -> Floats:
        self.buffer(len(inputs))
        encoded = self._encoder.forward(self.weights, inputs) if self._encoder else inputs
        if not self._lstm:
            return encoded
        features = np.empty((len(inputs), self._architecture.features), np.float32)
        lstm.step(self.weights[self._lstm], encoded, memory, next_memory, features)
        return features

    def head(self, name: str, inputs: Floats) -> Floats:
        if name not in self._towers or len(self._towers[name].outputs) < len(inputs):
            self._towers[name] = Tower(table(self._architecture, name), len(inputs))
        self._towers[name].forward(self.weights, inputs)
        return self._towers[name].outputs[: len(inputs)]

    def buffer(self, batch: int) -> Floats:
        """For the heads' activations."""
        if batch > self._capacity:
            self._capacity = batch
            widths = np.concatenate([self.policy, self.critic])[:, 2]
            self._kept: Floats = np.zeros((len(widths), batch * widths.max()), np.float32)
            if self._architecture.branches[0]:
                self._encoder = ActingEncoder(self._architecture, batch)
        return self._kept
