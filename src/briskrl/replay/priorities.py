"""Drawing cells in proportion to their priority."""

import numpy as np

from briskrl.core.arrays import Doubles, Ints, aligned
from briskrl.replay import sum_tree
from briskrl.replay.sum_tree import FAN


class SumTree:
    def __init__(self, size: int) -> None:
        starts, nodes = [0], size
        while nodes > 1 or len(starts) == 1:
            nodes = -(-nodes // FAN)
            starts.append(starts[-1] + nodes * FAN)
        self._starts = np.array(starts, np.int64)
        self._tree: Doubles = aligned(starts[-1] + 1, "float64")
        self.leaves = self._tree[:size]

    def assign(self, leaves: Ints, values: Doubles) -> None:
        sum_tree.assign(self._tree, self._starts, leaves, values)

    def draw(self, count: int, rng: np.random.Generator) -> Ints:
        leaves = np.empty(count, np.int64)
        sum_tree.find(self._tree, self._starts, rng.random(count), leaves)
        return leaves
