"""What the collector asks of environments."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol, runtime_checkable

from briskrl.core.arrays import Ints, State
from briskrl.core.protocols import Call
from briskrl.core.rollout import Episode
from briskrl.envs.trajectory_writer import TrajectoryWriter


class Matchmaking(NamedTuple):
    """Who plays each agent. In the games that the two shares leave, our policies play all."""

    policies: Sequence[int]  # for each agent, its writer
    opponents: Sequence[int] = ()  # likewise, for the opposing policies
    opponent_share: float = 0.0  # of the games, in which those take every side but one
    random_share: float = 0.0  # or random players do


class VectorEnv(Protocol):
    """Some games, played side by side. Each agent of each game fills a column of one writer.

    A game is one environment, or one copy of a batch. An instance is one of the user's objects,
    and has an equal share of the games. Both are counted from 0 here. Rewards are written raw.
    """

    instances: list[int]  # their numbers in the whole run, from which their seeds derive
    games: int
    names: list[list[str]]  # of each writer's columns, for messages
    is_lockstep: bool  # whether every step writes a whole row
    step_cost: float  # of one step of a game that is evaluated, in steps of one environment
    finished: list[Episode]  # for the collector to take. `env` is the game.

    @property
    def lengths(self) -> Sequence[int] | Ints:
        """The steps of each game's episode so far, or 0 between two episodes."""

    def attach(self, writers: Sequence[TrajectoryWriter]) -> None:
        """There is one for each policy, and then one for each opposing policy."""

    def reset(self, instance: int, seed: int, episodes: range | None = None) -> None:
        """Starts afresh. Given `episodes`, it plays just those of an evaluation, one to a game."""

    def open(self) -> None:
        """The writers have begun a rollout. Marks the columns that were waiting to act as due."""

    def step(self) -> bool:
        """Takes the actions that were due, or resets, and writes at most one row in each column.

        Returns False, and does nothing, once the rollout is full.
        """

    def cut(self, games: Sequence[int]) -> None:
        """Ends those games' episodes as a time limit does. Comes straight after a step."""

    def state(self, instance: int) -> State | None:
        """None if its episodes can't be saved."""

    def restore(self, instance: int, state: State) -> None:
        """Comes after its writers' own. It may raise anything, and must then be reset."""

    def call(self, instance: int, call: Call) -> list[Any]: ...


@runtime_checkable
class Playable(Protocol):
    """A VectorEnv in lockstep whose step is a kernel, which a policy's own kernel can call."""

    def play(self, act: Callable[[int, int], int]) -> int:
        """Fills the rollout in one go, and returns what `act` does.

        That is given the addresses of the kernel and of its last argument. The others are the row
        to fill, and the first column and the one to stop at. Threads may take different columns.
        """


def place(number: object, step: int, episodes: range | None = None) -> str:
    if episodes is None:
        return f"environment {number}, step {step} of its episode"
    return f"evaluation episode {episodes.start + 1}, step {step}"
