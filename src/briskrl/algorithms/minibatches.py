"""Deals a rollout's steps into minibatches."""

import itertools

import numpy as np

from briskrl.core.arrays import Ints
from briskrl.core.learning import Minibatch
from briskrl.core.rollout import Rollout


def runs(rollout: Rollout, longest: int) -> list[Ints]:
    """Cuts the steps into unbroken runs, each within one episode and at most `longest` long."""
    columns, rows = np.nonzero(~rollout.last[:-1].T)
    cells = rows * rollout.width + columns
    breaks = np.flatnonzero(np.diff(cells) != rollout.width) + 1
    return [
        stretch[start : start + longest]
        for stretch in np.split(cells, breaks)
        for start in range(0, len(stretch), longest)
    ]


def deal(
    rollout: Rollout, count: int, epochs: int, run_length: int, source: np.random.Generator
) -> list[Minibatch]:
    """Each epoch is `count` shuffled minibatches of nearly equal size, so none is a tiny remainder.

    A network with memory gets whole runs of up to `run_length` steps; 0 shuffles single steps.
    """
    units = runs(rollout, run_length) if run_length else []
    cells = rollout.steps()
    total = len(units) or len(cells)
    count = min(count, total)
    cuts = list(itertools.pairwise(total * k // count for k in range(count + 1)))
    dealt = []
    for _ in range(epochs):
        if units:
            shuffled = [units[i] for i in source.permutation(total)]
            for hand in (shuffled[start:end] for start, end in cuts):
                dealt.append(Minibatch(np.concatenate(hand), np.array([len(run) for run in hand])))
        else:
            order = source.permutation(cells)
            dealt += [Minibatch(order[start:end]) for start, end in cuts]
    return dealt
