"""The one record that actors fill and learners read."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from briskrl.core.arrays import (
    Array,
    Arrays,
    Bools,
    Floats,
    Ints,
    Shapes,
    allocate,
    for_policy,
    of_policy,
)
from briskrl.core.specs import PolicySpec

_DECIDED = ("action", "log_prob", "head", "value")
"""The arrays that hold what the policy did. The rest hold what it was shown."""
AGAINST_RANDOM = "Against random"
"""In self-play, the key of an episode's `info` that flags the games which measure progress."""
SUM = "Sum/"
"""In an episode's `info`, it comes before a key whose values are added up over the episode."""
CANDIDATE = "Candidate"
"""In a race, the key for a candidate's number: in an episode's `info`, and among parameters."""


class Match(NamedTuple):
    """A game against an opponent."""

    seat: str
    outcome: int  # 1 for a win, 0 for a draw and -1 for a loss


class Episode(NamedTuple):
    row: int  # where it ended
    env: int
    length: int
    score: float  # raw, and for the whole game
    shaped: float  # after reward scaling and clipping
    info: dict[str, float]
    is_cut: bool = False  # by the trainer, and not by the environment
    is_progress: bool = True  # a game against its own past tells nothing of how good a policy is
    match: Match | None = None


class ByCell(NamedTuple):
    """Views of a rollout's arrays that a cell (row * width + column) indexes."""

    mask: Bools
    action: Floats
    head: Floats
    log_prob: Floats


class Rollout:
    """Time-major arrays, `length + 1` rows by `width` environments.

    Row t holds what an environment showed, and what the policy did about it. The last row only
    bootstraps, and becomes row 0 of the next rollout.

    An episode's final observation has a row of its own, marked `last`, whose action is never
    taken. A time limit is `last` alone, a real ending is `terminal` too, and a lost life is
    `terminal` alone.

    Columns that fill at their own pace stop short. The row that such a column stops at is marked
    `last`, so it bootstraps, and so is all the padding after it. See `ends`.

    Each observation is stored once. The observation arrays start with `history` extra rows, from
    which the stacks of the first rows are built.
    """

    def __init__(self, spec: PolicySpec, arrays: Arrays) -> None:
        self.arrays = {name: arrays[name] for name in self.shapes(spec, 0, 0)}
        self.observations: list[Array] = [arrays[f"part{i}"] for i in range(len(spec.parts))]
        self.mask: Bools = arrays["mask"]
        self.reward: Floats = arrays["reward"]  # received on the way into this row
        self.episode_step: Ints = arrays["age"]  # 0 marks an episode's first row
        self.last: Bools = arrays["last"]
        self.terminal: Bools = arrays["terminal"]
        self.memory: Floats = arrays["memory"]  # the recurrent state before this row is seen
        self.columns: Arrays = {column.name: arrays[column.name] for column in spec.columns}
        self.action: Floats = arrays["action"]  # indices too, which float32 holds exactly
        self.log_prob: Floats = arrays["log_prob"]
        self.head: Floats = arrays["head"]  # the distribution that the action was drawn from
        self.value: Floats = arrays["value"]

        self.spec = spec
        self.history = spec.stack - 1
        self.length = self.episode_step.shape[0] - 1
        self.width = self.episode_step.shape[1]
        self.extras = arrays  # with the order that it answers, and the results of any postprocess
        self.first = 0  # the number of its first environment
        self.version: float = 0  # how many updates the weights that acted had had
        self.episodes: list[Episode] = []
        shown = [
            array for name, array in self.arrays.items() if array.size and name not in _DECIDED
        ]
        self._opening = [array[: len(array) - self.length] for array in shown]
        self._closing = [array[self.length :] for array in shown]

    @staticmethod
    def shapes(spec: PolicySpec, length: int, width: int) -> Shapes:
        grid = (length + 1, width)
        return {
            **{
                f"part{i}": ((length + spec.stack, width, part.size), part.dtype)
                for i, part in enumerate(spec.parts)
            },
            "mask": ((*grid, sum(spec.actions.choices)), "bool"),
            "reward": (grid, "float32"),
            "age": (grid, "int64"),
            "last": (grid, "bool"),
            "terminal": (grid, "bool"),
            "memory": ((*grid, 2 * spec.memory), "float32"),
            **{column.name: ((*grid, column.size), column.dtype) for column in spec.columns},
            "action": ((*grid, spec.actions.size), "float32"),
            "log_prob": (grid, "float32"),
            "head": ((*grid, spec.distribution.stored if spec.distribution else 0), "float32"),
            "value": (grid, "float32"),
        }

    @classmethod
    def empty(cls, spec: PolicySpec, length: int, width: int) -> "Rollout":
        return cls(spec, allocate(cls.shapes(spec, length, width)))

    @functools.cached_property
    def by_cell(self) -> ByCell:
        count = self.episode_step.size
        return ByCell(
            mask=self.mask.reshape(count, self.mask.shape[2]),
            action=self.action.reshape(count, -1),
            head=self.head.reshape(count, -1),
            log_prob=self.log_prob.ravel(),
        )

    def steps(self) -> Ints:
        """The cells (row * width + column) in which an action was taken."""
        return (~self.last[:-1]).ravel().nonzero()[0]

    def count(self) -> int:
        """Of its `steps`."""
        return self.last[:-1].tobytes().count(0)

    def ends(self) -> Ints:
        """Each column's final row. Only padding has two `last` rows running."""
        if not (1 in self.last[-2].tobytes() and 1 in self.last[-1].tobytes()):  # `any` is slower
            return self._level_ends
        padding = np.logical_and.accumulate(self.last[::-1]).sum(0)
        ends: Ints = self.length + 1 - np.maximum(padding, 1)
        return ends

    @functools.cached_property
    def _level_ends(self) -> Ints:
        return np.full(self.width, self.length)

    def rows(self, first: int, final: int) -> "Rollout":
        """A view, in which row `final` only bootstraps."""
        beyond = self.length - final
        views = {name: array[first : len(array) - beyond] for name, array in self.arrays.items()}
        return Rollout(self.spec, views)

    def mask_padding(self, cells: Ints) -> None:
        """Under a pointer, a row that isn't there is no choice, unless there is no other."""
        if not (pointed := self.spec.pointed):
            return
        rows = self.observations[0].reshape(self.episode_step.size, -1)[cells, pointed.span]
        given = self.by_cell.mask[cells]
        legal = given.copy()
        legal[:, : pointed.rows] &= rows.reshape(len(cells), pointed.rows, -1).any(2)
        self.by_cell.mask[cells] = np.where(legal.any(1, keepdims=True), legal, given)

    def start_from(self, previous: "Rollout") -> None:
        """Makes what the last row of `previous` shows, with its history, row 0 of this one."""
        for mine, theirs in zip(self._opening, previous._closing, strict=True):
            mine[...] = theirs

    def join(self, pieces: Sequence["Rollout"]) -> None:
        """Fills this rollout with `pieces` side by side, as if one actor had collected them."""
        for name, array in self.arrays.items():
            np.concatenate([piece.arrays[name] for piece in pieces], axis=1, out=array)
        self.version = min(piece.version for piece in pieces)
        ended = (episode for piece in pieces for episode in piece.episodes)
        self.episodes = sorted(ended, key=lambda episode: (episode.row, episode.env))


def not_finite(rollout: Rollout, rows: int | None = None) -> tuple[int, int, str] | None:
    """The row and the column of the first observation that is not finite, and what is wrong."""
    for stored in rollout.observations:
        seen = stored[rollout.history :][:rows]
        if seen.dtype.kind == "f" and 0 in np.isfinite(seen).tobytes():
            t, b, index = np.argwhere(~np.isfinite(seen))[0].tolist()
            return t, b, f"element {index} of the observation is {seen[t, b, index]}."
    return None


def require_sound(arrays: Arrays, choices: tuple[int, ...]) -> None:
    """For steps from a file. Kernels index by episode steps and actions, and check no bounds.

    `choices` is how many each discrete part of an action has.
    """
    action = arrays["action"][..., : len(choices)]
    if arrays["age"].min() < 0 or not ((action >= 0) & (action < choices)).all():
        raise ValueError("a step has an impossible number or action")


def owner_of(parameters: Arrays) -> int:
    """The number of the candidate that these parameters belong to."""
    return int(parameters[CANDIDATE][0]) if CANDIDATE in parameters else 0


class Slots:
    """A pool hands the same few sets of arrays back and forth. This wraps each of them once."""

    def __init__(self, spec: PolicySpec, policy: int = 0) -> None:
        self._spec = spec
        self._policy = policy
        (self._marker,) = for_policy(policy, {"age": None})
        self._rollouts: dict[int, Rollout] = {}

    def __getitem__(self, arrays: Arrays) -> Rollout:
        key = id(arrays[self._marker])  # which its rollout keeps alive
        if key not in self._rollouts:
            self._rollouts[key] = Rollout(self._spec, of_policy(self._policy, arrays))
        return self._rollouts[key]
