"""The one Q learner. Its options are the target network (Mnih et al. 2015), double Q (van Hasselt
et al. 2016), n-step returns and prioritised replay (Schaul et al. 2016).
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated, Literal, NamedTuple

import numpy as np
from msgspec import Meta

from briskrl.algorithms.experience import ReplaySettings
from briskrl.core.arrays import Bools, Doubles, Floats, Ints
from briskrl.core.learning import Minibatch, QTargets, Window, Windows
from briskrl.core.protocols import Buffer, QEngine
from briskrl.core.ranges import Floor, Fraction, Span
from briskrl.core.rollout import Rollout
from briskrl.core.scaling import Scaling
from briskrl.kernels.q_learning import bootstrap, n_step, unscale

if TYPE_CHECKING:
    from torch import Tensor

_DRAWN_AT_ONCE = 256  # steps


class QSettings(ReplaySettings, frozen=True, kw_only=True):
    gamma: Fraction = 0.99
    normalize_values: bool = False
    n_step: Span = 1
    double: bool = False
    dueling: bool = False
    loss: Literal["huber", "squared"] = "huber"
    target_tau: Floor = 1.0
    prioritized: bool = False
    priority_exponent: Floor = 0.6
    importance_exponent: Fraction = 0.4
    priority_mix: Fraction = 0.9
    rescale_values: bool = False
    sequence_length: Span = 8
    sequence_overlap: Fraction = 0.5
    burn_in: Annotated[int, Meta(ge=0, le=1000)] = 8

    def window(self, has_memory: bool) -> Window:
        burn_in, length = (self.burn_in, self.sequence_length) if has_memory else (0, 1)
        return Window(burn_in, length, self.n_step)

    def stride(self, has_memory: bool) -> int:
        """Steps from the start of one sequence to the start of the next."""
        return max(1, round(self.window(has_memory).length * (1 - self.sequence_overlap)))


def loss(error: Tensor, weight: Tensor, huber: bool) -> Tensor:
    """Half the squared error or, with `huber`, its straight continuation past an error of 1."""
    pull = error.clamp(-1, 1) if huber else error
    return (weight * pull * (error - 0.5 * pull)).sum()


class Returns(NamedTuple):
    """[windows, length]: a target is `rewards` + `discounts` * the value at `ends`."""

    rewards: Doubles
    discounts: Doubles
    ends: Ints  # places in the windows' cells, counted flat


def find_returns(
    settings: QSettings, windows: Windows, window: Window, steps: Buffer | Rollout, unit: float
) -> Returns:
    shape = (len(windows.starts), window.length)
    rewards, discounts, ends = np.empty(shape), np.empty(shape), np.empty(shape, np.int64)
    reach = (windows.cells, windows.spans, window.burn_in, window.ahead)
    paid = (steps.reward.ravel(), steps.terminal.ravel())
    n_step(*reach, *paid, settings.gamma, unit, rewards, discounts, ends)
    return Returns(rewards, discounts, ends)


def sequence_errors(errors: Doubles, is_step: Bools, mix: float) -> Doubles:
    """R2D2's mixture of each row's largest and mean absolute error."""
    sizes = np.abs(errors) * is_step
    mixed: Doubles = mix * sizes.max(1) + (1 - mix) * sizes.sum(1) / is_step.sum(1).clip(1)
    return mixed


class QLearner:
    signals: tuple[str, ...] = ("Loss", "Grads (unclipped)", "Q", "Learning Rate")

    def __init__(
        self, settings: QSettings, engine: QEngine, replay: Buffer, scaling: Scaling
    ) -> None:
        s = self._settings = settings
        self.engine = engine
        self.replay = replay
        self._scaling = scaling
        self._has_memory = bool(replay.memory.size)
        self._window = s.window(self._has_memory)
        # `minibatch_size` counts steps, with memory or without.
        self._count = -(-s.minibatch_size // self._window.length)
        self._even = np.full(self._count, 1 / self._count, np.float32)
        self._mask = replay.mask.reshape(replay.episode_step.size, -1)
        # While the target network and the priorities stand still, one draw serves many updates.
        is_steady = not (s.prioritized or self._has_memory)
        self.most_at_once = max(1, _DRAWN_AT_ONCE // self._count) if is_steady else 1
        self._knows_targets = is_steady and not s.double  # before the first of those updates

    def update(self, count: int, rate: float, importance: float) -> list[tuple[float, ...]]:
        """Makes up to `most_at_once` updates, and returns a row of `signals` for each."""
        s, replay, unit = self._settings, self.replay, float(self._scaling.value[1])
        windows = replay.sample(count * self._count, self._window, importance)
        found = find_returns(s, windows, self._window, replay, unit)
        if self._knows_targets:
            later, judged = self._judge(windows, found)
            values = self._aim(judged, judged, later, found.rewards, found.discounts)
            targets = QTargets(values.reshape(count, -1), self._even)
            cells, huber = windows.starts.reshape(count, -1), s.loss == "huber"
            rows = self.engine.fit_each(replay, cells, targets, loss, huber, rate).tolist()
        else:
            rows = self._fit_in_turn(windows, found, rate)
        return [
            (total, norm, (unscale(q) if s.rescale_values else q) * unit, rate)
            for total, norm, q in rows
        ]

    def _fit_in_turn(
        self, windows: Windows, found: Returns, rate: float
    ) -> list[tuple[float, float, float]]:
        s, replay, rows = self._settings, self.replay, []
        for minibatch, targets in (self._runs if self._has_memory else self._steps)(windows, found):
            errors, huber = np.empty(len(minibatch.cells)), s.loss == "huber"
            rows.append(self.engine.fit(replay, minibatch, targets, loss, huber, rate, errors))
        if s.prioritized:
            if (lengths := minibatch.lengths) is not None:
                is_step = np.arange(lengths.max()) < lengths[:, None]
                padded = np.zeros(is_step.shape)
                padded[is_step] = errors
                errors = sequence_errors(padded, is_step, s.priority_mix)
            replay.prioritize(windows.starts, errors)
        return rows

    def _judge(self, windows: Windows, found: Returns) -> tuple[Ints, Floats]:
        """The cells that single steps bootstrap from, and the target network's values there."""
        later = windows.cells.take(found.ends[:, 0])
        return later, self.engine.values(self.replay, Minibatch(later), target=True)

    def _aim(
        self, chooser: Floats, judged: Floats, later: Ints, rewards: Doubles, discounts: Doubles
    ) -> Floats:
        targets, is_rescaled = np.empty(len(later), np.float32), self._settings.rescale_values
        bootstrap(chooser, judged, self._mask, later, rewards, discounts, is_rescaled, targets)
        return targets

    def _steps(self, windows: Windows, found: Returns) -> Iterator[tuple[Minibatch, QTargets]]:
        later, judged = self._judge(windows, found)
        weights = self._even
        if windows.weights is not None:
            weights = (weights * windows.weights).astype(np.float32)
        for start in range(0, len(later), self._count):
            part = slice(start, start + self._count)
            chooser, sums = judged[part], (found.rewards[part], found.discounts[part])
            if self._settings.double:  # the online network chooses, as the last update left it
                chooser = self.engine.values(self.replay, Minibatch(later[part]), target=False)
            targets = self._aim(chooser, judged[part], later[part], *sums)
            yield Minibatch(windows.starts[part]), QTargets(targets, weights)

    def _runs(self, windows: Windows, found: Returns) -> Iterator[tuple[Minibatch, QTargets]]:
        """With memory, each network burns in from the stored state, with no gradient."""
        s, (burn_in, length, _) = self._settings, self._window
        columns, final = np.arange(sum(self._window)), windows.spans[:, 1:]
        is_played = (burn_in <= columns) & (columns <= final)
        is_trained = is_played & (columns < np.minimum(final, burn_in + length))
        cells, lengths = windows.cells[is_played], is_played.sum(1)
        later = (is_played.cumsum() - 1).take(found.ends.ravel())
        online, target = (self._burn_in(windows, is_target) for is_target in (False, True))

        def values(memory: Floats, is_target: bool) -> Floats:
            return self.engine.values(self.replay, Minibatch(cells, lengths, memory), is_target)

        judged = values(target, True)[later]
        chooser = values(online, False)[later] if s.double else judged
        sums = (found.rewards.reshape(-1, 1), found.discounts.reshape(-1, 1))
        targets = self._aim(chooser, judged, cells[later], *sums)

        counts = is_trained.sum(1)
        shares = np.ones(len(counts)) if windows.weights is None else windows.weights
        weights = np.repeat(shares / counts.sum(), counts).astype(np.float32)
        targets = targets[is_trained[:, burn_in : burn_in + length].ravel()]
        yield Minibatch(windows.cells[is_trained], counts, online), QTargets(targets, weights)

    def _burn_in(self, windows: Windows, is_target: bool) -> Floats:
        """The memory at each window's start."""
        stored = self.replay.memory
        memory: Floats = stored.reshape(-1, stored.shape[2])[windows.starts]
        burn_in = self._window.burn_in
        is_real = windows.spans[:, :1] <= np.arange(burn_in)
        if (lengths := is_real.sum(1)).any():
            runs = Minibatch(windows.cells[:, :burn_in][is_real], lengths[lengths > 0])
            memory[lengths > 0] = self.engine.recall(self.replay, runs, is_target)
        return memory
