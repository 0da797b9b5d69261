"""Watches the rollouts for what a diagnosis will ask, and keeps the learning curve."""

from statistics import fmean

import msgspec
import numpy as np

from briskrl.core.arrays import Array, State
from briskrl.core.rollout import Rollout
from briskrl.envs.results import LARGEST_REWARD
from briskrl.envs.spaces.actions import ActionSpace, axes, is_bounded
from briskrl.run.train.clock import Clock
from briskrl.run.train.statistics import RECENT
from briskrl.storage import files
from briskrl.storage.folder import RunFolder, Vitals
from briskrl.storage.logs.curve import Curve

_SHORTEST_GAP, _LONGEST_GAP = 2.0, 10.0  # seconds between two writes
_LOOKS_APART = 1.02  # times the steps, from one close look to the next


class Monitor:
    def __init__(self, folder: RunFolder, clock: Clock, vitals: Vitals) -> None:
        """`vitals` has what the trials before training found."""
        self.vitals = vitals
        self._folder = folder
        self._clock = clock
        self._curve = Curve()
        self._first: list[Array] = []
        self._due = self._next_look = 0.0

    def watch(self, rollout: Rollout, steps: int, total: int, seconds: float) -> None:
        """`rollout` has that many `steps`, and brings the run to its `total` and `seconds`."""
        vitals = self.vitals
        vitals.steps += steps
        rewards = rollout.reward  # `argmax` is quicker than `max`
        highest, lowest = rewards.item(rewards.argmax()), rewards.item(rewards.argmin())
        vitals.largest_reward = min(max(vitals.largest_reward, highest, -lowest), LARGEST_REWARD)
        vitals.has_gains |= highest > 0
        if not vitals.observation_varies:
            seen = [stored[rollout.history :] for stored in rollout.observations]
            self._first = self._first or [part[0, 0].copy() for part in seen]
            vitals.observation_varies = any(
                (part != first).any() for part, first in zip(seen, self._first, strict=True)
            )
        if not (vitals.has_masks or rollout.spec.pointed):  # a pointer masks padding by itself
            vitals.has_masks = 0 in rollout.mask.tobytes()
        for episode in rollout.episodes:
            vitals.longest_episode = max(vitals.longest_episode, episode.length)
        if scores := [episode.score for episode in rollout.episodes if episode.is_progress]:
            self._curve.add(total, len(scores), sum(scores))
            vitals.first_scores += scores[: RECENT - len(vitals.first_scores)]
        if seconds >= self._due:
            self._due = seconds + min(max(seconds / 5, _SHORTEST_GAP), _LONGEST_GAP)
            self._write()

    def look_closely(self, rollout: Rollout, space: ActionSpace) -> None:
        """At one of the leader's rollouts, now and then."""
        if self.vitals.steps < self._next_look:
            return
        cells, vitals = rollout.steps(), self.vitals
        self._next_look = _LOOKS_APART * vitals.steps
        if endings := len(rollout.episodes):
            share = fmean(
                bool(rollout.terminal[e.row, e.env - rollout.first]) for e in rollout.episodes
            )
            weight = min(endings / RECENT, 1.0) if vitals.ending_share is not None else 1.0
            vitals.ending_share = weight * share + (1 - weight) * (vitals.ending_share or 0.0)
        if space.low and is_bounded(space) and len(cells):
            centre, radius, low, high = np.transpose(axes(space))
            numbers = rollout.by_cell.action[cells, len(space.counts) :]
            used = np.ptp(np.clip(centre + radius * numbers, low, high), axis=0)
            vitals.action_spread = float((used / np.where(high > low, high - low, 1.0)).max())

    def conclude(self, title: str, steps: int) -> None:
        self._write()
        files.replace(self._folder.curve, self._curve.svg(title, steps).encode(), lasting=False)

    def _write(self) -> None:
        vitals = msgspec.structs.replace(self.vitals, time=self._clock.spent)
        files.replace(self._folder.vitals, msgspec.json.encode(vitals) + b"\n", lasting=False)

    def state(self) -> State:
        return {"vitals": msgspec.to_builtins(self.vitals), "curve": self._curve.state()}

    def restore(self, state: State) -> None:
        self.vitals = msgspec.convert(state["vitals"], Vitals)
        self._curve.restore(state["curve"])
