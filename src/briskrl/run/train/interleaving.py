"""Learning between the steps of an actor in this process, from inside its acting kernel.

A round of a few steps costs less than the Python around it. So the actor plays many short rollouts
as one, and after each of them its kernel calls `_learn`: that fills the replay, counts the steps,
and makes the updates that are due. The steps and the updates come in the same order either way.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numba import types

from briskrl.algorithms.returns import n_step
from briskrl.algorithms.setup import Setup
from briskrl.core.arrays import Doubles, Floats, Ints
from briskrl.core.model import Stage
from briskrl.core.rollout import Rollout
from briskrl.engines.compiled.model import CompiledModel
from briskrl.engines.compiled.singly import SingleUpdates, make_update
from briskrl.kernels.jit import kernel
from briskrl.kernels.pointers import (
    DoubleMatrix,
    DoubleVector,
    Flags,
    Indices,
    Matrix,
    Packed,
    Table,
    Vector,
    reference_to,
)
from briskrl.replay import ring
from briskrl.replay.buffer import Replay
from briskrl.replay.draws import Draws

ROWS, STEPS, UPDATES, ENDINGS = range(4)
"""In a tally: what the replay has had of the rollout, the updates made, and `ring.add`'s count."""
GAMMA, UNIT = range(2)
_ZERO: Any = np.int64(0)  # for a plain 0, Numba would compile a callee a second time


class Hook(NamedTuple):
    """The actor's side."""

    rollout: Rollout  # of one environment
    weights: Floats
    kernel: Ints  # the addresses of what it calls before each row and of its argument, or zeros


class _Rounds(NamedTuple):
    length: int  # of a short rollout
    episode_step: Table  # these three are the long rollout's
    last: Flags
    observations: Matrix  # with no columns, if they aren't floats
    actor: Vector
    ring: int  # these three are as `ring.add` takes them
    copies: Table
    priority: DoubleVector
    reward: Matrix  # these three are the replay's
    terminal: Flags
    action: Matrix
    ahead: int  # steps in a return
    discounting: DoubleVector
    due: Indices  # the steps after which each update is made
    shares: DoubleMatrix  # as `ring.draw` takes them, for each update
    draws: Draws
    updates: int  # as `make_update` takes it
    tally: Indices


_ROUNDS = reference_to(_Rounds)


@kernel
def _add(t: int, r: _Rounds) -> bool:
    """Gives the replay the rows up to `t`, unless an observation is not finite."""
    first, copies = r.tally[ROWS], r.copies.copy()
    for row in range(first, t + 1):
        for x in r.observations[row]:
            if not math.isfinite(x):
                return False
    for k in range(len(copies)):
        copies[k, 1] += first * copies[k, 2]
    rows, ends = slice(first, t + 1), np.full(1, t - first)
    arriving = r.episode_step[rows], r.last[rows]
    r.tally[ENDINGS] += ring.add(r.ring, *arriving, copies, ends, _ZERO, r.priority)
    for row in range(first, t):
        r.tally[STEPS] += not r.last[row, 0]
    r.tally[ROWS] = t
    return True


@kernel
def _draw(update: int, r: _Rounds) -> None:
    d, size = r.draws, r.shares.shape[1]
    rows, starts = slice(update * size, (update + 1) * size), d.cells[update]
    cells, spans = np.empty((size, 1 + r.ahead), np.int64), np.empty((size, 2), np.int64)
    ring.draw(r.ring, r.shares[update], True, _ZERO, starts, cells, spans)
    ends, paid = np.empty((size, 1), np.int64), (r.reward.ravel(), r.terminal.ravel())
    gamma, unit = r.discounting[GAMMA], r.discounting[UNIT]
    n_step(
        cells, spans, _ZERO, r.ahead, *paid, gamma, unit, d.returns[rows], d.discounts[rows], ends
    )
    for n in range(size):
        d.later[update, n] = cells[n, ends[n, 0] % cells.shape[1]]
        for k in range(d.action.shape[1]):
            d.action[update * size + n, k] = r.action[starts[n], k]
        if d.actor_turns[update] >= 0:
            d.actor_cells[d.actor_turns[update], n] = starts[n]


@kernel
def _learn(t: int, r: _Rounds) -> None:
    """Comes before the actor acts on row `t`."""
    if t != r.tally[ROWS] + r.length or not _add(t, r):
        return
    for update in range(r.tally[UPDATES], len(r.due)):
        if r.due[update] > r.tally[STEPS]:
            break
        _draw(update, r)
        make_update(r.updates, update, r.actor)
        r.tally[UPDATES] += 1


class BoundRounds:
    """See `Rounds`."""

    def __init__(self, fields: _Rounds, updates: SingleUpdates, replay: Replay, hook: Hook) -> None:
        self._fields, self._packed = fields, Packed(fields, _ROUNDS)
        self._updates, self._replay, self._hook = updates, replay, hook

    def start(
        self,
        due: Doubles,
        discounting: tuple[float, float],
        rates: Sequence[float],
        target_shares: Doubles | float = 0.0,
    ) -> Callable[[], list[Doubles]]:
        fields, packed = self._fields, self._packed
        finish_updates = self._updates.start(rates, target_shares)
        fields.due[:], fields.discounting[:], fields.tally[:] = np.ceil(due), discounting, 0
        self._replay.rng.random(out=fields.shares)
        self._hook.kernel[:] = packed.taken_by(_learn, (types.int64,)), packed.address

        def finish() -> list[Doubles]:
            self._hook.kernel[:] = 0
            self._replay.episodes += int(fields.tally[ENDINGS])
            return finish_updates(int(fields.tally[UPDATES]))

        return finish


class KernelInterleaving:
    """An `Interleaving`, for a replay without priorities, and a compiled MLP."""

    def __init__(self, setup: Setup, replay: Replay, hook: Hook) -> None:
        self._setup, self._replay, self._hook = setup, replay, hook
        self._period = setup.settings.steps_per_update
        self.most_updates = math.ceil(hook.rollout.length / self._period)

    def bind(self, stages: Sequence[Stage], draws: Draws) -> BoundRounds:
        setup, replay, rollout = self._setup, self._replay, self._hook.rollout
        assert isinstance(setup.model, CompiledModel)
        seen, updates = rollout.observations[0], setup.model.bind_singly(stages, replay)
        none = np.empty((len(seen), 0), np.float32)
        fields = _Rounds(
            length=setup.shape.rollout_length,
            episode_step=rollout.episode_step,
            last=rollout.last,
            observations=seen[rollout.history :, 0] if seen.dtype.kind == "f" else none,
            actor=self._hook.weights,
            ring=replay.address,
            copies=replay.copies_from(rollout),
            priority=np.ones(1),
            reward=replay.reward,
            terminal=replay.terminal,
            action=replay.action[:, 0],
            ahead=setup.settings.n_step,
            discounting=np.zeros(2),
            due=np.zeros(self.most_updates, np.int64),
            shares=np.zeros(draws.cells.shape),
            draws=draws,
            updates=updates.address,
            tally=np.zeros(ENDINGS + 1, np.int64),
        )
        return BoundRounds(fields, updates, replay, self._hook)

    def due_steps(self, updates: int) -> Doubles:
        return np.arange(updates + 1, updates + 1 + self.most_updates) * float(self._period)
