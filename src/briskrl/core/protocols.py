"""What the loop asks of environments, replays and pools."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, Protocol, runtime_checkable

from briskrl.core.arrays import Array, Arrays, Bools, Doubles, Ints, Shapes, State
from briskrl.core.rollout import Rollout


class Status(NamedTuple):
    """How an algorithm with a replay stood as an episode ended."""

    in_heatup: bool = False
    replay_steps: int = 0
    replay_episodes: int = 0
    epsilon: float = 0
    syncs: int = 0  # of the target network, so far


@runtime_checkable
class Stateful(Protocol):
    def state(self) -> State:
        """All that `restore` needs. Its arrays may be live ones: save them before going on."""

    def restore(self, state: State) -> None: ...


class Call(NamedTuple):
    """A method of the user's environment, with its arguments."""

    name: str
    args: tuple[Any, ...]
    kwargs: dict[str, Any]


class Baseline(Protocol):
    """The user's own rule. Each number is another copy of an environment, or another agent."""

    def reset(self, number: int) -> None: ...

    def act(self, number: int, observation: Any) -> Any:
        """Both are as the environment has them."""


class Environment(Stateful, Protocol):
    def seed(self, seed: int) -> None:
        """Restarts the stream from which the coming episodes draw their random numbers."""

    def reset(self) -> None: ...

    def step(self, action: list[float]) -> tuple[float, bool, bool]:
        """Returns the raw reward, `terminal` and `last`."""

    def show(self, rollout: Rollout, row: int, column: int) -> None:
        """Writes the current observation and legal-action mask."""

    def numbers(self) -> dict[str, float]:
        """The named numbers that it shows now, in its observation or its `info`."""

    def report(self) -> dict[str, float]:
        """The last value of each number that this episode's `info` has held."""

    def call(self, call: Call) -> Any: ...

    def close(self) -> None: ...


EnvWrapper = Callable[[Environment], Environment]


class Place(NamedTuple):
    """Where one array of an observation is stored."""

    part: int
    span: slice


class Goals(Protocol):
    """What hindsight needs of a goal environment."""

    achieved: Place
    desired: Place

    def rewards(self, achieved: Array, desired: Array) -> Doubles:
        """Raw, for rows of goals as they are stored."""

    def terminations(self, achieved: Array, desired: Array) -> Bools:
        """What `compute_terminated` says. All are false if there is none that works."""

    def relabelled(self, stored: Array, old: Doubles, new: Doubles) -> Doubles:
        """Stored rewards, in which the goal's raw part changes from `old` to `new`."""


class Buffer(Stateful, Protocol):
    """A replay, as it is saved.

    Its `state` leaves out the rows, which are saved a block at a time: `width` columns from
    `first`, and the rows numbered from `start` up to `stop`.
    """

    episode_step: Ints
    written: Ints  # for each column, the number of its newest row, counted from the start

    def news(self, since: Ints) -> Iterator[tuple[int, int, int, int]]:
        """The blocks that have changed since `written` was `since`."""

    def copy_out(self, first: int, width: int, start: int, stop: int) -> Arrays: ...

    def copy_in(self, first: int, stop: int, block: Arrays) -> None: ...

    def clear(self) -> None:
        """Undoes `copy_in` and `restore`."""

    def holds(self, first: int, width: int, row: int) -> bool: ...


@runtime_checkable
class Explorer(Protocol):
    """What sets the probability of a random action."""

    def parameters(self) -> Arrays:
        """For the actors: "epsilon"."""

    def status(self, steps: int, episodes: int, env: int) -> Status:
        """For an episode of the latest rollout, which brought the run to these counts."""


class ActorPostprocess(Protocol):
    """What an algorithm has its actors do after each rollout. It comes back as `extras`."""

    def shapes(self) -> Shapes: ...

    def work(self, rollout: Rollout, arrays: Arrays) -> None:
        """`arrays` holds the order, and space for the results."""


class Worker(Protocol):
    """What a pool runs: something that fills arrays on an order."""

    def state(self) -> State: ...

    def restore(self, state: State) -> int:
        """Takes its own share of all the workers' state. Returns how many parts it had to renew."""

    def shapes(self) -> Shapes: ...

    def work(self, arrays: Arrays) -> Any:
        """Returns a small report."""

    def call(self, message: Any) -> Any:
        """Any other request."""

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

    def call(self, message: Any) -> list[Any]:
        """Each worker's reply."""

    def repeat(self, topic: str, message: Any) -> None:
        """A worker that replaces a lost one is called with the latest message on each topic."""

    def close(self) -> None: ...
