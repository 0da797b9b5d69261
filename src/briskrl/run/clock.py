"""Where the main process's time goes."""

from time import perf_counter

from briskrl.core.arrays import State

PHASES = ("start-up", "environment", "acting", "learning", "waiting", "evaluation", "logging")


class Clock:
    """Every second since `started` is charged to exactly one phase."""

    def __init__(self, started: float) -> None:
        self.spent = dict.fromkeys(PHASES, 0.0)
        self._started = self._lap = started

    @property
    def seconds(self) -> float:
        return perf_counter() - self._started

    def charge(self, phase: str) -> None:
        """Charges the time since the last call."""
        now = perf_counter()
        self.spent[phase] += now - self._lap
        self._lap = now

    def move(self, seconds: float, source: str, target: str) -> None:
        self.spent[source] -= seconds
        self.spent[target] += seconds

    def state(self) -> State:
        return dict(self.spent)

    def restore(self, state: State) -> None:
        for phase, seconds in state.items():
            self.spent[phase] += seconds
            self._started -= seconds
