"""A sum tree with eight children to a node, so that each level costs one cache line.

`tree` holds the levels end to end from the leaves up, and `starts` says where each begins. The last
level is the root. Both kernels take a whole batch through a level at a time, so that its reads
from memory overlap.
"""

import numpy as np

from briskrl.core.arrays import Doubles, Ints, aligned
from briskrl.kernels.jit import kernel

FAN = 8
u64 = np.uint64  # an unsigned index needs no test for wrapping around


@kernel
def assign(tree: Doubles, starts: Ints, leaves: Ints, values: Doubles) -> None:
    """Sums are worked out afresh, not adjusted, so rounding never builds up."""
    for n in range(len(leaves)):
        tree[leaves[n]] = values[n]
    for level in range(1, len(starts)):
        for n in range(len(leaves)):
            node, total = leaves[n] >> 3 * level, 0.0
            for child in range(FAN):
                total += tree[starts[level - 1] + node * FAN + child]
            tree[starts[level] + node] = total


@kernel
def find(tree: Doubles, starts: Ints, shares: Doubles, leaves: Ints) -> None:
    """Finds the leaf at each share of the total, and uses `shares` up. None found is empty."""
    for n in range(len(leaves)):
        leaves[n] = 0
        shares[n] *= tree[starts[-1]]
    for level in range(len(starts) - 2, -1, -1):
        for n in range(len(leaves)):
            first, share = u64(starts[level] + leaves[n] * FAN), shares[n]
            chosen, passed, total = 0, 0.0, 0.0
            for child in range(FAN - 1):
                total += tree[first + u64(child)]
                chosen += total <= share
                passed = max(passed, total * (total <= share))  # a branch here is a coin toss
            # If rounding lets a share run off the end, the last child with any weight stands.
            while chosen and not tree[first + u64(chosen)] > 0:
                chosen -= 1
                passed -= tree[first + u64(chosen)]
            shares[n] = share - passed
            leaves[n] = leaves[n] * FAN + chosen


@kernel
def draw(tree: Doubles, starts: Ints, shares: Doubles, equal: int, leaves: Ints) -> None:
    """As `find`. If it is not 0, all the weight is in the first `equal` leaves, in equal parts.

    One of those is then tried directly, which is one read from memory and not one for each level.
    If it is empty, the rest of the share's digits pick another.
    """
    missed, count = np.empty(len(leaves), np.int64), 0
    for n in range(len(leaves)):
        place = shares[n] * equal if equal else shares[n]
        leaves[n] = min(int(place), max(equal - 1, 0))
        missed[count], shares[count] = n, place - leaves[n]
        count += not (equal and tree[u64(leaves[n])] > 0)
    found = np.empty(count, np.int64)
    find(tree, starts, shares, found)
    for k in range(count):
        leaves[missed[k]] = found[k]


class SumTree:
    def __init__(self, size: int) -> None:
        starts, nodes = [0], size
        while nodes > 1 or len(starts) == 1:
            nodes = -(-nodes // FAN)
            starts.append(starts[-1] + nodes * FAN)
        self.levels = np.array(starts, np.int64)
        self.nodes: Doubles = aligned(starts[-1] + 1, "float64")
        self.leaves = self.nodes[:size]

    def assign(self, leaves: Ints, values: Doubles) -> None:
        assign(self.nodes, self.levels, leaves, values)
