"""A run's counters and scores, and the limits that end it."""

from collections import deque
from statistics import fmean
from typing import Any

import msgspec
from msgspec import Struct

from briskrl.core.arrays import State
from briskrl.core.ranges import Count, Natural, Positive
from briskrl.core.results import Progress
from briskrl.core.rollout import Episode

RECENT = 16


class Tally:
    _SCALARS = ("steps", "episodes", "updates", "epoch", "longest", "running_reward")

    def __init__(self) -> None:
        self.steps = self.episodes = self.updates = 0
        self.epoch = 0  # rollouts learned from
        self.longest = 0
        self.running_reward: float | None = None
        self.scores: deque[float] = deque(maxlen=RECENT)
        self.lengths: deque[int] = deque(maxlen=RECENT)

    def add(self, episode: Episode) -> None:
        self.episodes += 1
        self.scores.append(episode.score)
        self.lengths.append(episode.length)
        self.longest = max(self.longest, episode.length)
        old = self.running_reward
        self.running_reward = episode.score if old is None else 0.99 * old + 0.01 * episode.score

    def progress(self, seconds: float) -> Progress:
        recent = fmean(self.scores) if self.scores else None
        counts = (self.episodes, self.updates)
        return Progress(self.steps, seconds, *counts, recent, self.running_reward)

    def state(self) -> State:
        recent = {"scores": list(self.scores), "lengths": list(self.lengths)}
        return {name: getattr(self, name) for name in self._SCALARS} | recent

    def restore(self, state: State) -> None:
        for name in self._SCALARS:
            kind: Any = float | None if name == "running_reward" else Natural
            setattr(self, name, msgspec.convert(state[name], kind))
        self.scores = deque(map(float, state["scores"]), RECENT)
        self.lengths = deque(map(int, state["lengths"]), RECENT)


class Limits(Struct, frozen=True, kw_only=True):
    steps: Count | None = None
    seconds: Positive | None = None
    target: float | None = None
    max_episodes: Count | None = None

    def hit_target(self, tally: Tally) -> bool:
        if self.target is None or len(tally.scores) < RECENT:
            return False
        return fmean(tally.scores) >= self.target

    def reached(self, steps: float, episodes: float, seconds: float) -> str | None:
        """Any limit but the target."""
        for name, limit, value in (
            ("steps", self.steps, steps),
            ("episodes", self.max_episodes, episodes),
            ("seconds", self.seconds, seconds),
        ):
            if limit is not None and value >= limit:
                return name
        return None
