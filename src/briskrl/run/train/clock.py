"""Where the main process's time goes."""

from collections.abc import Callable
from time import perf_counter

from briskrl.core.arrays import State

PHASES = ("start-up", "environment", "acting", "learning", "waiting", "evaluation", "logging")
_COMPILING = "compiling"  # a part of start-up
_QUICKEST_COMPILATION = 1e-3  # seconds


class Clock:
    """Every second since `started` is charged to exactly one phase.

    A kernel is compiled at its first use, but that counts as start-up, which schedules leave out.
    """

    def __init__(self, started: float, compiling: Callable[[], float] = lambda: 0.0) -> None:
        """`compiling` returns the seconds spent on compiling kernels so far."""
        self.compiled, self._compiling = 0.0, compiling
        self._earlier = 0.0  # of `compiled`, from before the run was resumed
        self.spent = dict.fromkeys(PHASES, 0.0)
        self._started = self._lap = started

    @property
    def seconds(self) -> float:
        return perf_counter() - self._started

    def charge(self, phase: str) -> float:
        """Charges the time since the last call. Returns the part that went on compiling."""
        now = perf_counter()
        lap, self._lap = now - self._lap, now
        self.spent[phase] += lap
        if lap < _QUICKEST_COMPILATION:
            return 0.0
        compiled = min(self._earlier + self._compiling() - self.compiled, lap)
        self.compiled += compiled
        self.move(compiled, phase, "start-up")
        return compiled

    def move(self, seconds: float, source: str, target: str) -> None:
        self.spent[source] -= seconds
        self.spent[target] += seconds

    def state(self) -> State:
        return self.spent | {_COMPILING: self.compiled}

    def restore(self, state: State) -> None:
        earlier = float(state.get(_COMPILING, 0.0))
        self.compiled, self._earlier = self.compiled + earlier, earlier
        for phase in state.keys() - {_COMPILING}:
            self.spent[phase] += state[phase]
            self._started -= state[phase]
