"""A network that acts on many rows at once."""

from briskrl.core.arrays import Floats
from briskrl.core.model import Network
from briskrl.core.specs import POLICY, VALUE

_ROWS_AT_ONCE = 256  # which keeps a layer's outputs in the cache


class WideNetwork:
    """It takes the quickest route, on which a row's rounding may depend on the batch."""

    def __init__(self, network: Network, has_value: bool = False) -> None:
        self._has_value = has_value
        self.weights, self.features, self.head = network.weights, network.features, network.head

    def forward(
        self, inputs: Floats, outputs: Floats, value: Floats, memory: Floats, next_memory: Floats
    ) -> None:
        for start in range(0, len(inputs), _ROWS_AT_ONCE):
            rows = slice(start, start + _ROWS_AT_ONCE)
            features = self.features(inputs[rows], memory[rows], next_memory[rows])
            if self._has_value:
                value[rows] = self.head(VALUE, features)[:, 0]
            own = self.head(POLICY, features)
            outputs[rows, : own.shape[1]] = own
            outputs[rows, own.shape[1] :] = self.weights[: outputs.shape[1] - own.shape[1]]
