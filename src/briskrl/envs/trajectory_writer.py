"""Writes one policy's trajectories into rollouts, and carries them from each to the next."""

from typing import Any

import numpy as np

from briskrl.core.arrays import Floats, Ints, State
from briskrl.core.rollout import Rollout, require_sound
from briskrl.core.specs import PolicySpec

_NONE: Ints = np.zeros(0, np.int64)


class TrajectoryWriter:
    """In lockstep, an environment fills `row` by itself. Otherwise each column has a write head.

    That is because a batch that resets at once gives two rows on the step that ends an episode,
    and an agent gets a row only on its turn. Such a column may stop short; see `Rollout.ends`.
    A column's newest row is the next rollout's row 0, with any action that was taken on it.
    """

    def __init__(self, spec: PolicySpec, width: int, is_lockstep: bool) -> None:
        self.width, self.is_lockstep = width, is_lockstep
        self.rollout = self._tail = Rollout.empty(spec, 0, width)  # between two rollouts
        self.row = 0
        self.heads = np.zeros(width, np.int64)  # each column's newest row
        self.actions: Floats = np.zeros((width, spec.actions.size), np.float32)  # on that row
        self.next_memory = np.zeros((width, 2 * spec.memory), np.float32)
        self.written: list[Ints | int] = []  # the columns with a row that has had no decision
        self._next_steps = np.zeros(width, np.int64)  # of the episode, for each column's next row
        self._columns = np.arange(width)

    def forget(self, columns: slice = slice(None)) -> None:
        """Drops those columns' trajectories, between two rollouts or at the start of one."""
        for name, array in self.rollout.arrays.items():
            array[:, columns] = name == "mask" or (name == "last" and not self.is_lockstep)
        self.heads[columns], self._next_steps[columns] = -1, 0

    def open(self, rollout: Rollout) -> None:
        self.rollout, self.row, self.written = rollout, 0, []
        rollout.last.fill(not self.is_lockstep)
        rollout.terminal.fill(False)
        rollout.mask.fill(True)
        if self.is_lockstep:
            rollout.start_from(self._tail)
            return
        rollout.reward[:], rollout.episode_step[:] = 0, 0
        for name, newest in self._tail.arrays.items():
            rollout.arrays[name][: len(newest)] = newest
        # A trajectory that has ended was whole in the rollout before.
        self.heads[:] = np.where(self._tail.last[0], -1, 0)

    def advance(self, columns: Ints | int, reward: Any, terminal: Any, last: Any) -> Any:
        """Begins the next row of those columns, and returns its number for each."""
        rollout, steps = self.rollout, self._next_steps[columns]
        self.heads[columns] = rows = self.heads[columns] + 1
        cells = rows, columns
        rollout.episode_step[cells], rollout.reward[cells] = steps, reward
        rollout.terminal[cells], rollout.last[cells] = terminal, last
        self._next_steps[columns] = (steps + 1) * (1 - last)
        if rollout.spec.memory:
            rollout.memory[cells] = self.next_memory[columns] * (steps > 0)[..., None]
        self.written.append(columns)
        return rows

    def cut(self, columns: Ints | int) -> None:
        """Makes their newest rows the last of their episodes."""
        self.rollout.last[self.heads[columns], columns], self._next_steps[columns] = True, 0

    def newest(self) -> tuple[Ints, Ints]:
        """The rows and the columns that have been written since the last decision."""
        if self.is_lockstep:
            return np.full(self.width, self.row), self._columns
        written = self.written
        if len(written) == 1 and isinstance(written[0], np.ndarray):
            return self.heads[written[0]], written[0]
        columns = np.array(written) if written else _NONE
        return self.heads[columns], columns

    def close(self) -> None:
        rollout, self.rollout = self.rollout, self._tail
        if self.is_lockstep:
            self._tail.start_from(rollout)
            return
        heads = np.maximum(self.heads, 0)
        for name, newest in self._tail.arrays.items():
            rows = heads + np.arange(len(newest))[:, None]
            newest[:] = rollout.arrays[name][rows, self._columns]
        rollout.last[heads, self._columns] |= heads < rollout.length

    def abandon(self) -> None:
        """Leaves a rollout that will not be finished."""
        self.rollout = self._tail

    def state(self, columns: slice) -> State:
        arrays = self._tail.arrays | {"next_memory": self.next_memory[None]}
        return {name: np.array(array[:, columns]) for name, array in arrays.items()}

    def restore(self, columns: slice, state: State) -> None:
        tail = self._tail
        require_sound(state, tail.spec.actions.choices)
        carried = {} if self.is_lockstep else {"next_memory": self.next_memory[None]}
        for name, array in (tail.arrays | carried).items():
            if array.size:
                array[:, columns] = state[name].reshape(array[:, columns].shape)
        self._next_steps[columns] = ((tail.episode_step + 1) * ~tail.last)[0, columns]
