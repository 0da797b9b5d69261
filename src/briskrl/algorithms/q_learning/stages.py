"""The stages of the Q learner's update, for a network with no memory."""

from typing import NamedTuple

import numpy as np

from briskrl.algorithms.q_learning.function import QFunction, action_values
from briskrl.algorithms.q_learning.targets import bootstrap
from briskrl.algorithms.setup import Setup
from briskrl.core.arrays import Bools, Doubles, Floats, Ints
from briskrl.core.model import Call, Inference, Stage, Training
from briskrl.kernels.jit import kernel
from briskrl.replay.buffer import Replay
from briskrl.replay.hindsight import Relabelled


class QUpdates:
    """`count` updates on minibatches of `size`. Its arrays are filled anew before each `start`."""

    def __init__(
        self, setup: Setup, q: QFunction, steps: Replay | Relabelled, count: int, size: int
    ) -> None:
        s, cells, self.steps = setup.settings, count * size, steps
        self.cells, self.later = np.empty((2, cells), np.int64)
        self.returns, self.discounts = np.empty((2, cells, 1))
        self.weight, self.errors = np.full(cells, 1 / size, np.float32), np.empty(cells)
        q_target = np.empty((cells if s.double else 0, q.choices), np.float32)
        mask, targets = steps.mask.reshape(-1, q.choices), np.empty(cells, np.float32)
        known = mask, self.later, self.returns, self.discounts, s.backup.is_rescaled
        shared = Bootstrap(q.choices, q.centres, *known, s.backup.temperature, q_target, targets)
        objective = q.objective(
            action=steps.action, target=targets, weight=self.weight, errors=self.errors
        )
        # No update moves the target network, so it runs once, on all the minibatches.
        first = Call(_keep_values if s.double else _fill_targets, shared)
        stages: list[Stage] = [Inference(q.heads, self.later[None], first, of_copy=True)]
        if s.double:
            later = self.later.reshape(count, size)
            stages.append(Inference(q.heads, later, Call(_fill_targets, shared)))
        stages.append(Training(objective, self.cells.reshape(count, size)))
        self.start = setup.model.bind(stages)


class Bootstrap(NamedTuple):
    """What the stages that work out the targets share. It has a row for each of `cells`."""

    choices: int  # these two are as `action_values` takes them
    centres: Floats | None
    mask: Bools  # by cell
    cells: Ints  # that the returns bootstrap from
    returns: Doubles
    discounts: Doubles
    is_rescaled: bool
    temperature: float
    q_target: Floats  # for `_keep_values` to fill under double Q, and otherwise empty
    targets: Floats


@kernel
def _keep_values(outputs: Floats, start: int, turn: int, b: Bootstrap) -> None:
    q, kept = action_values(outputs, b.choices, b.centres), b.q_target[start:]
    for n in range(len(q)):
        for a in range(q.shape[1]):
            kept[n, a] = q[n, a]


@kernel
def _fill_targets(outputs: Floats, start: int, turn: int, b: Bootstrap) -> None:
    """`outputs` are those of the network that selects the actions."""
    q, rows = action_values(outputs, b.choices, b.centres), slice(start, start + len(outputs))
    q_target = b.q_target[rows] if len(b.q_target) else q
    known = b.cells[rows], b.returns[rows], b.discounts[rows]
    bootstrap(q, q_target, b.mask, *known, b.is_rescaled, b.temperature, b.targets[rows])
