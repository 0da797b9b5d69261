"""Hindsight replay (Andrychowicz et al. 2017), with the "future" strategy."""

import numpy as np

from briskrl.core.arrays import Array, Bools, Doubles, Ints, State
from briskrl.core.protocols import Goals, Place
from briskrl.core.rollout import Rollout
from briskrl.kernels.jit import kernel
from briskrl.replay.buffer import Replay, Window, Windows

_KEPT_CONTINUING, _KEPT_ENDING = 16, 256  # steps
_LEAST_MARGIN = 3  # endings, since a crash may happen to be the nearest step to the goal


class GoalEndings:
    """Asks `compute_terminated`, and infers from real steps whatever that leaves unexplained.

    A step's distance from its goal is how far its reward is from that of being exactly there. An
    environment ends at its goal if the nearest steps ended their episodes, and `radius` is how
    near they were. An ending that neither explains, such as a crash, is not the goal's.
    """

    def __init__(self, goals: Goals) -> None:
        self._goals = goals
        self._agreement = 0  # where `compute_terminated` was true: real endings, less other steps
        self._continuing: Doubles = np.empty(0)  # the least distances of steps that ended nothing
        self._ending: Doubles = np.empty(0)  # the latest distances of endings nearer than those
        self.radius: float | None = None

    def __call__(self, achieved: Array, desired: Array, rewards: Doubles) -> Bools:
        """Whether the goal ends each of these steps. `rewards` are `Goals.rewards` of them."""
        ends = np.zeros(len(achieved), bool)
        if self._agreement >= 0:
            ends |= self._goals.terminations(achieved, desired)
        if self.radius is not None:
            ends |= self._distances(achieved, rewards) <= self.radius
        return ends

    def add(self, achieved: Array, desired: Array, rewards: Doubles, terminal: Bools) -> None:
        """Real steps, and whether each did end its episode."""
        is_told = self._goals.terminations(achieved, desired)
        self._agreement += int((is_told & terminal).sum() - (is_told & ~terminal).sum())
        is_unexplained = terminal & ~is_told if self._agreement >= 0 else terminal
        distances = self._distances(achieved, rewards)
        self._continuing = np.sort(np.append(self._continuing, distances[~terminal]))
        self._continuing = self._continuing[:_KEPT_CONTINUING]
        ending = np.append(self._ending, distances[is_unexplained])
        if len(self._continuing) == _KEPT_CONTINUING:
            ending = ending[ending < self._continuing[-1]]
        self._ending = ending[-_KEPT_ENDING:]
        self._fit_radius()

    def _distances(self, achieved: Array, rewards: Doubles) -> Doubles:
        distances: Doubles = np.abs(self._goals.rewards(achieved, achieved) - rewards)
        return distances

    def _fit_radius(self) -> None:
        """The radius within which endings most outnumber the other steps."""
        radii = np.sort(self._ending)
        margins = radii.searchsorted(radii, "right") - self._continuing.searchsorted(radii, "right")
        is_clear = margins.max(initial=0) >= _LEAST_MARGIN
        self.radius = float(radii[margins.argmax()]) if is_clear else None

    def state(self) -> State:
        return {
            "agreement": self._agreement,
            "continuing": self._continuing.tolist(),
            "ending": self._ending.tolist(),
        }

    def restore(self, state: State) -> None:
        self._agreement = int(state["agreement"])
        self._continuing = np.array(state["continuing"], np.float64)
        self._ending = np.array(state["ending"], np.float64)
        self._fit_radius()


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


class Hindsight:
    def __init__(self, goals: Goals, share: float) -> None:
        self._goals, self._share = goals, share
        self.endings = GoalEndings(goals)

    def add(self, rollout: Rollout) -> None:
        """Learns from real steps whether reaching the goal ends an episode."""
        if len(cells := rollout.steps()):
            after = cells + rollout.width
            self.endings.add(*self._as_played(rollout, cells, after), rollout.terminal.take(after))

    def relabel(
        self, replay: Replay, windows: Windows, window: Window, rng: np.random.Generator
    ) -> tuple[Relabelled, Windows]:
        """Gives a share of the windows a goal that was reached later in their episode.

        The goal changes in all of a window's observations.
        """
        count, achieved, desired = len(windows.starts), self._goals.achieved, self._goals.desired
        copy = Relabelled(replay, windows.starts, window, replay.history)
        chosen = np.flatnonzero(rng.random(count) < self._share)
        future = windows.starts[chosen]
        draw_futures(future, replay.episode_step, replay.written, rng.random(len(chosen)))
        reached = replay.observations[achieved.part]
        new_goals = reached.reshape(-1, reached.shape[2])[future, achieved.span]

        rows, first, final = np.arange(sum(window)), windows.spans[:, :1], windows.spans[:, 1:]
        which, row = np.nonzero((window.burn_in < rows) & (rows <= final[chosen]))
        if len(row):
            self._recompute(copy, row * count + chosen[which], new_goals[which])
        copy.observations[desired.part][:, chosen, desired.span] = new_goals
        cells = rows.clip(first, final) * count + np.arange(count)[:, None]
        return copy, windows._replace(starts=cells[:, window.burn_in].copy(), cells=cells)

    def _recompute(self, copy: Relabelled, after: Ints, new_goals: Array) -> None:
        """The rewards and endings on the way into the cells `after`.

        Only the goal's part of each changes. A fine for slipping stays, and so does a crash.
        """
        achieved, old_goals, old = self._as_played(copy, after - copy.reward.shape[1], after)
        new = self._goals.rewards(achieved, new_goals)
        copy.reward.put(after, self._goals.relabelled(copy.reward.take(after), old, new))
        terminal = copy.terminal.take(after)
        if len(ended := np.flatnonzero(terminal)):
            terminal[ended] = ~self.endings(achieved[ended], old_goals[ended], old[ended])
        copy.terminal.put(after, terminal | self.endings(achieved, new_goals, new))

    def _as_played(
        self, steps: Rollout | Relabelled, before: Ints, after: Ints
    ) -> tuple[Array, Array, Doubles]:
        """What each step achieved, the goal that it was judged by, and that goal's raw reward."""
        goals = self._goals
        achieved, desired = _read(steps, goals.achieved, after), _read(steps, goals.desired, after)
        rewards = goals.rewards(achieved, desired)
        # If the goal moved, the step was judged by whichever one leaves less of its reward over.
        earlier = _read(steps, goals.desired, before)
        if len(moved := np.flatnonzero((earlier != desired).any(1))):
            others = goals.rewards(achieved[moved], earlier[moved])
            stored, none = steps.reward.take(after[moved]), np.zeros(len(moved))
            left, other_left = (goals.relabelled(stored, r, none) for r in (rewards[moved], others))
            is_earlier = np.abs(other_left) < np.abs(left)
            moved = moved[is_earlier]
            desired[moved], rewards[moved] = earlier[moved], others[is_earlier]
        return achieved, desired, rewards


def _read(steps: Rollout | Relabelled, place: Place, cells: Ints) -> Array:
    stored = steps.observations[place.part][-len(steps.reward) :]  # without the stack's history
    return stored.reshape(-1, stored.shape[2])[:, place.span][cells]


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
