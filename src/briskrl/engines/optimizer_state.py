"""What both engines' optimisers keep, in one form, so that checkpoints move between them."""

from collections import Counter

import numpy as np

from briskrl.core.arrays import Floats, State
from briskrl.core.specs import OptimizerSpec

Trained = tuple[str, ...]
"""The heads that an update moves, with "encoder" for the layers below. Empty is every weight."""


def first_moments(optimizer: OptimizerSpec, size: int) -> Floats:
    """The running mean and the running square of the gradient, before any update."""
    moments = np.zeros((2, size), np.float32)
    if optimizer.kind == "rmsprop_tf":
        moments[1] = 1.0
    return moments


class UpdateCounts(Counter[Trained]):
    """Adam corrects each group of weights by the number of its own updates."""

    def state(self) -> State:
        groups = {" ".join(trained): count for trained, count in self.items() if trained}
        return {"updates": self[()]} | ({"group_updates": groups} if groups else {})

    def restore(self, state: State) -> None:
        self[()] = int(state["updates"])
        for names, count in state.get("group_updates", {}).items():
            self[tuple(names.split())] = int(count)
