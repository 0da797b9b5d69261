"""What both engines' optimisers keep, in one form, so that checkpoints move between them."""

import math
from collections import Counter

import numpy as np

from briskrl.core.arrays import Floats, State
from briskrl.core.specs import ADAM_BETAS, OptimizerSpec
from briskrl.engines.architecture import Architecture

ADAMS = ("adam", "radam")
_DWARFING = 1e12
Trained = tuple[str, ...]
"""The heads that an update moves, with "encoder" for the layers below. Empty is every weight."""


def first_moments(optimizer: OptimizerSpec, size: int) -> Floats:
    """The running mean and the running square of the gradient, before any update."""
    moments = np.zeros((2, size), np.float32)
    if optimizer.kind == "rmsprop_tf":
        moments[1] = 1.0
    return moments


def as_adam(optimizer: OptimizerSpec, rate: float, count: int) -> tuple[float, float]:
    """The rate and the epsilon with which Adam makes this optimiser's update number `count`.

    RAdam (Liu et al. 2020) lowers the rate while the squares are uncertain. At first it ignores
    them, as Adam does when its epsilon dwarfs them.
    """
    if optimizer.kind != "radam":
        return rate, optimizer.epsilon
    decay = ADAM_BETAS[1] ** count
    most = 2 / (1 - ADAM_BETAS[1]) - 1
    length = most - 2 * count * decay / (1 - decay)
    if length <= 5:
        return rate * _DWARFING, _DWARFING
    ratio = (length - 4) * (length - 2) * most / ((most - 4) * (most - 2) * length)
    return rate * math.sqrt(ratio), optimizer.epsilon


def stretches(
    architecture: Architecture, trained: Trained, multiples: dict[str, float]
) -> list[tuple[slice, float]]:
    """The fewest stretches of the vector that cover `trained`, with multiples of the rate."""
    merged: list[tuple[slice, float]] = []
    for name, span in {"": slice(0, architecture.spec.free_weights), **architecture.spans}.items():
        if span.start == span.stop or (trained and name not in trained):
            continue
        multiple = multiples.get(name, 1.0)
        if merged and (merged[-1][0].stop, merged[-1][1]) == (span.start, multiple):
            span = slice(merged.pop()[0].start, span.stop)
        merged.append((span, multiple))
    return merged


class UpdateCounts(Counter[Trained]):
    """Adam corrects each group of weights by the number of its own updates."""

    def state(self) -> State:
        groups = {" ".join(trained): count for trained, count in self.items() if trained}
        return {"updates": self[()]} | ({"group_updates": groups} if groups else {})

    def restore(self, state: State) -> None:
        self[()] = int(state["updates"])
        for names, count in state.get("group_updates", {}).items():
            self[tuple(names.split())] = int(count)
