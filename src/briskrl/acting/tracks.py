"""Fills a rollout whose columns each move at their own pace.

A batch that resets at once gives two rows on the step that ends an episode, and an agent gets a
row only on its turn. So each column has a write head, and may stop short; see `Rollout.ends`.
"""

from typing import Any

import numpy as np

from briskrl.acting.orders import slot_shapes
from briskrl.acting.selector import ActionSelector
from briskrl.core.arrays import Arrays, Floats, Ints, Shapes
from briskrl.core.protocols import ActorPostprocess
from briskrl.core.rollout import Rollout, Slots


class Tracks:
    """One policy's trajectories. Between `open` and `close`: `advance`, show, and `decide`.

    A column's newest row is the next rollout's row 0, with any action that was taken on it.
    """

    def __init__(
        self, selector: ActionSelector, postprocess: ActorPostprocess | None = None
    ) -> None:
        spec, width = selector.spec, selector.width
        self.selector = selector
        self.heads = np.zeros(width, np.int64)  # each column's newest row
        self.actions: Floats = np.zeros((width, spec.actions.size), np.float32)  # on that row
        self.rollout = self._tail = Rollout.empty(spec, 0, width)
        self._postprocess = postprocess
        self._slots = Slots(spec)
        self._columns = np.arange(width)
        self._next_steps = np.zeros(width, np.int64)  # of the episode, for each column's next row
        self._next_memory = np.zeros((width, 2 * spec.memory), np.float32)
        self.forget()

    def shapes(self) -> Shapes:
        return slot_shapes(self.selector, self._postprocess)

    def forget(self) -> None:
        """Drops the trajectories under way."""
        self._tail.last[:], self._tail.mask[:], self._next_steps[:] = True, True, 0

    def open(self, arrays: Arrays) -> None:
        """`arrays` holds the order, and space for the rollout."""
        self.selector.adopt(arrays)
        self.rollout = rollout = self._slots[arrays]
        rollout.last[:], rollout.terminal[:], rollout.mask[:] = True, False, True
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
            rollout.memory[cells] = self._next_memory[columns] * (steps > 0)[..., None]
        return rows

    def decide(self, columns: Ints) -> None:
        """Draws the action on each one's newest row, and gives that row its value."""
        if len(columns):
            actions, memory = self.selector.select_cells(self.rollout, self.heads[columns], columns)
            self.actions[columns] = actions
            if memory.size:
                self._next_memory[columns] = memory

    def close(self) -> None:
        rollout, heads = self.rollout, np.maximum(self.heads, 0)
        self.selector.require_finite(rollout)
        for name, newest in self._tail.arrays.items():
            rows = heads + np.arange(len(newest))[:, None]
            newest[:] = rollout.arrays[name][rows, self._columns]
        rollout.last[heads, self._columns] |= heads < rollout.length
        if self._postprocess:
            self._postprocess.work(rollout, rollout.extras)
