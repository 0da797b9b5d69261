"""Makes batches of one width from the rollouts of actors that each report in their own time."""

from collections.abc import Iterator

import numpy as np

from briskrl.core.arrays import State
from briskrl.core.rollout import Rollout, require_sound


class Trajectories:
    """A trajectory is one environment's column of a rollout."""

    def __init__(self, batch: Rollout) -> None:
        self.versions = np.zeros(batch.width, np.int64)  # of the weights that played each
        self._batch = batch
        self._filled = 0

    def add(self, rollout: Rollout) -> Iterator[Rollout]:
        """Yields the batch each time that it is full."""
        batch, taken = self._batch, 0
        while count := min(rollout.width - taken, batch.width - self._filled):
            place = slice(self._filled, self._filled + count)
            for name, array in batch.arrays.items():
                array[:, place] = rollout.arrays[name][:, taken : taken + count]
            self.versions[place] = rollout.version
            taken, self._filled = taken + count, place.stop % batch.width
            if not self._filled:
                batch.version = float(self.versions.mean())
                yield batch

    def state(self) -> State:
        return {"arrays": self._batch.arrays, "versions": self.versions, "filled": self._filled}

    def restore(self, state: State) -> None:
        require_sound(state["arrays"], self._batch.spec.actions.choices)
        for name, array in self._batch.arrays.items():
            if array.size:
                array[:] = state["arrays"][name]
        self.versions[:] = state["versions"]
        self._filled = int(state["filled"]) % self._batch.width
