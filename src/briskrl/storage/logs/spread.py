"""Statistics of the signals that updates report."""

import numpy as np

from briskrl.core.arrays import Doubles, State
from briskrl.core.moments import add_spread


class Spread:
    """Mean, population deviation, maximum and minimum of each signal, in constant memory."""

    def __init__(self, signals: int) -> None:
        self.count = 0
        self._rows = np.zeros((4, signals))  # mean, summed square error, maximum, minimum

    def add(self, values: Doubles) -> int:
        """Returns the first signal that is not finite, or -1."""
        broken = add_spread(values, self.count, self._rows)
        self.count += len(values)
        return broken

    def take(self) -> Doubles:
        """Returns [signals, 4], and starts again."""
        result = self._rows.T.copy()
        result[:, 1] = np.sqrt(result[:, 1] / self.count)
        self.count = 0
        return result

    def state(self) -> State:
        return {"count": self.count, "rows": self._rows}

    def restore(self, state: State) -> None:
        self.count, self._rows[:] = int(state["count"]), state["rows"]
