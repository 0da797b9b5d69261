"""Deals a rollout's steps into minibatches."""

import itertools

import numpy as np

from briskrl.core.arrays import Doubles, Ints
from briskrl.core.model import Minibatch
from briskrl.core.rollout import Rollout
from briskrl.kernels.jit import kernel

u64 = np.uint64  # an unsigned index needs no test for wrapping around
_MOST_IN_CACHE = 8192  # steps, beyond which a minibatch is read faster in the rollout's order


def runs(rollout: Rollout, longest: int, columns: slice = slice(None)) -> list[Ints]:
    """Cuts the steps into unbroken runs, each within one episode and at most `longest` long."""
    places, rows = np.nonzero(~rollout.last[:-1, columns].T)
    cells = rows * rollout.width + places + (columns.start or 0)
    breaks = np.flatnonzero(np.diff(cells) != rollout.width) + 1
    return [
        stretch[start : start + longest]
        for stretch in np.split(cells, breaks)
        for start in range(0, len(stretch), longest)
    ]


def _end_to_end(pieces: list[Ints]) -> Minibatch:
    return Minibatch(np.concatenate(pieces), np.array([len(run) for run in pieces]))


def all_steps(rollout: Rollout, run_length: int = 32, columns: slice = slice(None)) -> Minibatch:
    """Every step of some columns. A network with memory gets runs of up to `run_length` steps."""
    if not rollout.spec.memory:
        rows, places = np.nonzero(~rollout.last[:-1, columns])
        return Minibatch(rows * rollout.width + places + (columns.start or 0))
    return _end_to_end(runs(rollout, run_length, columns))


def all_rows(rollout: Rollout) -> Minibatch:
    """Every cell, with those that only bootstrap. A run is one episode's part of a column."""
    cells = np.arange(rollout.episode_step.size).reshape(rollout.episode_step.shape).T.ravel()
    if not rollout.spec.memory:
        return Minibatch(cells)
    starts = np.flatnonzero((rollout.episode_step.take(cells) == 0) | (cells < rollout.width))
    return Minibatch(cells, np.diff(starts, append=len(cells)))


@kernel
def in_order(cells: Ints, count: int, draws: Doubles) -> Ints:
    """Shuffles them into `count` minibatches, end to end, within which they keep their order."""
    owners, places = np.empty(len(cells), np.int32), np.empty(count, np.int64)
    for k in range(count):
        places[k] = len(cells) * k // count
        for n in range(places[k], len(cells) * (k + 1) // count):  # Fisher and Yates, inside out
            other = u64(draws[n] * (n + 1))
            owners[n] = owners[other]
            owners[other] = k
    order = np.empty_like(cells)
    for n in range(len(cells)):
        order[u64(places[u64(owners[n])])] = cells[n]
        places[u64(owners[n])] += 1
    return order


def deal(
    rollout: Rollout, count: int, epochs: int, rng: np.random.Generator, run_length: int = 32
) -> list[Minibatch]:
    """Each epoch is `count` shuffled minibatches of nearly equal size, so none is a tiny remainder.

    A network with memory gets whole runs of up to `run_length` steps.
    """
    units = runs(rollout, run_length) if rollout.spec.memory else []
    cells = rollout.steps()
    total = len(units) or len(cells)
    count = min(count, total)
    cuts = list(itertools.pairwise(total * k // count for k in range(count + 1)))
    dealt = []
    for _ in range(epochs):
        if units:
            shuffled = [units[i] for i in rng.permutation(total)]
            dealt += [_end_to_end(shuffled[start:end]) for start, end in cuts]
        else:
            is_large = total > _MOST_IN_CACHE
            order = (
                in_order(cells, count, rng.random(total)) if is_large else rng.permutation(cells)
            )
            dealt += [Minibatch(order[start:end]) for start, end in cuts]
    return dealt
