"""Plain descriptions of a policy's inputs, outputs and network. They are saved in checkpoints."""

import math
from collections.abc import Mapping
from numbers import Real
from typing import Annotated, Literal

from msgspec import Meta, Struct

from briskrl.core.errors import InputError, unknown
from briskrl.core.ranges import Count, Natural, Stack, Widths

MOST_MEASUREMENTS = 64
REWARD = "reward"
"""The measurement that every environment has: the episode's reward so far."""


class Part(Struct, frozen=True):
    """One stored array of an observation: an image (channels, height, width), or a vector."""

    shape: tuple[Count, ...]
    dtype: str
    one_hot: Natural = 0  # a vector's last entries, which are 0 or 1 and need no normalising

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


class FutureSpec(Struct, frozen=True):
    """What DFP predicts for each action: [offsets, measurements] changes."""

    names: Annotated[tuple[str, ...], Meta(min_length=1)]
    goal: tuple[float, ...]  # the usual one
    time_weights: Annotated[tuple[float, ...], Meta(min_length=1)]
    takes_goal: bool = False  # whether the network is shown the goal, after the observation

    @property
    def size(self) -> int:
        return len(self.time_weights) * len(self.names)

    def weights(self, goal: Mapping[str, float]) -> tuple[float, ...]:
        """A goal as a vector. What it doesn't name counts for nothing."""
        weights = dict.fromkeys((name.lower() for name in self.names), 0.0)
        for name, weight in goal.items():
            if (key := str(name).strip().lower()) not in weights:
                raise unknown("measurement", str(name), self.names)
            if not (isinstance(weight, Real) and abs(float(weight)) < 1e30):
                raise InputError(f"the goal's weight for {name} must be a number: got {weight!r}.")
            weights[key] = float(weight)
        if not any(weights.values()):
            raise InputError(f"the goal needs a weight for one of: {', '.join(self.names)}.")
        # Only the proportions matter, and a network has seen no weight beyond 1.
        unit = max(1, *map(abs, weights.values())) if self.takes_goal else 1
        return tuple(weight / unit for weight in weights.values())


NetworkName = Literal["mlp", "small", "nature", "impala", "dfp", "custom"]
Activation = Literal["tanh", "relu", "leaky_relu"]
Head = Literal["policy", "q", "dueling", "future"]


class ModelSpec(Struct, frozen=True):
    parts: tuple[Part, ...]
    actions: ActionSpec
    network: NetworkName = "mlp"
    stack: Stack = 1
    differences: bool = False
    hidden: Widths = (64, 64)
    value_hidden: Widths = (64, 64)
    activation: Activation = "tanh"
    memory: Natural = 0  # LSTM units
    # With "q" the policy layers give action values. With "dueling" they give advantages.
    # With "future" they are the action stream, and the value layers the expectation stream.
    head: Head = "policy"
    future: FutureSpec | None = None

    @property
    def measurements(self) -> int:
        return len(self.future.names) if self.future else 0

    @property
    def goal_inputs(self) -> int:
        return self.measurements if self.future and self.future.takes_goal else 0

    @property
    def value_outputs(self) -> int:
        return self.future.size if self.future else 1

    @property
    def outputs(self) -> int:
        return self.actions.outputs * self.value_outputs

    @property
    def has_value(self) -> bool:
        return self.head != "q"

    @property
    def features(self) -> int:
        """Numbers in one observation."""
        return sum(part.size for part in self.parts)

    @property
    def inputs(self) -> int:
        return self.stack * self.features + self.goal_inputs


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
