"""The seams between parts. Only `briskrl.run` knows which class stands behind each."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, Protocol

from briskrl.core.arrays import Array, Arrays, Bools, Doubles, Floats, Ints, Shapes, State
from briskrl.core.learning import (
    FutureLoss,
    FutureTargets,
    Loss,
    Minibatch,
    QLoss,
    QTargets,
    Status,
    Targets,
    Terms,
    Window,
    Windows,
)
from briskrl.core.rollout import Rollout, Steps


class Stateful(Protocol):
    def state(self) -> State:
        """All that `restore` needs. Its arrays may be live ones: save them before going on."""

    def restore(self, state: State) -> None: ...


class Environment(Stateful, Protocol):
    def seed(self, seed: int) -> None:
        """Restarts the stream from which the coming episodes draw their chance."""

    def reset(self) -> None: ...

    def step(self, action: list[float]) -> tuple[float, bool, bool]:
        """Returns the raw reward, `terminal` and `last`."""

    def show(self, rollout: Rollout, row: int, column: int) -> None:
        """Writes the current observation and legal-action mask."""

    def numbers(self) -> dict[str, float]:
        """The named numbers that it shows now, in its observation or its `info`."""

    def report(self) -> dict[str, float]:
        """The last value of each number that this episode's `info` has held."""

    def close(self) -> None: ...


class Network(Protocol):
    weights: Floats  # flat, and the only copy: writing to it changes the network

    def forward(
        self, inputs: Floats, head: Floats, value: Floats, memory: Floats, next_memory: Floats
    ) -> None:
        """Fills `head` (raw logits, or means and log deviations), `value` and `next_memory`."""


class Engine(Stateful, Protocol):
    """A network under training, with its optimiser."""

    def weights(self) -> Floats: ...

    def fit(
        self,
        rollout: Rollout,
        targets: Targets,
        minibatches: Sequence[Minibatch],
        loss: Loss,
        terms: Terms,
        rate: float,
    ) -> Doubles:
        """Makes one update for each minibatch, and returns a row of ENGINE_SIGNALS for each."""

    def gradient(
        self,
        rollout: Rollout,
        targets: Targets,
        minibatch: Minibatch,
        loss: Loss,
        terms: Terms,
        result: Floats,
    ) -> Doubles:
        """Fills `result`, which is like the weights. Returns ENGINE_SIGNALS, with a norm of 0."""

    def apply(self, gradient: Floats, rate: float) -> float:
        """Makes one update from another engine's gradient, and returns that gradient's norm."""

    def assess(self, rollout: Rollout, minibatch: Minibatch) -> tuple[Array, Array]:
        """For each cell, the log-probability of its action and its value, as they are now."""

    def divergence(self, rollout: Rollout, minibatches: Sequence[Minibatch]) -> float:
        """The mean KL divergence from the policy that acted to the current one."""


class QEngine(Stateful, Protocol):
    """A network of action values under training, with its optimiser and its target network."""

    def weights(self) -> Floats: ...

    def recall(self, steps: Steps, runs: Minibatch, target: bool) -> Floats:
        """The memory after each run of steps, from the one stored at its start."""

    def values(self, steps: Steps, minibatch: Minibatch, target: bool) -> Floats:
        """[cells, actions], by the online network or the `target` one."""

    def fit(
        self,
        steps: Steps,
        minibatch: Minibatch,
        targets: QTargets,
        loss: QLoss,
        huber: bool,
        rate: float,
        errors: Doubles,
    ) -> tuple[float, float, float]:
        """Makes one update and fills `errors`. Returns the loss, gradient norm and mean value."""

    def fit_each(
        self, steps: Steps, cells: Ints, targets: QTargets, loss: QLoss, huber: bool, rate: float
    ) -> Doubles:
        """As `fit`, for each row of `cells` and of the targets' values. All share the weights."""

    def sync(self, share: float) -> None:
        """Moves the target network this share of the way to the online one."""


class FutureEngine(Stateful, Protocol):
    """A network that predicts measurements, under training."""

    def weights(self) -> Floats: ...

    def fit(
        self, steps: Steps, cells: Ints, targets: FutureTargets, loss: FutureLoss, rate: float
    ) -> tuple[float, float]:
        """Makes one update. Returns the loss and the gradient's norm."""


class Buffer(Steps, Stateful, Protocol):
    """A replay. Its arrays mean what a rollout's do."""

    mask: Bools
    reward: Floats
    last: Bools
    terminal: Bools
    measurement: Doubles
    written: Ints  # for each column, the number of its newest row, counted from the start
    episodes: int

    @property
    def steps(self) -> int: ...

    def add(self, rollout: Rollout, errors: Doubles | None) -> None: ...

    def sample(self, count: int, window: Window, importance: float) -> Windows: ...

    def prioritize(self, starts: Ints, errors: Doubles) -> None: ...

    # Its `state` leaves out the rows, which are saved a block at a time: `width` columns from
    # `first`, and the rows numbered from `start` up to `stop`.

    def news(self, since: Ints) -> Iterator[tuple[int, int, int, int]]:
        """The blocks that have changed since `written` was `since`."""

    def copy_out(self, first: int, width: int, start: int, stop: int) -> Arrays: ...

    def copy_in(self, first: int, stop: int, block: Arrays) -> None: ...

    def clear(self) -> None:
        """Undoes `copy_in`."""

    def holds(self, first: int, width: int, row: int) -> bool: ...


class Store(Protocol):
    """Where the rollouts go, for an algorithm that learns from old ones."""

    replay: Buffer

    def add(self, rollout: Rollout) -> None:
        """Comes first for every rollout, even one that is not then learned from."""

    def status(self, steps: int, episodes: int, env: int) -> Status:
        """For an episode of the stored rollout, which brought the run to these counts."""

    def refill(self) -> None:
        """Is told that the replay was lost."""


class Algorithm(Stateful, Protocol):
    signals: tuple[str, ...]

    @property
    def store(self) -> Store | None: ...

    def learn(self, rollout: Rollout, steps: int) -> Doubles:
        """Returns a row of `signals` for each update made. `steps` came before this rollout."""

    def parameters(self) -> Arrays:
        """What an actor needs to act as the policy now would."""


class ActorPostprocess(Protocol):
    """What an algorithm has its actors do after each rollout. It comes back as `extras`."""

    def shapes(self) -> Shapes: ...

    def work(self, rollout: Rollout, arrays: Arrays) -> None:
        """`arrays` holds the order, and room for the results."""


class Worker(Protocol):
    """What a pool runs: something that fills arrays on an order."""

    def state(self) -> State: ...

    def restore(self, state: State) -> int:
        """Takes its own share of all the workers' state. Returns how many parts it had to renew."""

    def shapes(self) -> Shapes: ...

    def work(self, arrays: Arrays) -> Any:
        """Returns a small report."""

    def close(self) -> None: ...


WorkerFactory = Callable[[int], Worker]
"""Is told how many times the worker has died before."""


class Pool(Protocol):
    size: int
    has_inline: bool  # whether worker 0 runs in this process
    events: list[str]  # each time that a worker was replaced, and why

    def wait_until_ready(self) -> None: ...

    def state(self) -> State:
        """Each worker's, as a list under "workers"."""

    def restore(self, state: State) -> int:
        """Gives every worker the same `state`, and adds up what they return."""

    def order(self, worker: int, inputs: Arrays) -> None:
        """Copies `inputs` into the worker's next free slot, and asks it to work on that slot."""

    def next(self) -> tuple[int, Arrays, Any]:
        """Waits for an order to be done: the worker, its slot and its report."""

    def close(self) -> None: ...
