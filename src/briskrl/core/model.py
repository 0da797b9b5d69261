"""The seam between an algorithm and an engine: a model, and the objectives that it is fitted to.

An objective is written twice, side by side: a loss for PyTorch's autograd, and a kernel of its
gradient for the compiled engine. An update is a list of stages, which either engine runs.
"""

from __future__ import annotations

import linecache
import zlib
from collections.abc import Callable, Sequence
from types import FunctionType
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Protocol

from briskrl.core.arrays import Array, Arrays, Doubles, Floats, Ints, State

if TYPE_CHECKING:
    from torch import Tensor

GRAD_NORM = "Grads (unclipped)"


class Steps(Protocol):
    """What a network reads, by cell (row * width + column): a rollout, or a replay."""

    observations: list[Array]
    episode_step: Ints
    memory: Floats
    columns: Arrays


class Minibatch(NamedTuple):
    cells: Ints
    lengths: Ints | None = None  # with memory: `cells` is runs of steps, this long, end to end
    memory: Floats | None = None  # each run's first memory, in place of the stored one


class Batch(Protocol):
    """One minibatch under autograd. Every tensor has a row for each of its cells."""

    rows: slice  # its place in the cells of all its stage's minibatches, end to end

    @property
    def free_weights(self) -> Tensor: ...

    def output(self, head: str, extra: Tensor | None = None) -> Tensor:
        """Runs a head. `extra` is its input after the features, if it takes one."""

    def take(self, array: Array) -> Tensor:
        """The minibatch's cells, from an array that is laid out like the rollout."""

    def send(self, array: Array) -> Tensor:
        """An array as it is, on the model's device."""

    def keep(self, tensor: Tensor, out: Array) -> None:
        """Copies `tensor` to `out` once all the updates are made, so a GPU is waited for once."""


class _NoArguments(NamedTuple):
    unused: int = 0


class Call(NamedTuple):
    """A kernel, and the named tuple of arrays and numbers that is its last argument."""

    kernel: Callable[..., None]
    arguments: Any = _NoArguments()


class Objective(Protocol):
    """A loss, with the targets and coefficients of the updates at hand.

    It may name the heads that it `trains`, with "encoder" for the layers below them. Otherwise it
    trains every weight.
    """

    @property
    def signals(self) -> tuple[str, ...]: ...

    def loss(self, batch: Batch) -> Sequence[Tensor]:
        """One number for each of `signals`. The first is minimised."""


class CompiledObjective(Objective, Protocol):
    """It may have `extra`, its heads' input after the features, for all its cells end to end.
    Or it has `extra_by_cell`, with a row for each cell of the steps, for the heads that take it.

    It may also name `fixed_heads`, which its kernel runs itself and whose weights get no gradient.
    """

    loss_checksum: ClassVar[int]  # of the `loss` that `gradient` was written for

    @property
    def parts(self) -> tuple[tuple[str, ...], ...]:
        """The heads of each term of the loss. Threads may work on the terms side by side."""

    def gradient(self, cells: Ints, starts: Ints) -> Call:
        """Its kernel takes an `engines.compiled.shard.Shard`, and fills the grads and the signals.

        `cells` are those of all the minibatches, and `starts` says where each starts, and the end.
        """


Minibatches = Sequence[Minibatch] | Ints
"""One for each turn of a stage. An array has a row of cells for each."""
EVERY_UPDATE = range(2**62)


class Training(NamedTuple):
    """A stage that makes one step of the optimiser at each of its turns."""

    objective: Objective
    minibatches: Minibatches
    turns: range = EVERY_UPDATE  # the updates in which it runs, until it has no minibatch left
    target_rate: float = 0.0  # the share of the way that the copy of what it trains then moves
    target_turns: range = EVERY_UPDATE
    shards: int | None = None  # that a minibatch is cut into, for threads; or the engine chooses


class Inference(NamedTuple):
    """A stage that trains nothing. It runs heads, and a kernel works on their outputs.

    The kernel takes the outputs of some rows of a minibatch, as `Model.forward` gives them; the
    first row's place among all the stage's cells; and the number of the turn.
    """

    heads: tuple[str, ...]
    minibatches: Minibatches
    then: Call
    of_copy: bool = False  # whether the target network runs
    extra: Floats | None = None  # the heads' input after the features, for all the cells
    turns: range = EVERY_UPDATE
    shards: int | None = None


Stage = Training | Inference


class Updates(Protocol):
    """They may be made again, once their stages' arrays have been filled anew."""

    def __call__(
        self, steps: Steps, rates: Sequence[float], in_background: bool = False
    ) -> Callable[[], list[Doubles]]:
        """Begins them, with a rate for each `Training`. `in_background`, they go on meanwhile.

        The function that it returns completes them, and gives `fit`'s rows for each `Training`.
        """


class Model(Protocol):
    """A network under training, with its optimiser."""

    def weights(self) -> Floats: ...

    def forward(
        self,
        heads: tuple[str, ...],
        steps: Steps,
        minibatch: Minibatch,
        extra: Floats | None = None,
    ) -> Floats:
        """For each cell, the outputs of the heads side by side. Name them in the spec's order."""

    def final_memory(self, steps: Steps, runs: Minibatch) -> Floats:
        """The memory after each run of steps."""

    def backward(
        self, objective: Objective, steps: Steps, minibatch: Minibatch, gradient: Floats
    ) -> Doubles:
        """Fills `gradient`, which is like the weights, and returns the objective's signals."""

    def step(self, gradient: Floats, rate: float) -> float:
        """Makes one update, and returns the gradient's norm before clipping."""

    def fit(
        self, objective: Objective, steps: Steps, minibatches: Sequence[Minibatch], rate: float
    ) -> Doubles:
        """`backward` and `step` for each minibatch. A row holds its signals and then the norm."""

    def bind(self, stages: Sequence[Stage]) -> Updates:
        """In each update, the stages whose turn it is run in order."""

    def set_rate_multiple(self, head: str, multiple: float) -> None:
        """From now on, that head learns at this multiple of the rate. It is not saved."""

    def rescale_outputs(self, head: str, scale: Doubles | float, shift: Doubles | float) -> None:
        """Changes the head's last layer, so that it gives `output * scale + shift`."""

    def copy(self) -> Model:
        """The target network: it is never trained, and is saved with this model."""

    def update_copy(self, share: float) -> None:
        """Moves the copy this share of the way to this model."""

    def state(self) -> State: ...

    def restore(self, state: State) -> None: ...


class Network(Protocol):
    """A network that only acts."""

    weights: Floats  # flat, and the only copy: writing to it changes the network

    def forward(
        self, inputs: Floats, outputs: Floats, value: Floats, memory: Floats, next_memory: Floats
    ) -> None:
        """Fills `outputs` (the policy head's, then the free weights), `value` and `next_memory`."""

    def features(self, inputs: Floats, memory: Floats, next_memory: Floats) -> Floats:
        """What the heads take."""

    def head(self, name: str, inputs: Floats) -> Floats:
        """Quicker than `forward` on many rows, but may round otherwise. Its result is reused."""


def loss_checksum(objective: type) -> int:
    """Of the source of `loss`, and of the objective's methods and plain functions that it calls.

    A distribution has its own pair of `measure` methods, which only the tests hold equal.
    """
    checksum, functions = 0, [getattr(objective, "loss", None)]
    for function in functions:
        if not isinstance(function, FunctionType):
            continue
        code = function.__code__
        last = max(end or 0 for _, end, _, _ in code.co_positions())
        lines = linecache.getlines(code.co_filename)[code.co_firstlineno - 1 : last]
        checksum = zlib.crc32("".join(lines).encode(), checksum)
        for name in code.co_names:
            called = getattr(objective, name, function.__globals__.get(name))
            if isinstance(called, FunctionType) and called not in functions:
                functions.append(called)
    return checksum


def why_no_kernel(objective: type) -> str | None:
    """A kernel stands only for the loss that it was tested against. An edited one runs itself."""
    if not hasattr(objective, "gradient"):
        return f"{objective.__name__} has no gradient kernel"
    if getattr(objective, "loss_checksum", None) != loss_checksum(objective):
        return f"the loss of {objective.__name__} is not the one that its kernel was written for"
    return None
