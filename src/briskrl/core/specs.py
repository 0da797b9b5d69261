"""Plain descriptions of a policy's inputs, outputs and network. They are saved in checkpoints."""

import math
from typing import Literal

from msgspec import Struct


class Part(Struct, frozen=True):
    """One stored array of an observation: an image (channels, height, width), or a vector."""

    shape: tuple[int, ...]
    dtype: str
    one_hot: int = 0  # a vector's last entries, which are 0 or 1 and need no normalising

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def is_image(self) -> bool:
        return len(self.shape) == 3


class ActionSpec(Struct, frozen=True):
    """An action is one index for each entry of `choices`, or else `continuous` real numbers."""

    choices: tuple[int, ...] = ()
    continuous: int = 0

    @property
    def size(self) -> int:
        return len(self.choices) + self.continuous

    @property
    def outputs(self) -> int:
        """Width of the network's policy layer: logits, or means."""
        return sum(self.choices) + self.continuous

    @property
    def head(self) -> int:
        """Width of a stored distribution: log-probabilities, or means and then log deviations."""
        return sum(self.choices) + 2 * self.continuous


class ModelSpec(Struct, frozen=True):
    parts: tuple[Part, ...]
    actions: ActionSpec
    network: Literal["mlp", "small", "nature", "impala", "custom"] = "mlp"
    stack: int = 1
    differences: bool = False
    hidden: tuple[int, ...] = (64, 64)
    value_hidden: tuple[int, ...] = (64, 64)
    activation: Literal["tanh", "relu"] = "tanh"
    memory: int = 0  # LSTM units
    # With "q" the policy layers give action values. With "dueling" they give advantages.
    head: Literal["policy", "q", "dueling"] = "policy"

    @property
    def has_value(self) -> bool:
        return self.head != "q"

    @property
    def features(self) -> int:
        """Numbers in one observation."""
        return sum(part.size for part in self.parts)

    @property
    def inputs(self) -> int:
        return self.stack * self.features


Optimizer = Literal["adam", "rmsprop", "rmsprop_tf", "rmsprop_centered"]


class OptimizerSpec(Struct, frozen=True):
    kind: Optimizer = "adam"
    epsilon: float = 1e-5
    max_grad_norm: float = math.inf
    value_rate: float = 1.0  # the learning rate of the value layers, as a multiple of the policy's


ADAM_BETAS = (0.9, 0.999)
RMSPROP_DECAY = 0.99
CENTERED_DECAY = 0.95
ILLEGAL = -1e9
"""The logit of a masked action. Finite, so that its zero probability times its log is zero."""
