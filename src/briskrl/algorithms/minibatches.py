"""Deals a rollout's steps into minibatches."""

import itertools

import numpy as np

from briskrl.core.arrays import Ints
from briskrl.core.model import Minibatch
from briskrl.core.rollout import Rollout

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
            order = rng.permutation(cells)
            pieces = [order[start:end] for start, end in cuts]
            dealt += map(Minibatch, map(np.sort, pieces) if total > _MOST_IN_CACHE else pieces)
    return dealt
