"""Hindsight replay (Andrychowicz et al. 2017), with the "future" strategy."""

import numpy as np

from briskrl.core.arrays import Array, Ints
from briskrl.core.jit import kernel
from briskrl.core.protocols import Goals
from briskrl.replay.buffer import Replay, Window, Windows


class Relabelled:
    """A copy of some windows of a replay, laid out like a rollout with a column for each."""

    def __init__(self, replay: Replay, starts: Ints, window: Window, history: int) -> None:
        offsets = np.arange(-history - window.burn_in, window.length + window.ahead)
        cells = (starts + offsets[:, None] * len(replay.written)) % replay.episode_step.size

        def copied(array: Array, rows: Ints = cells[history:]) -> Array:
            return array.reshape(replay.episode_step.size, *array.shape[2:]).take(rows, 0)

        self.observations = [copied(part, cells) for part in replay.observations]
        self.columns = {name: copied(column) for name, column in replay.columns.items()}
        self.episode_step, self.memory = copied(replay.episode_step), copied(replay.memory)
        self.mask, self.action = copied(replay.mask), copied(replay.action)
        self.reward, self.terminal = copied(replay.reward), copied(replay.terminal)


def relabel(
    replay: Replay,
    windows: Windows,
    window: Window,
    goals: Goals,
    share: float,
    rng: np.random.Generator,
) -> tuple[Relabelled, Windows]:
    """Gives that share of the windows a goal that was reached later in their episode.

    The goal changes in all of a window's observations. Each reward is worked out again, from the
    goal that was achieved after its action.
    """
    count, history = len(windows.starts), replay.history
    copy = Relabelled(replay, windows.starts, window, history)
    chosen = np.flatnonzero(rng.random(count) < share)
    future = windows.starts[chosen]
    draw_futures(future, replay.episode_step, replay.written, rng.random(len(chosen)))
    achieved, desired = goals.achieved, goals.desired
    reached = replay.observations[achieved.part]
    new_goals = reached.reshape(-1, reached.shape[2])[future, achieved.span]
    copy.observations[desired.part][:, chosen, desired.span] = new_goals

    rows, first, final = np.arange(sum(window)), windows.spans[:, :1], windows.spans[:, 1:]
    which, row = np.nonzero((window.burn_in < rows) & (rows <= final[chosen]))
    if len(row):
        after = copy.observations[achieved.part][history + row, chosen[which], achieved.span]
        copy.reward[row, chosen[which]] = goals.rewards(after, new_goals[which])
    cells = rows.clip(first, final) * count + np.arange(count)[:, None]
    return copy, windows._replace(starts=cells[:, window.burn_in].copy(), cells=cells)


@kernel
def draw_futures(cells: Ints, episode_step: Ints, written: Ints, uniform: Array) -> None:
    """Moves each cell to a later one of its episode, all those that are held being as likely."""
    rows, width = episode_step.shape
    for n in range(len(cells)):
        t, b = divmod(cells[n], width)
        # Bisects for the episode's last row. Up to there, its steps count on by one.
        within, beyond = 1, (written[b] - t) % rows + 1
        while beyond - within > 1:
            middle = (within + beyond) // 2
            if episode_step[(t + middle) % rows, b] == episode_step[t, b] + middle:
                within = middle
            else:
                beyond = middle
        cells[n] = (t + 1 + int(uniform[n] * within)) % rows * width + b
