"""The actor for a batch of environments. No Python runs for each copy on a step."""

from time import perf_counter
from typing import Any

import numpy as np

from briskrl.acting.orders import Report, call_each, progress_of
from briskrl.acting.tracks import Tracks
from briskrl.core.arrays import Arrays, Ints, Shapes, State
from briskrl.core.errors import FAULTS, raised
from briskrl.core.rollout import Episode
from briskrl.core.seeds import draw_seed, generator
from briskrl.envs.batched.environment import BatchedEnv
from briskrl.envs.task import EnvSettings


class BatchActor:
    """A rollout ends when any column is full."""

    def __init__(
        self, batch: BatchedEnv, tracks: Tracks, settings: EnvSettings, seed: int, owns: bool = True
    ) -> None:
        """If it `owns` the batch, it closes it."""
        self._batch, self._tracks, self._settings, self._owns = batch, tracks, settings, owns
        self._all = np.arange(batch.width)
        self._scores, self._shaped = np.zeros((2, batch.width))
        self._stepping = 0.0  # seconds, in this rollout
        self._seed(seed)

    def _seed(self, seed: int) -> None:
        self._rng = generator(seed, "batch")
        self._resets = -1  # of the batch, as of our own last one

    def shapes(self) -> Shapes:
        return self._tracks.shapes()

    def work(self, arrays: Arrays) -> Report:
        started, tracks, self._stepping = perf_counter(), self._tracks, 0.0
        if is_fresh := self._resets != self._batch.resets:
            tracks.forget()
        tracks.open(arrays)
        tracks.selector.draw_noise(slice(None), self._rng, progress_of(arrays))
        try:
            episodes = self._play(is_fresh)
        except FAULTS as error:
            raise raised("the batch of environments", error) from error
        tracks.close()
        episodes.sort(key=lambda episode: (episode.row, episode.env))
        return Report(0, episodes, self._stepping, perf_counter() - started - self._stepping)

    def _play(self, is_fresh: bool) -> list[Episode]:
        batch, tracks, episodes = self._batch, self._tracks, []
        if is_fresh:
            batch.reset(draw_seed(self._rng))
            self._resets, self._scores[:], self._shaped[:] = batch.resets, 0, 0
            self._add_row(self._all)
        else:
            tracks.decide(np.flatnonzero(tracks.heads == 0))  # again, with the new weights
        while tracks.heads.max() < tracks.rollout.length:
            before = perf_counter()
            if len(restarted := batch.restart()):
                self._stepping += perf_counter() - before
                self._add_row(restarted)
                continue
            rewards, terminal, last, raw = batch.step(tracks.actions)
            self._stepping += perf_counter() - before
            rewards = self._settings.shape_all(rewards) if self._settings.is_shaping else rewards
            self._scores += raw
            self._shaped += rewards
            self._add_row(self._all, rewards, terminal, last)
            if len(ended := np.flatnonzero(last)):
                episodes += self._episodes(ended)
        return episodes

    def _add_row(
        self, columns: Ints, reward: Any = 0.0, terminal: Any = False, last: Any = False
    ) -> None:
        tracks, rollout = self._tracks, self._tracks.rollout
        cells = tracks.advance(columns, reward, terminal, last) * rollout.width + columns
        stored = [*(part[rollout.history :] for part in rollout.observations), rollout.mask]
        for array, shown in zip(stored, self._batch.shown, strict=True):
            if shown.size:
                rows = shown if columns is self._all else shown[columns]
                array.reshape(-1, shown.shape[1])[cells] = rows
        tracks.decide(columns)

    def _episodes(self, ended: Ints) -> list[Episode]:
        rows = self._tracks.heads[ended]
        lengths = self._tracks.rollout.episode_step[rows, ended]
        columns = (rows, ended, lengths, self._scores[ended], self._shaped[ended])
        self._scores[ended] = self._shaped[ended] = 0
        return list(map(Episode, *(each.tolist() for each in columns), self._batch.reports(ended)))

    def call(self, message: bytes) -> list[Any]:
        results: list[Any] = call_each([self._batch], 0, message)[0]
        return results

    def state(self) -> State:
        """A batch has no way to give its state."""
        return {}

    def restore(self, state: State) -> int:
        self._seed(state["seed"])
        return self._batch.width

    def close(self) -> None:
        if self._owns:
            self._batch.close()
