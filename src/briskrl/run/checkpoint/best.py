"""The best checkpoint's file, which `load`, `eval` and `export` hand over."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import msgspec
import numpy as np

from briskrl.core.arrays import Arrays, State
from briskrl.core.rollout import owner_of
from briskrl.insight.score import Score
from briskrl.storage import checkpoints
from briskrl.storage.folder import RunFolder


@dataclass(frozen=True)
class Scored:
    parameters: Arrays
    record: State  # of its evaluation

    @cached_property
    def score(self) -> Score:
        return msgspec.convert(self.record, Score)


class BestCheckpoint:
    """Holds the policy with the best evaluation, unless a later one is standing in for it.

    That one is kept in the same file meanwhile, so that a run which goes on is not changed by it.
    """

    def __init__(self, folder: RunFolder, describe: Callable[[Arrays], State]) -> None:
        self.incumbent: Scored | None = None
        self.record: State | None = None  # of the policy that is handed over, if it has one
        self._folder, self._describe = folder, describe
        self._has_stand_in = False
        self.owner = 0  # in a race, the candidate whose policy is handed over

    def keep(self, best: Scored) -> None:
        checkpoints.write(self._folder.best, self._state(best))
        copied = {name: array.copy() for name, array in best.parameters.items()}
        self.incumbent = replace(best, parameters=copied)
        self.record, self._has_stand_in = best.record, False
        self.owner = owner_of(best.parameters)

    def stand_in(self, parameters: Arrays, record: State | None = None) -> None:
        state = self._describe(parameters)
        if best := self.incumbent:
            state |= {"incumbent": best.parameters, "judge": {"best": best.record}}
        checkpoints.write(self._folder.best, state)
        self.record, self._has_stand_in = record, True
        self.owner = owner_of(parameters)

    def reinstate(self) -> None:
        if self._has_stand_in and self.incumbent:
            self.keep(self.incumbent)

    def retire(self) -> None:
        """Keeps the incumbent in a file of its own, as the best on a task that has changed."""
        assert self.incumbent
        steps = self.incumbent.score.steps or 0
        checkpoints.write(self._folder.former_best(steps), self._state(self.incumbent))

    def restore(self) -> None:
        """The file may be newer than the run's."""
        state = checkpoints.read(self._folder.best)
        self.owner = owner_of(state["policy"])
        if record := state.get("judge", {}).get("best"):
            saved = state["incumbent" if "incumbent" in state else "policy"]
            msgspec.convert(record, Score)
            arrays = {name: each for name, each in saved.items() if isinstance(each, np.ndarray)}
            self._describe(arrays)  # which refuses any that are not this run's
            self.incumbent = Scored(arrays, record)
            self._has_stand_in = "incumbent" in state
            self.record = None if self._has_stand_in else record

    def _state(self, best: Scored) -> State:
        return self._describe(best.parameters) | {"judge": {"best": best.record}}
