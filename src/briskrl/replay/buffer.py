"""A ring of rollout rows, from which windows of consecutive steps are drawn."""

import itertools
import math
import weakref
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from briskrl.core.arrays import Array, Arrays, Bools, Doubles, Floats, Ints, Shapes, State, allocate
from briskrl.core.rollout import Rollout, require_sound
from briskrl.core.specs import PolicySpec
from briskrl.kernels.pointers import Packed
from briskrl.replay import ring
from briskrl.replay.sum_tree import SumTree

_TREE_BYTES = 10  # for a cell: its leaf, and its share of the nodes above
_BLOCK_BYTES = 2**24  # saving copies a block at a time, so it needs little memory
_LEAST_ERROR = 1e-6  # so that no step becomes impossible to draw


class Window(NamedTuple):
    """The shape of a replay's samples, in steps."""

    burn_in: int  # before the step that was drawn, to warm a memory up
    length: int  # to train on, from that step on
    ahead: int  # after those, for their targets


class Windows(NamedTuple):
    starts: Ints  # the cells that were drawn, which are column `burn_in` of `cells`
    cells: Ints  # [windows, burn_in + length + ahead]
    spans: Ints  # each one's first and final real column; the rest is padding
    weights: Doubles | None  # for importance sampling; None if all are 1

    def shares(self, minibatches: int) -> Doubles:
        """Of each window in its minibatch's loss. Each minibatch's largest weight counts as 1."""
        assert self.weights is not None
        each = self.weights.reshape(minibatches, -1)
        shares: Doubles = (each / each.max(1, keepdims=True)).ravel() / each.shape[1]
        return shares


def _shapes(spec: PolicySpec, rows: int, width: int) -> Shapes:
    return {
        name: ((rows, *shape[1:]), dtype)
        for name, (shape, dtype) in Rollout.shapes(spec, 0, width).items()
        if name not in ("log_prob", "head", "value")
    }


def bytes_per_step(spec: PolicySpec) -> int:
    shapes = _shapes(spec, 1, 1).values()
    return _TREE_BYTES + sum(math.prod(shape) * np.dtype(dtype).itemsize for shape, dtype in shapes)


def _level_runs(values: Sequence[object]) -> Iterator[slice]:
    """The stretches of equal values."""
    start = 0
    for _, run in itertools.groupby(values):
        yield slice(start, start := start + len(list(run)))


class Replay:
    """Laid out like a rollout, so networks read it in place, and each frame is stored once.

    An episode's final observation takes up a step of `capacity`. A step is drawn in proportion to
    its error to the power `exponent`, and a new one is given the largest priority yet seen.
    Windows start at every `stride`th step of an episode.
    """

    def __init__(
        self,
        spec: PolicySpec,
        capacity: int,
        width: int,
        exponent: float,
        rng: np.random.Generator,
        stride: int = 1,
    ) -> None:
        self._rows, self.history = capacity // width, spec.stack - 1
        self._arrays = arrays = allocate(_shapes(spec, self._rows, width))
        self.observations: list[Array] = [arrays[f"part{i}"] for i in range(len(spec.parts))]
        self.mask: Bools = arrays["mask"]
        self._choices = spec.actions.choices
        self.reward: Floats = arrays["reward"]
        self.episode_step: Ints = arrays["age"]
        self.last: Bools = arrays["last"]
        self.terminal: Bools = arrays["terminal"]
        self.memory: Floats = arrays["memory"]
        self.columns: Arrays = {column.name: arrays[column.name] for column in spec.columns}
        self.action: Floats = arrays["action"]
        self._filled = [name for name, array in arrays.items() if array.size]
        self._copies = weakref.WeakKeyDictionary[Rollout, Ints]()  # see `ring.add`

        self._exponent = exponent
        self._step_bytes = bytes_per_step(spec)
        self.rng = rng
        self._tree = SumTree(self.episode_step.size)
        self.written = np.zeros(width, np.int64)
        self._largest = np.ones(1)  # of the priorities
        self.episodes = 0  # whose endings are held
        flags, tree = (self.episode_step, self.last, self.written), self._tree
        shared = ring.Ring(*flags, self.history, stride, tree.nodes, tree.levels)
        self._ring = Packed(shared, ring.RING)
        self.address = self._ring.address  # as `ring`'s kernels take it

    @property
    def steps(self) -> int:
        """Held now."""
        return ring.count_steps(self.last, self.written) - self.episodes

    def add(self, rollout: Rollout, errors: Doubles | None = None) -> None:
        """`errors` has one for each cell but the final row's, if the actor worked them out."""
        priorities = self._largest if errors is None else self._priorities(errors.ravel())
        if (copies := self._copies.get(rollout)) is None:
            copies = self._copies[rollout] = self.copies_from(rollout)
        arriving = rollout.episode_step, rollout.last, copies, rollout.ends(), rollout.first
        self.episodes += ring.add(self.address, *arriving, priorities)

    def copies_from(self, rollout: Rollout) -> Ints:
        """As `ring.add` takes them."""
        copies = []
        for name in self._filled:
            stored, arriving = self._arrays[name], rollout.arrays[name][-rollout.length - 1 :]
            assert arriving.flags.c_contiguous
            assert (arriving.dtype, arriving.shape[2:]) == (stored.dtype, stored.shape[2:])
            copies.append((stored.ctypes.data, arriving.ctypes.data, stored[:1, :1].nbytes))
        return np.array(copies, np.int64)

    def sample(self, count: int, window: Window, importance: float = 0.0) -> Windows:
        """Weights are the inverse of priority to the power `importance`, and the largest is 1."""
        starts, spans = np.empty(count, np.int64), np.empty((count, 2), np.int64)
        cells, shares = np.empty((count, sum(window)), np.int64), self.rng.random(count)
        is_uniform = not self._exponent
        ring.draw(self.address, shares, is_uniform, window.burn_in, starts, cells, spans)
        if is_uniform:
            return Windows(starts, cells, spans, None)
        priorities = self._tree.leaves[starts]
        return Windows(starts, cells, spans, (priorities.min() / priorities) ** importance)

    def prioritize(self, starts: Ints, errors: Doubles) -> None:
        """Call before the next `add`, which may write over these cells."""
        self._tree.assign(starts, self._priorities(errors))

    def _priorities(self, errors: Doubles) -> Doubles:
        priorities = (np.abs(errors) + _LEAST_ERROR) ** self._exponent
        self._largest[0] = max(self._largest[0], priorities.max())
        return priorities

    def _span(self, start: int, stop: int) -> slice | Ints:
        """Where the rows with these numbers are."""
        first = start % self._rows
        if first + stop - start <= self._rows:
            return slice(first, first + stop - start)
        return np.arange(start, stop) % self._rows

    def news(self, since: Ints) -> Iterator[tuple[int, int, int, int]]:
        # The row that was newest has had its action filled in since.
        starts = np.maximum(since, self.written - self._rows + 1).tolist()
        spans = list(zip(starts, self.written.tolist(), strict=True))
        for part in _level_runs(spans):
            (start, newest), width = spans[part.start], part.stop - part.start
            height = max(1, _BLOCK_BYTES // (width * self._step_bytes))
            for top in range(start, newest + 1, height) if newest > start else ():
                yield part.start, width, top, min(top + height, newest + 1)

    def copy_out(self, first: int, width: int, start: int, stop: int) -> Arrays:
        place = (self._span(start, stop), slice(first, first + width))
        return {name: self._arrays[name][place] for name in self._filled}

    def copy_in(self, first: int, stop: int, block: Arrays) -> None:
        height, width = block["age"].shape
        require_sound(block, self._choices)
        for name in self._filled:
            self._arrays[name][self._span(stop - height, stop), first : first + width] = block[name]

    def clear(self) -> None:
        for array in (*self._arrays.values(), self._tree.nodes, self.written):
            array.fill(0)
        self.episodes = 0

    def holds(self, first: int, width: int, row: int) -> bool:
        return bool(row > self.written[first : first + width].min() - self._rows)

    def state(self) -> State:
        return {
            "priorities": self._tree.leaves,
            "written": self.written,
            "largest": float(self._largest[0]),
            "episodes": self.episodes,
            "generator": self.rng.bit_generator.state,
        }

    def restore(self, state: State) -> None:
        """Comes after `copy_in`."""
        priorities = state["priorities"].reshape(self.episode_step.size).astype(np.float64)
        if not (np.isfinite(priorities).all() and priorities.min() >= 0 <= state["written"].min()):
            raise ValueError("the replay's priorities or counts are impossible")
        self._tree.assign(np.arange(self.episode_step.size), priorities)
        self.written[:] = state["written"]
        self._largest[0], self.episodes = float(state["largest"]), int(state["episodes"])
        self.rng.bit_generator.state = state["generator"]
