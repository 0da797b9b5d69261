"""A run's counters and scores."""

import operator
from collections import deque
from collections.abc import Iterable, Mapping
from statistics import fmean
from typing import Any, NamedTuple

import msgspec

from briskrl.core.arrays import State
from briskrl.core.ranges import Natural
from briskrl.core.results import Progress
from briskrl.core.rollout import SUM, Episode
from briskrl.insight.costs import Cost, are_kept

RECENT, _RECENT_COSTS = 16, 100  # episodes


class Counts(NamedTuple):
    steps: int = 0
    episodes: int = 0
    updates: int = 0

    def less(self, other: "Counts") -> "Counts":
        return Counts(*map(operator.sub, self, other))


class RunStatistics:
    _SCALARS = ("steps", "episodes", "updates", "epoch", "longest", "running_reward")

    def __init__(self, limits: Mapping[str, float] | None = None) -> None:
        self._limits = limits or {}
        self.costs = {key: deque[float](maxlen=_RECENT_COSTS) for key in self._limits}
        self.steps = self.episodes = self.updates = 0
        self.epoch = 0  # rollouts learned from
        self.longest = 0
        self.lowest = 0.0  # of the scores, if any is below this
        self.running_reward: float | None = None
        self.scores: deque[float] = deque(maxlen=RECENT)
        self.lengths: deque[int] = deque(maxlen=RECENT)

    def add(self, episode: Episode) -> None:
        self.episodes += 1
        self.lengths.append(episode.length)
        self.longest = max(self.longest, episode.length)
        if not episode.is_progress:
            return
        self.scores.append(episode.score)
        self.lowest = min(self.lowest, episode.score)
        for key, sums in self.costs.items():
            sums.append(episode.info[SUM + key])
        old = self.running_reward
        self.running_reward = episode.score if old is None else 0.99 * old + 0.01 * episode.score

    @property
    def counts(self) -> Counts:
        return Counts(self.steps, self.episodes, self.updates)

    def follow(self, scores: Iterable[float]) -> None:
        """From here on they are another policy's, which has had these lately."""
        self.scores = deque(scores, RECENT)
        self.running_reward = fmean(self.scores) if self.scores else None

    def has_reached(self, target: float | None) -> bool:
        if target is None or len(self.scores) < RECENT or fmean(self.scores) < target:
            return False
        return are_kept(self.recent_costs())

    def recent_costs(self) -> dict[str, Cost]:
        return {key: Cost.of(self._limits[key], sums) for key, sums in self.costs.items() if sums}

    def progress(self, seconds: float) -> Progress:
        recent = fmean(self.scores) if self.scores else None
        counts = (self.episodes, self.updates)
        return Progress(self.steps, seconds, *counts, recent, self.running_reward)

    def state(self) -> State:
        recent = {"scores": list(self.scores), "lengths": list(self.lengths)}
        seen = {"lowest": self.lowest, "costs": [list(sums) for sums in self.costs.values()]}
        return {name: getattr(self, name) for name in self._SCALARS} | recent | seen

    def restore(self, state: State) -> None:
        for name in self._SCALARS:
            kind: Any = float | None if name == "running_reward" else Natural
            setattr(self, name, msgspec.convert(state[name], kind))
        self.scores = deque(map(float, state["scores"]), RECENT)
        self.lowest = float(state.get("lowest", min([0.0, *self.scores])))
        for sums, saved in zip(self.costs.values(), state.get("costs", ()), strict=True):
            sums.clear()
            sums.extend(map(float, saved))
        self.lengths = deque(map(int, state["lengths"]), RECENT)
