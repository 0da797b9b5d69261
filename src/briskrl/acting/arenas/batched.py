"""A batch of environments."""

from collections.abc import Iterator

import numpy as np

from briskrl.acting.arenas.arena import Fixture, Played
from briskrl.acting.player import Player
from briskrl.core.arrays import Arrays
from briskrl.core.errors import FAULTS, raised
from briskrl.core.seeds import draw_seed
from briskrl.envs.batched.environment import BatchedEnv
from briskrl.envs.task import EnvSettings

_CHEAPER = 4  # a wide batch's copy steps about this many times as fast as it is trained on


class BatchArena:
    """Each round resets the batch, and counts the first episode of each copy that is needed."""

    def __init__(self, batch: BatchedEnv, player: Player, settings: EnvSettings) -> None:
        self._batch, self._settings = batch, settings
        self._player = player

    def adopt(self, parameters: Arrays) -> None:
        self._player.selector.adopt(parameters)

    def play(self, fixture: Fixture) -> Iterator[Played]:
        seeds, width = np.random.default_rng(fixture.seed), self._batch.width
        for done in range(0, fixture.episodes, width):
            try:
                played = self._round(fixture, min(fixture.episodes - done, width), draw_seed(seeds))
            except FAULTS as error:
                raise raised("the batch of environments, in evaluation", error) from error
            yield from played

    def _round(self, fixture: Fixture, count: int, seed: int) -> list[Played]:
        batch, player = self._batch, self._player.widened(count)
        scores, shaped, lengths = np.zeros(count), np.zeros(count), np.zeros(count, int)
        is_playing, reports = np.ones(count, bool), dict[int, dict[str, float]]()
        paid = np.zeros(count)
        batch.reset(seed)
        for _ in range(fixture.cap):
            if fixture.watch and is_playing[0]:
                fixture.watch()
            batch.restart()
            player.advance(paid)
            *parts, player.now.mask[0] = (shown[:count] for shown in batch.shown)
            for stored, part in zip(player.now.observations, parts, strict=True):
                stored[-1] = part
            player.decide(fixture.rng)
            rewards, _, last, raw = batch.step_some(player.now.action[0])
            scores += raw[:count] * is_playing
            paid = self._settings.shape_all(rewards[:count])
            shaped += paid * is_playing
            lengths += is_playing
            if len(ended := np.flatnonzero(last[:count] & is_playing)):
                reports |= zip(ended.tolist(), batch.reports(ended), strict=True)
                is_playing[ended] = False
                if not is_playing.any():
                    break
        cost = int(lengths.max()) * min(batch.width, _CHEAPER + batch.width / _CHEAPER)
        return [
            Played(
                score=float(scores[k]),
                shaped=float(shaped[k]),
                length=int(lengths[k]),
                is_capped=bool(is_playing[k]),
                report=reports.get(k, {}),
                cost=0 if k else cost,
            )
            for k in range(count)
        ]
