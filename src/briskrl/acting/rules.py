"""What the trainer adds to any environment: time limits, shaping, blanking and stalls.

A rule looks at the rows that a step has written, before any action is chosen on them.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence

import numpy as np

from briskrl.core.arrays import Bools
from briskrl.core.rollout import Episode, Rollout
from briskrl.envs.task import EnvSettings
from briskrl.envs.trajectory_writer import TrajectoryWriter
from briskrl.envs.vector import VectorEnv

Rule = Callable[[], None]
Writers = Sequence[TrajectoryWriter]

_UNWATCHED = 50  # steps after a reward, so that dense rewards pay nothing for watching


class TimeLimit:
    def __init__(self, env: VectorEnv, steps: int) -> None:
        self._env, self._steps = env, steps
        self._safe = 0  # steps for which no episode can reach it

    def __call__(self) -> None:
        self._safe -= 1
        if self._safe > 0:
            return
        lengths = np.asarray(self._env.lengths)
        if (is_over := lengths >= self._steps).any():
            self._env.cut(np.flatnonzero(is_over).tolist())
        self._safe = self._steps - int(lengths.max(initial=0, where=~is_over))


class Shaping:
    """Scales and clips rewards. It comes after any rule that cuts episodes."""

    def __init__(self, games: int, writers: Writers, own: int, settings: EnvSettings) -> None:
        """The first writers are our `own`, and the rest are opponents'."""
        self._writers, self._shape = writers, settings.shape_all
        # For each agent of each game: its shaped return, and how many rows it has had.
        self.totals = [np.zeros((games, writer.width // games, 2)) for writer in writers[:own]]

    def __call__(self) -> None:
        for number, writer in enumerate(self._writers):
            _, columns = cells = writer.newest()
            rewards = writer.rollout.reward
            rewards[cells] = shaped = self._shape(rewards[cells].astype(np.float64))
            if number < len(self.totals):
                totals = self.totals[number].reshape(-1, 2)
                totals[columns, 0] += shaped
                totals[columns, 1] = 1

    def settle(self, episode: Episode) -> Episode:
        """Gives one that has just ended the mean shaped return of our agents."""
        total, agents = np.concatenate([each[episode.env] for each in self.totals]).sum(0).tolist()
        for totals in self.totals:
            totals[episode.env] = 0
        return episode._replace(shaped=total / max(agents, 1))


class Blanking:
    """Flickering, as in Hausknecht and Stone 2015. Masks and rewards are left as they are."""

    def __init__(self, writers: Writers, length: int, probability: float) -> None:
        self._writers, self._probability = writers, probability
        self._is_blank = [np.zeros((length + 1, writer.width), bool) for writer in writers]

    def draw(self, writer: int, columns: slice, rng: np.random.Generator) -> None:
        """For a whole rollout of one instance's columns, so that it depends on no other's."""
        own = self._is_blank[writer][:, columns]
        own[:] = rng.random(own.shape) < self._probability

    def __call__(self) -> None:
        for writer, flags in zip(self._writers, self._is_blank, strict=True):
            (rows, columns), rollout = writer.newest(), writer.rollout
            is_blank = flags[rows, columns]
            for stored in rollout.observations:
                stored[rollout.history + rows[is_blank], columns[is_blank]] = 0


class StallWatch:
    """An episode has stalled after `patience` rows with no reward and no new observation."""

    def __init__(self, patience: int) -> None:
        self._patience = max(patience, _UNWATCHED + 1)
        self._seen: set[int] = set()
        self._unpaid = self._dull = 0  # rows

    def has_stalled(self, rollout: Rollout, row: int, column: int) -> bool:
        is_paid = rollout.reward[row, column]
        self._unpaid, self._dull = (0, 0) if is_paid else (self._unpaid + 1, self._dull + 1)
        if self._unpaid > _UNWATCHED:
            seen = (stored[rollout.history + row, column] for stored in rollout.observations)
            if (key := hash(tuple(part.tobytes() for part in seen))) not in self._seen:
                self._seen.add(key)
                self._dull = 0
        return self._dull >= self._patience


class Stalls:
    """Cuts the episodes in which nothing happens any more. It serves one episode of each game."""

    def __init__(self, env: VectorEnv, writers: Writers, patience: int) -> None:
        self.games: set[int] = set()  # that have stalled
        self._env, self._writers = env, writers
        self._watches: dict[int, StallWatch] = defaultdict(lambda: StallWatch(patience))

    def __call__(self) -> None:
        stalled = set()
        for writer in self._writers:
            rows, columns = writer.newest()
            for row, column in zip(rows.tolist(), columns.tolist(), strict=True):
                game = column * self._env.games // writer.width
                if self._watches[game].has_stalled(writer.rollout, row, column):
                    stalled.add(game)
        if games := [game for game in sorted(stalled) if self._env.lengths[game]]:
            self.games.update(games)
            self._env.cut(games)


def is_idle(rollout: Rollout) -> Bools:
    """For each step, whether it left the observation just as it was."""
    idle: Bools = rollout.episode_step[1:] > 0
    for stored in rollout.observations:
        idle &= (stored[rollout.history + 1 :] == stored[rollout.history : -1]).all(2)
    return idle
