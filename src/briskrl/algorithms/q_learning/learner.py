"""The one Q learner. Its options are the target network (Mnih et al. 2015), double Q (van Hasselt
et al. 2016), n-step returns, prioritised replay (Schaul et al. 2016) and a memory.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from briskrl.algorithms.experience import Experience
from briskrl.algorithms.interleaving import Interleaving, Rounds
from briskrl.algorithms.q_learning.function import QFunction, action_values
from briskrl.algorithms.q_learning.settings import QSettings
from briskrl.algorithms.q_learning.targets import bootstrap, log_policy, sequence_errors
from briskrl.algorithms.returns import Returns, n_step_returns
from briskrl.algorithms.setup import Setup
from briskrl.core.arrays import Bools, Doubles, Floats, Ints, State
from briskrl.core.model import Call, Inference, Minibatch, Model, Stage, Training, Updates
from briskrl.core.rollout import Rollout
from briskrl.kernels.jit import kernel
from briskrl.replay.buffer import Replay, Windows
from briskrl.replay.draws import Draws
from briskrl.replay.hindsight import Relabelled

_LEAST_DRAWN, _MOST_DRAWN, _PREFETCHED = 256, 2048, 512  # steps
_DRAWN_NUMBERS = 2**16  # of observations, that stay in the cache until their updates


class QUpdates:
    """The stages of `count` updates on minibatches of `size`, and the arrays that they read."""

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
        self._model, self._shape = setup.model, (count, size)
        later, first = self.later.reshape(count, size), _keep_values if s.double else _fill_targets
        self._of_target = Inference(q.heads, later, Call(first, shared), of_copy=True)
        self._rest: list[Stage] = [
            Inference(q.heads, later, Call(_fill_targets, shared))
        ] * s.double
        self._rest.append(Training(objective, self.cells.reshape(count, size)))

    @functools.cached_property
    def start(self) -> Updates:
        """No update moves the target network, so it runs once, on all the minibatches."""
        all_at_once = self._of_target._replace(minibatches=self.later[None])
        return self._model.bind([all_at_once, *self._rest])

    def interleaved(self, interleaving: Interleaving) -> Rounds:
        cells, later = self.cells.reshape(self._shape), self.later.reshape(self._shape)
        unused = np.empty((0, 0), np.float32), cells[:0], np.full(len(cells), -1)
        draws = Draws(cells, later, self.returns, self.discounts, *unused)
        return interleaving.bind([self._of_target, *self._rest], draws)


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


class QLearner:
    def __init__(self, setup: Setup) -> None:
        s: QSettings = setup.settings
        self.store = Experience(setup)
        self._setup, self._settings = setup, s
        self._steps: Replay | Relabelled = self.store.replay  # that the latest draw is of
        self._online, self._target = setup.model, setup.model.copy()
        self._q, self._backup = QFunction(setup), s.backup
        self._unit = 1.0  # the reward that the network counts as 1
        self._window = s.window(setup.shape.has_memory)
        self._updates = self._target_updates = 0
        # Windows in a minibatch: `minibatch_size` counts steps, with memory or without.
        self._size = -(-s.minibatch_size // self._window.length)
        # While the target network and the priorities stand still, one draw serves many updates.
        # Ape-X prefetches, as in its paper, though its priorities move meanwhile.
        drawn = min(max(_DRAWN_NUMBERS // setup.spec.inputs, _LEAST_DRAWN), _MOST_DRAWN)
        if s.prioritized:
            drawn = _PREFETCHED if setup.needs.is_asynchronous and s.double else 0
        self._most_at_once = 1 if setup.shape.has_memory else max(1, drawn // self._size)
        self._bound: dict[int, QUpdates] = {}  # by their count, since binding is slow
        self._rounds: Rounds | None = None
        lag = ("Policy Lag",) if setup.needs.is_asynchronous else ()
        self.signals: tuple[str, ...] = (*self._q.signals, *lag)

    def learn(self, rollout: Rollout, steps: int) -> Doubles:
        """Makes the updates of both networks that are due. `store` has had the rollout."""
        s, setup, rows = self._settings, self._setup, list[Doubles]()
        steps_since_heatup = self.store.steps_since_heatup
        if s.normalize_values:
            setup.normalizer.add_rewards(rollout.reward[1:], rollout.steps())
        self._unit = float(setup.normalizer.scaling.value[1])
        rate, importance = s.rate(steps, setup.horizon), s.importance(steps, setup.horizon)
        last = (rate, self._updates - rollout.version) if setup.needs.is_asynchronous else (rate,)
        while count := self._next_updates(steps_since_heatup):
            rows.append(self._update(count, rate, importance))
        self._update_target(steps_since_heatup)
        return self._q.as_signals(np.concatenate(rows), self._unit, *last) if rows else np.empty(0)

    def interleave(self, interleaving: Interleaving, steps: int) -> Callable[[], Doubles]:
        """Has the actor's kernel make the updates of the next rollout. See `Agent.start`."""
        s, setup, count = self._settings, self._setup, interleaving.most_updates
        if not self._rounds:
            updates = QUpdates(setup, self._q, self.store.replay, count, self._size)
            self._rounds = updates.interleaved(interleaving)
        rate, unit = s.rate(steps, setup.horizon), float(setup.normalizer.scaling.value[1])
        due = interleaving.due_steps(self._updates)
        # The target network's updates so far, and then by each of those steps.
        syncs = np.maximum(np.append(0, due // s.steps_per_target_update), self._target_updates)
        shares = 1 - (1 - s.target_tau) ** (syncs[1:] - syncs[:-1])
        due -= self.store.steps_since_heatup
        complete = self._rounds.start(due, (s.gamma, unit), (rate,), shares)

        def finish() -> Doubles:
            (rows,) = complete()
            self._updates, self._target_updates = self._updates + len(rows), int(syncs[len(rows)])
            return self._q.as_signals(rows, unit, rate)

        return finish

    def _next_updates(self, steps_since_heatup: int) -> int:
        """Counts off the updates that are due and can share one draw, under one target network."""
        s = self._settings
        next_update_step = (self._updates + 1) * s.steps_per_update
        if next_update_step > steps_since_heatup:
            return 0
        self._update_target(next_update_step)
        next_target_step = (self._target_updates + 1) * s.steps_per_target_update
        last_step = min(steps_since_heatup, next_target_step - 1)
        count = 1 + int(max(last_step - next_update_step, 0) // s.steps_per_update)
        count = min(count, self._most_at_once)
        self._updates += count
        return count

    def _update_target(self, steps_since_heatup: float) -> None:
        s = self._settings
        count = int(steps_since_heatup // s.steps_per_target_update) - self._target_updates
        if count > 0:
            self._online.update_copy(share=1 - (1 - s.target_tau) ** count)
            self._target_updates += count

    def _update(self, count: int, rate: float, importance: float) -> Doubles:
        self._steps, windows, drawn = self.store.sample(
            count * self._size, self._window, importance
        )
        returns = n_step_returns(
            self._steps, windows, self._window, self._settings.gamma, self._unit
        )
        fit = self._fit_sequences if self._setup.shape.has_memory else self._fit_steps
        rows, errors = fit(windows, returns, rate)
        if self._settings.prioritized:
            self.store.replay.prioritize(drawn, errors)
        return rows

    def _fit_steps(
        self, windows: Windows, returns: Returns, rate: float
    ) -> tuple[Doubles, Doubles]:
        """Returns a row for each update and, with priorities, the error of each window."""
        starts, count = windows.starts, len(windows.starts) // self._size
        if self._settings.munchausen:
            self._add_bonus(returns, self._q_values(self._target, Minibatch(starts)), starts)
        u = self._bound.get(count)
        if not u or u.steps is not self._steps:
            u = self._bound[count] = QUpdates(self._setup, self._q, self._steps, count, self._size)
        u.cells[:], u.later[:] = starts, windows.cells.take(returns.ends[:, 0])
        u.returns[:], u.discounts[:] = returns.rewards, returns.discounts
        if windows.weights is not None:
            u.weight[:] = windows.shares(count)
        return u.start(self._steps, (rate,))()[0], u.errors

    def _fit_sequences(
        self, windows: Windows, returns: Returns, rate: float
    ) -> tuple[Doubles, Doubles]:
        """One update. Each network first burns in from the stored state, with no gradient."""
        s, (burn_in, length, _) = self._settings, self._window
        columns, final = np.arange(sum(self._window)), windows.spans[:, 1:]
        is_played = (burn_in <= columns) & (columns <= final)
        is_trained = is_played & (columns < np.minimum(final, burn_in + length))
        cells, lengths = windows.cells[is_played], is_played.sum(1)
        places = (is_played.cumsum() - 1).reshape(is_played.shape)  # of each column, in `cells`
        later = places.take(returns.ends.ravel())
        online_memory = self._burn_in(self._online, windows)
        target_memory = self._burn_in(self._target, windows)

        played = self._q_values(self._target, Minibatch(cells, lengths, target_memory))
        q_select = q_target = played[later]
        if s.munchausen:
            firsts = places[:, burn_in : burn_in + length].ravel()
            self._add_bonus(returns, played[firsts], cells[firsts])
        if s.double:
            q_select = self._q_values(self._online, Minibatch(cells, lengths, online_memory))[later]
        rewards, discounts = returns.rewards.reshape(-1, 1), returns.discounts.reshape(-1, 1)
        mask, target = (
            self._steps.mask.reshape(-1, self._q.choices),
            np.empty(len(later), "float32"),
        )
        bootstrap(q_select, q_target, mask, cells[later], rewards, discounts, *self._backup, target)

        counts = is_trained.sum(1)
        shares = np.ones(len(counts)) if windows.weights is None else windows.weights
        objective = self._q.objective(
            action=self._steps.action,
            target=target[is_trained[:, burn_in : burn_in + length].ravel()],
            weight=np.repeat(shares / counts.sum(), counts).astype(np.float32),
            errors=(errors := np.empty(counts.sum())),
        )
        minibatch = Minibatch(windows.cells[is_trained], counts, online_memory)
        rows = self._online.fit(objective, self._steps, [minibatch], rate)
        is_step = np.arange(counts.max()) < counts[:, None]
        padded = np.zeros(is_step.shape)
        padded[is_step] = errors
        return rows, sequence_errors(padded, is_step, s.priority_mix)

    def _burn_in(self, model: Model, windows: Windows) -> Floats:
        """The memory at each window's start."""
        stored = self._steps.memory
        memory: Floats = stored.reshape(-1, stored.shape[2])[windows.starts]
        burn_in = self._window.burn_in
        is_real = windows.spans[:, :1] <= np.arange(burn_in)
        if (lengths := is_real.sum(1)).any():
            runs = Minibatch(windows.cells[:, :burn_in][is_real], lengths[lengths > 0])
            memory[lengths > 0] = model.final_memory(self._steps, runs)
        return memory

    def _q_values(self, model: Model, minibatch: Minibatch) -> Floats:
        return self._q.values(model, self._steps, minibatch)

    def _add_bonus(self, returns: Returns, q_target: Floats, cells: Ints) -> None:
        """Munchausen's, for the first step of each return. That step's cell has those values."""
        s, mask = self._settings, self._steps.mask.reshape(-1, q_target.shape[1])
        bonuses = log_policy(q_target, mask, cells, self._steps.action, s.backup)
        returns.rewards[:] += s.munchausen * bonuses.reshape(returns.rewards.shape)

    def state(self) -> State:
        return self.store.state(self._updates, self._target_updates)

    def restore(self, state: State) -> None:
        self._updates, self._target_updates = self.store.restore(state)
