"""DFP's targets, its loss and its learner, and its definition, which settles what it measures."""

from __future__ import annotations

import functools
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, ClassVar, NamedTuple

import numpy as np

from briskrl.algorithms.definition import Algorithm
from briskrl.algorithms.design import LIVE_BIAS, Design, Problem
from briskrl.algorithms.dfp.goals import GoalGreedy
from briskrl.algorithms.dfp.measurements import (
    GOAL,
    MEASUREMENT,
    REWARD,
    Measured,
    Measures,
    grouped,
    pick,
)
from briskrl.algorithms.dfp.settings import DFPSettings
from briskrl.algorithms.experience import Experience
from briskrl.algorithms.setup import Setup
from briskrl.core.arrays import Bools, Doubles, Floats, Ints, State
from briskrl.core.errors import InputError
from briskrl.core.model import GRAD_NORM, Batch, Call, Minibatch
from briskrl.core.rollout import Rollout
from briskrl.core.specs import POLICY, Column
from briskrl.engines.compiled.shard import Shard
from briskrl.kernels.jit import kernel
from briskrl.replay.buffer import Replay, Window, Windows

if TYPE_CHECKING:
    from torch import Tensor

EXPECTATION = "expectation"
"""The head that predicts the mean over the actions. The policy head predicts each one's offset."""
_SCALE_SAMPLES = 2048
# Dosovitskiy and Koltun's. Other game variables count for nothing until a goal names them.
_DOOM_GOAL = {"ammo": 0.5, "health": 0.5, "frags": 1.0}
_LEAST_WEIGHT = {"positive": 0.0, "signed": -1.0, None: None}
_ONLY_REWARD = (
    "DFP predicts the accumulated reward. To predict numbers from the observation or `info`, name "
    "them: --goal NAME=WEIGHT."
)


class _Futures(NamedTuple):
    action: Floats
    target: Floats
    weight: Floats


@dataclass(kw_only=True)
class FutureObjective:
    signals: ClassVar[tuple[str, ...]] = ("Loss",)
    parts: ClassVar[tuple[tuple[str, ...], ...]] = ((POLICY, EXPECTATION),)

    action: Floats  # the replay's
    # Both are [cells, offsets * measurements]. A change that isn't known has no weight.
    target: Floats
    weight: Floats

    loss_checksum = 0x6AE8EF2B  # tests/test_seams.py prints it; see `core.pairing`

    def loss(self, batch: Batch) -> tuple[Tensor, ...]:
        """The squared error, summed over a step's known targets and averaged over the steps."""
        count, size = self.target.shape
        by_action = batch.output(POLICY).view(count, -1, size)
        action = batch.take(self.action).long()[:, :, None]
        taken = by_action.gather(1, action.expand(-1, -1, size))[:, 0]
        error = batch.output(EXPECTATION) + taken - by_action.mean(1) - batch.send(self.target)
        return ((batch.send(self.weight) * error.square()).sum(),)

    def gradient(self, cells: Ints, starts: Ints) -> Call:
        return Call(_gradient, _Futures(self.action.ravel(), self.target, self.weight))


@kernel
def _gradient(shard: Shard, futures: _Futures) -> None:
    size = futures.target.shape[1]
    actions = shard.outputs.shape[1] // size - 1  # the expectation follows their offsets
    for n in range(len(shard.cells)):
        outputs, grads = shard.outputs[n].reshape(-1, size), shard.grads[n].reshape(-1, size)
        row, taken = shard.start + n, int(futures.action[shard.cells[n]])
        for k in range(size):
            error = outputs[actions, k] + outputs[taken, k] - futures.target[row, k]
            for a in range(actions):
                error -= outputs[a, k] / actions
            grad = grads[actions, k] = 2 * futures.weight[row, k] * error
            for a in range(actions):
                grads[a, k] = grad * ((a == taken) - 1 / actions)
            shard.signals[0] += grad * error / 2


def changes(replay: Replay, windows: Windows, offsets: Ints, held: Bools) -> tuple[Doubles, Bools]:
    """[windows, offsets, measurements]: the change after each start, and whether it is known.

    It isn't past the episode's end, or the newest step. But after a real ending, a measurement
    that is `held` is known to stay as it is.
    """
    seen = replay.columns[MEASUREMENT].reshape(replay.episode_step.size, -1)
    cells, final = windows.cells, windows.cells[:, -1]  # a short window repeats its final cell
    is_reached = offsets <= windows.spans[:, 1:]
    has_ended = replay.last.take(final) & replay.terminal.take(final)
    is_known = is_reached[:, :, None] | (has_ended[:, None, None] & held)
    change = seen[cells[:, offsets]] - seen[cells[:, :1]]
    is_shown = ~np.isnan(change)  # a reset may not show every measurement
    return np.where(is_shown, change, 0.0), is_known & is_shown


class DFPLearner:
    def __init__(self, setup: Setup) -> None:
        s: DFPSettings = setup.settings
        names = setup.spec.distribution.names
        self.store = Experience(setup)
        self.signals: tuple[str, ...] = (*setup.objectives[0].signals, GRAD_NORM, "Learning Rate")
        self._setup, self._settings = setup, s
        self._offsets = np.array(s.offsets)
        self._window = Window(burn_in=0, length=1, ahead=s.offsets[-1])
        # No reward comes after a real ending, so its sum is known to stay as it is.
        self._held = np.array([s.hold_after_ending or name == REWARD for name in names])
        self.scales = np.array(s.measurement_scales or [0.0] * len(names))  # 0: not yet set
        self._updates = 0

    def learn(self, rollout: Rollout, steps: int) -> Doubles:
        s, setup, replay, rows = self._settings, self._setup, self.store.replay, []
        rate = s.rate(steps, setup.horizon)
        while (self._updates + 1) * s.update_every_steps <= self.store.steps_since_heatup:
            windows = replay.sample(s.minibatch_size, self._window, 0.0)
            change, is_known = changes(replay, windows, self._offsets, self._held)
            if (unset := (self.scales == 0) & change.any((0, 1))).any():
                self._set_scales(unset, change[:, -1])
            scaled = change / np.where(self.scales > 0, self.scales, 1.0)
            objective = setup.objectives[0](
                action=replay.action,
                target=scaled.reshape(len(scaled), -1).astype(np.float32),
                weight=(is_known / len(scaled)).reshape(len(scaled), -1).astype(np.float32),
            )
            (row,) = setup.model.fit(objective, replay, [Minibatch(windows.starts)], rate).tolist()
            rows.append((*row, rate))
            self._updates += 1
        return np.array(rows)

    def _set_scales(self, unset: Bools, seen: Doubles) -> None:
        """A scale is the size of the changes over the longest offset, where there are any.

        It is set once, when the measurement first moves: it is also the unit of the goal's weight.
        """
        replay = self.store.replay
        windows = replay.sample(_SCALE_SAMPLES, self._window, 0.0)
        more = changes(replay, windows, self._offsets, self._held)[0][:, -1]
        longest = np.concatenate([seen, more])
        squares = np.square(longest).sum(0) / np.count_nonzero(longest, axis=0).clip(1)
        self.scales[unset] = np.sqrt(squares)[unset]

    def state(self) -> State:
        return self.store.state(self._updates) | {"scales": self.scales}

    def restore(self, state: State) -> None:
        (self._updates,), self.scales[:] = self.store.restore(state), state["scales"]


def _settle(s: DFPSettings, problem: Problem) -> tuple[dict[str, str], dict[str, float]]:
    """The key of each measurement by its name, and the goal."""
    keys = problem.numbers()
    usual = dict.fromkeys(pick(grouped(keys), keys), 1.0)
    if "doom" in problem.traits:
        usual = {name: _DOOM_GOAL.get(name, 0.0) for name in keys}
    goal = usual if any(usual.values()) else usual | {REWARD: 1.0}
    if s.goal:
        goal = dict(zip(pick(s.goal, keys), s.goal.values(), strict=True))
    picked = pick(s.measurements or usual | goal, keys)
    if not s.goal:
        goal = {name: goal.get(name, 1.0) for name in picked}
        goal = goal if any(goal.values()) else dict.fromkeys(picked, 1.0)
    if s.measurement_scales and len(s.measurement_scales) != len(picked):
        raise InputError(f"measurement_scales must have a number for each of: {', '.join(picked)}.")
    return picked, goal


def design(s: DFPSettings, problem: Problem) -> Design:
    keys, goal = _settle(s, problem)
    greedy = GoalGreedy(
        choices=problem.actions.outputs,
        names=tuple(keys),
        goal=(),
        time_weights=s.time_weights,
        takes_goal=bool(s.random_goals),
    ).toward(goal)
    measures = Measures(keys, greedy.goal, least_weight=_LEAST_WEIGHT[s.random_goals])
    return Design(
        heads=(
            problem.policy_head(greedy.outputs, hidden_bias=LIVE_BIAS),
            problem.value_head(EXPECTATION, greedy.predictions, hidden_bias=LIVE_BIAS),
        ),
        distribution=greedy,
        columns=(
            Column(name=MEASUREMENT, size=len(keys), dtype="float64"),
            Column(name=GOAL, size=len(keys), is_input=greedy.takes_goal),
        ),
        wrapper=functools.partial(Measured, measures=measures, shape=problem.shape_reward),
        settings=replace(s, measurements=greedy.names, goal=greedy.goal_weights()),
        notes=(_ONLY_REWARD,) if set(keys) == {REWARD} else (),
    )


DFP = Algorithm(
    name="dfp",
    presets="dfp",
    settings=DFPSettings,
    learner=DFPLearner,
    objectives=(FutureObjective,),
    actions=("discrete",),
    design=design,
    needs_hidden_layers=True,
)
