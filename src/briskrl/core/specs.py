"""Plain descriptions of a policy's inputs, outputs and network. They are saved in checkpoints."""

import math
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct
from msgspec.structs import replace

from briskrl.core.ranges import Count, Natural, Stack, Widths

POLICY, VALUE = "policy", "value"
"""The head that an actor acts on, and the one whose output it records, if the model has it."""
ENCODER = "encoder"
"""The name of all the weights that come before the heads."""
COSTS, CRITIC_INPUTS = "costs", "critic_inputs"
"""Columns: each limited cost on the way into a row, and what only a critic is shown there."""
MOST_ROWS, MOST_SETS = 4096, 16
PRESENT = 1e-20
"""Stands for the first 0 of a real row that has no other number, so that it isn't padding."""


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


ActionKind = Literal["discrete", "multi-discrete", "continuous", "mixed"]


class ActionSpec(Struct, frozen=True):
    """An action is one index for each entry of `choices`, and then `continuous` real numbers."""

    choices: tuple[int, ...] = ()
    continuous: int = 0

    @property
    def size(self) -> int:
        return len(self.choices) + self.continuous

    @property
    def kind(self) -> ActionKind:
        if self.continuous:
            return "mixed" if self.choices else "continuous"
        return "discrete" if len(self.choices) == 1 else "multi-discrete"

    @property
    def outputs(self) -> int:
        """One for each choice, and one for each real number."""
        return sum(self.choices) + self.continuous


NetworkName = Literal[
    "mlp", "small", "medium", "board", "grid", "nature", "impala", "dfp", "custom"
]
Activation = Literal["tanh", "relu", "leaky_relu"]


class Head(Struct, frozen=True, kw_only=True):
    """A named stack of dense layers on the encoder's features."""

    name: str
    hidden: Widths
    outputs: Count
    activation: Activation = "tanh"
    norm: bool = False  # whether each hidden layer has a LayerNorm
    extra_inputs: Natural = 0  # after the features, as a critic takes an action
    output_gain: float = 1.0  # of the last layer's first weights
    hidden_bias: float = 0.0  # the other layers' first biases


class Column(Struct, frozen=True, kw_only=True):
    """An array that an algorithm adds to the record, with `size` numbers for each step."""

    name: str
    size: Count
    dtype: Literal["float32", "float64"] = "float32"
    is_input: bool = False  # whether the network is shown it, after the observation


class Rows(Struct, frozen=True):
    """A set within an observation's vector: rows end to end, of which those all 0 are padding."""

    start: Natural
    rows: Annotated[int, Meta(ge=1, le=MOST_ROWS)]
    columns: Count

    @property
    def span(self) -> slice:
        return slice(self.start, self.start + self.rows * self.columns)


class Sets(Struct, frozen=True):
    """With these, each head is a set network. No weight depends on how many rows there are."""

    each: Annotated[tuple[Rows, ...], Meta(min_length=1, max_length=MOST_SETS)]
    pointer: Natural | None = None  # the set whose rows are the policy's first choices
    unused: tuple[Natural, Natural] = (0, 0)  # where a mask is, since that grows with the rows


class ModelSpec(Struct, frozen=True, kw_only=True):
    """All that an engine is told of a network."""

    parts: tuple[Part, ...]
    network: NetworkName = "mlp"
    stack: Stack = 1
    differences: bool = False
    covers_edges: bool = False  # whether strided convolutions reach the last row and column
    encoder_norm: bool = False  # whether each plain layer of the encoder has a LayerNorm
    memory: Natural = 0  # LSTM units
    heads: Annotated[tuple[Head, ...], Meta(max_length=32)] = ()
    free_weights: Natural = 0  # learned numbers that depend on no input, such as log deviations
    first_free_weight: float = 0.0
    columns: Annotated[tuple[Column, ...], Meta(max_length=32)] = ()
    sets: Sets | None = None
    attention: bool = False  # among the rows of each set

    @property
    def pointed(self) -> Rows | None:
        sets = self.sets
        return None if not sets or sets.pointer is None else sets.each[sets.pointer]

    @property
    def features(self) -> int:
        """Numbers in one observation."""
        return sum(part.size for part in self.parts)

    @property
    def input_columns(self) -> list[Column]:
        return [column for column in self.columns if column.is_input]

    @property
    def inputs(self) -> int:
        return self.stack * self.features + sum(column.size for column in self.input_columns)

    def column_size(self, name: str) -> int:
        return next((column.size for column in self.columns if column.name == name), 0)

    @property
    def actors_record_values(self) -> bool:
        """Otherwise the learner works them out, with the costs' values and the critic's inputs."""
        return bool(self.head(VALUE)) and not any(map(self.column_size, (COSTS, CRITIC_INPUTS)))

    def head(self, name: str) -> Head | None:
        return next((head for head in self.heads if head.name == name), None)


class PolicySpec(ModelSpec, frozen=True, kw_only=True):
    """A network, and how its outputs become actions."""

    actions: ActionSpec
    distribution: Any = None  # a `core.distribution.Distribution`; random play has none

    def acts_like(self, other: "PolicySpec") -> bool:
        """Whether the same weights make the same policy. Their first values don't matter."""

        def trained(spec: PolicySpec) -> PolicySpec:
            heads = (replace(head, output_gain=1.0, hidden_bias=0.0) for head in spec.heads)
            return replace(spec, heads=tuple(heads), first_free_weight=0.0)

        return trained(self) == trained(other)


Optimizer = Literal["adam", "radam", "rmsprop", "rmsprop_tf", "rmsprop_centered"]


class OptimizerSpec(Struct, frozen=True):
    kind: Optimizer = "adam"
    epsilon: float = 1e-5
    max_grad_norm: float = math.inf
    rate_multiples: dict[str, float] = {}  # of the learning rate, for the heads named

    def with_multiple(self, head: str, multiple: float) -> "OptimizerSpec":
        return replace(self, rate_multiples=self.rate_multiples | {head: multiple})


ADAM_BETAS = (0.9, 0.999)
RMSPROP_DECAY = 0.99
CENTERED_DECAY = 0.95
