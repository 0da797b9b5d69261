"""The seam between an algorithm and an engine: a model, and the objectives that it is fitted to.

An objective or a readout is written twice, side by side. The PyTorch engine gives a `Batch` to the
autograd code, and the compiled engine gives a `CompiledBatch` to the kernels.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, ClassVar, NamedTuple, Protocol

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

    index: int  # among the minibatches of this call to `fit`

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


class CompiledHead(Protocol):
    """Both arrays may have more rows than the minibatch has cells."""

    outputs: Floats
    grads: Floats  # of the loss by each output, for the objective to fill


class CompiledBatch(Protocol):
    """One minibatch on the compiled engine. Its arrays are reused by the next."""

    index: int
    cells: Ints
    free_grads: Floats

    @property
    def free_weights(self) -> Floats: ...

    def forward(self, head: str, extra: Floats | None = None) -> CompiledHead: ...

    def extra_grads(self, head: str) -> Floats:
        """Takes the head's `grads` back to its `extra` input, and to none of its weights."""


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
    loss_checksum: ClassVar[int]  # of the `loss` that `gradient` was written for

    def gradient(self, batch: CompiledBatch, signals: Doubles) -> None:
        """Runs the heads that `loss` runs, and fills their `grads` and the start of `signals`."""


class Readout(NamedTuple):
    """Numbers to work out from a network without training it, on either engine."""

    tensors: Callable[[Batch], Sequence[Tensor]]
    arrays: Callable[[CompiledBatch], Sequence[Array]]


class Model(Protocol):
    """A network under training, with its optimiser."""

    def weights(self) -> Floats: ...

    def forward(self, readout: Readout, steps: Steps, minibatch: Minibatch) -> Sequence[Array]:
        """The next call to this model or to its copy may overwrite the results."""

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

    def set_rate_multiple(self, head: str, multiple: float) -> None:
        """From now on, that head learns at this multiple of the rate. It is not saved."""

    def rescale_outputs(self, head: str, scale: float, shift: float) -> None:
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
