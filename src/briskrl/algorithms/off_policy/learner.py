"""The learner of SAC and TD3. Its options are n-step returns, priorities and hindsight."""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import msgspec
import numpy as np

from briskrl.algorithms.experience import Experience
from briskrl.algorithms.interleaving import Interleaving, Rounds
from briskrl.algorithms.off_policy.round import Round
from briskrl.algorithms.off_policy.settings import CRITICS, OffPolicySettings
from briskrl.algorithms.settings import discount
from briskrl.algorithms.setup import Setup
from briskrl.core.arrays import Doubles, State
from briskrl.core.model import GRAD_NORM, Stage, Updates
from briskrl.core.rollout import Rollout
from briskrl.core.specs import COSTS

_MOST_NUMBERS = 2**22  # of observations, that are drawn for one round
_MOST_UPDATES = 256  # in one round
_MOST_BOUND = 16  # shapes of round
_LONGEST_EPISODIC = 100  # steps, which are no further to look than with a discount of 0.99

Finish = Callable[[], Doubles]
"""Completes some updates, and returns a row of signals for each."""


class _Schedule(NamedTuple):
    rates: tuple[float, float]  # the critics', and the actor's
    gamma: float
    unit: float  # the reward that counts as 1


class OffPolicyLearner:
    """`stages` train the critics, and then the actor. Without `temperature`, there is none."""

    def __init__(
        self,
        setup: Setup,
        stages: Callable[[Setup, Round], list[Stage]],
        temperature: float | None = None,
        is_tuned: bool = False,
    ) -> None:
        s: OffPolicySettings = setup.settings
        self.store = Experience(setup)
        self._setup, self._settings, self._stages = setup, s, stages
        setup.model.copy()
        self._critics = 1 if s.lone_critic_if_endless else s.critics  # that are trained
        self._temperature = np.array([math.log(temperature or 1), 0, 0, 0], np.float32)
        self._has_temperature, self._is_tuned = temperature is not None, is_tuned
        self._updates = 0
        self._is_episodic: bool | None = None  # see `_watch_endings`
        self._bound = functools.lru_cache(_MOST_BOUND)(self._bind)
        self._interleaved = functools.lru_cache(_MOST_BOUND)(self._bind_interleaved)
        critic, actor = setup.objectives
        self._actor_signals = np.zeros(len(actor.signals))  # of its latest update
        self.signals: tuple[str, ...] = (
            *(*critic.signals, GRAD_NORM, *actor.signals),
            *("Temperature",) * self._has_temperature,
            "Learning Rate",
            *(setup.multipliers.signals if setup.multipliers else ()),
        )
        fitting = _MOST_NUMBERS // (s.minibatch_size * setup.spec.inputs)
        self._most_at_once = min(max(1, fitting), _MOST_UPDATES)

    def learn(self, rollout: Rollout, steps: int) -> Doubles:
        """`store` has had the rollout."""
        if not self._updates and rollout.terminal.any():
            self._critics = self._settings.critics
        if self._is_episodic is not False:
            self._watch_endings(rollout)
        if self._settings.normalize_values:
            self._setup.normalizer.add_rewards(rollout.reward[1:], rollout.steps())
        if COSTS in rollout.columns:
            costs = rollout.columns[COSTS][1:]
            self._setup.normalizer.add_costs(costs, rollout.steps(), is_centred=False)
        return np.empty(0) if self._settings.learn_while_acting else self.start(steps)()

    def _watch_endings(self, rollout: Rollout) -> None:
        """While every episode soon terminates, a discount saves little, and biases the policy."""
        ends = [rollout.terminal[e.row, e.env - rollout.first] for e in rollout.episodes]
        if rollout.episode_step.max() > _LONGEST_EPISODIC or not all(ends):
            self._is_episodic = False
        elif ends:
            self._is_episodic = True

    def start(self, steps: int) -> Finish:
        """Begins the updates that are due. Other threads may go on with them meanwhile."""
        due = int(self.store.steps_since_heatup // self._settings.update_every_steps)
        first = self._begin(due, steps) if self._updates < due else None

        def finish() -> Doubles:
            rows = [first() if first else np.empty((0, len(self.signals)))]
            while self._updates < due:
                rows.append(self._begin(due, steps)())
            return np.concatenate(rows) if rows[1:] else rows[0]

        return finish

    def interleave(self, interleaving: Interleaving, steps: int) -> Finish:
        """As `start`, but the actor's kernel makes the updates, each when it is due."""
        round, rounds = self._interleaved(interleaving, self._first_actor_turn)
        now = self._schedule(round, steps)
        round.draw_noise()
        due = interleaving.due_steps(self._updates) - self.store.steps_since_heatup
        complete = rounds.start(due, (now.gamma, now.unit), now.rates)

        def finish() -> Doubles:
            rows = self._as_signals(round, now, *complete())
            self._updates += len(rows)
            return rows

        return finish

    @property
    def _first_actor_turn(self) -> int:
        """Among the updates to come, the first that moves the actor."""
        return (-1 - self._updates) % self._settings.actor_every_updates

    def _round(self, critics: int, first: int, count: int) -> Round:
        """Of that many updates, of which that one is the `first` to move the actor."""
        turns = range(first, count, self._settings.actor_every_updates)
        return Round(self._setup, CRITICS[:critics], turns, self._temperature)

    def _bind(self, critics: int, first: int, count: int) -> tuple[Round, Updates]:
        round = self._round(critics, first, count)
        return round, self._setup.model.bind(self._stages(self._setup, round))

    def _bind_interleaved(self, interleaving: Interleaving, first: int) -> tuple[Round, Rounds]:
        round = self._round(self._critics, first, interleaving.most_updates)
        return round, interleaving.bind(self._stages(self._setup, round), round.draws())

    def _schedule(self, round: Round, played: int) -> _Schedule:
        """Fills the round's own, too."""
        s, horizon = self._settings, self._setup.horizon
        rate = s.critic_rate(played, horizon)
        actor_rate, actor_updates = rate * s.warmup(played), self._updates // s.actor_every_updates
        round.schedule[:] = actor_rate, actor_updates, min(played / horizon, 1.0)
        gamma = discount(s.gamma, s.episodic_gamma if self._is_episodic else None, played, horizon)
        return _Schedule((rate, actor_rate), gamma, float(self._setup.normalizer.scaling.value[1]))

    def _begin(self, due: int, played: int) -> Finish:
        """Draws the minibatches of as many updates as one round takes."""
        s, count = self._settings, min(due - self._updates, self._most_at_once)
        round, updates = self._bound(self._critics, self._first_actor_turn, count)
        sample = self.store.sample(round.cells.size, round.window, s.importance_exponent)
        now = self._schedule(round, played)
        round.fill(sample, now.gamma, now.unit)
        self._updates += count
        complete = updates(sample.steps, now.rates, in_background=s.learn_while_acting)

        def finish() -> Doubles:
            rows = complete()
            if s.prioritized:
                self.store.replay.prioritize(sample.drawn, round.errors)
            return self._as_signals(round, now, *rows)

        return finish

    def _as_signals(self, round: Round, now: _Schedule, critic: Doubles, actor: Doubles) -> Doubles:
        """From the rows of the updates that were made."""
        (count, start), multipliers = critic.shape, self._setup.multipliers
        rows, stop = np.empty((count, len(self.signals))), start + len(self._actor_signals)
        rows[:, :start] = critic
        rows[:, 1] *= now.unit
        # An update that leaves the actor alone repeats its latest signals.
        own = np.concatenate([self._actor_signals[None], actor[:, :-1]])
        rows[:, start:stop], self._actor_signals = own.take(round.latest[:count], 0), own[-1]
        if self._has_temperature:
            rows[:, stop] = round.temperatures[:count]
        limits = multipliers.values if multipliers else ()
        rows[:, stop + self._has_temperature :] = now.rates[0], *limits
        return rows

    def inherit(self, state: State) -> None:
        """From the run that this one starts from. A fresh temperature would blur its policy."""
        if self._is_tuned and "temperature" in state:
            self._temperature[0] = state["temperature"][0]
        if "temperature" in state and state["counts"][-1] > 1:  # both of its critics are trained
            self._critics = self._settings.critics

    def state(self) -> State:
        own = {"temperature": self._temperature, "actor_signals": self._actor_signals}
        return (
            self.store.state(self._updates, self._critics)
            | own
            | {"is_episodic": self._is_episodic}
        )

    def restore(self, state: State) -> None:
        self._updates, critics = self.store.restore(state)
        self._critics = min(max(critics, 1), self._settings.critics)
        self._temperature[:], self._actor_signals[:] = state["temperature"], state["actor_signals"]
        self._is_episodic = msgspec.convert(state.get("is_episodic"), bool | None)
