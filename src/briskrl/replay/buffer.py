"""A ring of rollout rows, from which windows of consecutive steps are drawn."""

import math

import numpy as np

from briskrl.core.arrays import Array, Bools, Doubles, Floats, Ints, Shapes, State, allocate
from briskrl.core.learning import Window, Windows
from briskrl.core.rollout import Rollout
from briskrl.core.specs import ModelSpec
from briskrl.kernels import ring
from briskrl.replay.priorities import SumTree

_TREE_BYTES = 10  # for a cell: its leaf, and its share of the nodes above
_LEAST_ERROR = 1e-6  # so that no step becomes impossible to draw


def _shapes(spec: ModelSpec, rows: int, width: int) -> Shapes:
    return {
        name: ((rows, *shape[1:]), dtype)
        for name, (shape, dtype) in Rollout.shapes(spec, 0, width).items()
        if name not in ("log_prob", "head", "value")
    }


def bytes_per_step(spec: ModelSpec) -> int:
    shapes = _shapes(spec, 1, 1).values()
    return _TREE_BYTES + sum(math.prod(shape) * np.dtype(dtype).itemsize for shape, dtype in shapes)


class Replay:
    """Laid out like a rollout, so networks read it in place, and each frame is stored once.

    An episode's final observation takes up a step of `capacity`. A step is drawn in proportion to
    its error to the power `exponent`, and a new one is given the largest priority yet seen.
    Windows start at every `stride`th step of an episode.
    """

    def __init__(
        self,
        spec: ModelSpec,
        capacity: int,
        width: int,
        exponent: float,
        source: np.random.Generator,
        stride: int = 1,
    ) -> None:
        self._rows, self._history = capacity // width, spec.stack - 1
        self._arrays = arrays = allocate(_shapes(spec, self._rows, width))
        self.observations: list[Array] = [arrays[f"part{i}"] for i in range(len(spec.parts))]
        self.mask: Bools = arrays["mask"]
        self.reward: Floats = arrays["reward"]
        self.age: Ints = arrays["age"]
        self.last: Bools = arrays["last"]
        self.terminal: Bools = arrays["terminal"]
        self.memory: Floats = arrays["memory"]
        self.measurement: Doubles = arrays["measurement"]
        self.goal: Floats = arrays["goal"]
        self.action: Floats = arrays["action"]
        self._filled = [name for name, array in arrays.items() if array.size]

        self._exponent = exponent
        self._stride = stride
        self._source = source
        self._tree = SumTree(self.age.size)
        self._written = np.zeros(width, np.int64)  # for each column, the number of its newest row
        self._largest = 1.0
        self.episodes = 0  # whose endings are held
        self._ended = np.zeros(width, bool)  # whether each column's newest row is `last`

    @property
    def steps(self) -> int:
        """Held now."""
        rows = sum(min(written, self._rows - 1) for written in self._written.tolist())
        return rows - self.episodes + int(np.count_nonzero(self._ended))

    def add(self, rollout: Rollout, errors: Doubles | None = None) -> None:
        """`errors` has one for each cell but the final row's, if the actor worked them out."""
        length, first = rollout.length, rollout.first
        columns = slice(first, first + rollout.width)
        written = self._open(rollout, columns)
        priorities = np.full((length, rollout.width), self._largest)
        if errors is not None:
            priorities[:] = self._priorities(errors).reshape(length, -1)
        if self._stride > 1:
            priorities *= rollout.age[:-1] % self._stride == 0
        count = (length + 1 + self._history) * rollout.width
        cells, values = np.empty(count, np.int64), np.empty(count)
        place = (written, first, self._history)
        self.episodes += ring.admit(rollout.last, self.last, *place, priorities, cells, values)
        self._tree.assign(cells, values)

        start = written % self._rows
        rows: slice | Ints = slice(start, start + length + 1)
        if start + length >= self._rows:
            rows = np.arange(start, start + length + 1) % self._rows
        for name in self._filled:
            self._arrays[name][rows, columns] = rollout.arrays[name][-length - 1 :]
        self._written[columns], self._ended[columns] = written + length, rollout.last[-1]

    def sample(self, count: int, window: Window, importance: float = 0.0) -> Windows:
        """Weights are the inverse of priority to the power `importance`, and the largest is 1."""
        starts = self._tree.draw(count, self._source)
        cells, spans = np.empty((count, sum(window)), np.int64), np.empty((count, 2), np.int64)
        flags = (self.age, self.last, self._written)
        ring.windows(starts, *flags, self._history, window.burn_in, cells, spans)
        if not self._exponent:
            return Windows(starts, cells, spans, None)
        priorities = self._tree.leaves[starts]
        return Windows(starts, cells, spans, (priorities.min() / priorities) ** importance)

    def prioritize(self, starts: Ints, errors: Doubles) -> None:
        """Call before the next `add`, which may write over these cells."""
        self._tree.assign(starts, self._priorities(errors))

    def _priorities(self, errors: Doubles) -> Doubles:
        priorities = (np.abs(errors) + _LEAST_ERROR) ** self._exponent
        self._largest = max(self._largest, float(priorities.max()))
        return priorities

    def _open(self, rollout: Rollout, columns: slice) -> int:
        """Returns the number of the row that the rollout's first goes on.

        That is the newest row, which it repeats, unless the actor has been replaced. Then the
        broken episodes end there, as at a time limit.
        """
        written = int(self._written[columns.start])
        row = written % self._rows
        if not written or (self.age[row, columns] == rollout.age[0]).all():
            return written
        after = self.last[(row + 1) % self._rows, columns]
        self.episodes += int((~self.last[row, columns]).sum() - after.sum())
        self.last[row, columns] = True
        return written + 1

    def state(self) -> State:
        return {
            "arrays": self._arrays,
            "priorities": self._tree.leaves,
            "written": self._written,
            "largest": self._largest,
            "episodes": self.episodes,
            "generator": self._source.bit_generator.state,
        }

    def restore(self, state: State) -> None:
        for name, array in self._arrays.items():
            array[:] = state["arrays"][name]
        self._tree.assign(np.arange(self.age.size), state["priorities"])
        self._written[:] = state["written"]
        self._ended[:] = self.last[self._written % self._rows, np.arange(len(self._written))]
        self._largest, self.episodes = state["largest"], state["episodes"]
        self._source.bit_generator.state = state["generator"]
