"""The learner of SAC and TD3. Its options are n-step returns, priorities and hindsight."""

import functools
import math
from collections.abc import Callable

import numpy as np

from briskrl.algorithms.experience import Experience
from briskrl.algorithms.n_step import n_step_returns
from briskrl.algorithms.off_policy import fused
from briskrl.algorithms.off_policy.actor_objectives import (
    DeterministicActorObjective,
    SoftActorObjective,
)
from briskrl.algorithms.off_policy.critic_objective import CriticObjective
from briskrl.algorithms.off_policy.fused import Round
from briskrl.algorithms.off_policy.settings import CRITICS, OffPolicySettings
from briskrl.algorithms.off_policy.targets import (
    new_temperature,
    next_actions,
    soft_targets,
    tune_temperature,
)
from briskrl.algorithms.setup import Setup
from briskrl.core.arrays import Doubles, Floats, Ints, State
from briskrl.core.model import GRAD_NORM, Minibatch, Readout, Steps
from briskrl.core.rollout import Rollout
from briskrl.core.specs import ENCODER, POLICY
from briskrl.engines.compiled.crew import Crew
from briskrl.engines.compiled.shards import Shardable
from briskrl.engines.inputs import Inputs
from briskrl.replay.buffer import Window

_FUSED = ((CriticObjective, SoftActorObjective), (CriticObjective, DeterministicActorObjective))
_MOST_NUMBERS = 2**22  # of observations, that are drawn for one round
_MOST_UPDATES = 256  # in one round
_LEAST_SHARED = 5e6  # weights times cells, below which waking a thread costs more than it saves

Finish = Callable[[], Doubles]
"""Completes some updates, and returns a row of signals for each."""


def _outputs(heads: tuple[str, ...], extra: Floats | None = None) -> Readout:
    return Readout(
        tensors=lambda b: [b.output(h, None if extra is None else b.send(extra)) for h in heads],
        arrays=lambda b: [b.forward(h, extra).outputs[: len(b.cells)] for h in heads],
    )


class OffPolicyLearner:
    def __init__(self, setup: Setup) -> None:
        s: OffPolicySettings = setup.settings
        self.store = Experience(setup)
        self._setup, self._settings, self._rules = setup, s, s.rules(setup.spec.actions.size)
        self._online, self._target = setup.model, setup.model.copy()
        self._critic_objective, self._actor_objective = setup.objectives
        self._use_critics(1 if s.lone_critic_if_endless else s.critics)
        self._temperature = new_temperature(self._rules.temperature)
        self._updates = 0
        self._actor_signals = np.zeros(len(self._actor_objective.signals))  # of its latest update
        self.signals: tuple[str, ...] = (
            *(*self._critic_objective.signals, GRAD_NORM, *self._actor_objective.signals),
            *("Temperature",) * self._rules.is_soft,
            "Learning Rate",
        )
        fitting = _MOST_NUMBERS // (s.minibatch_size * setup.spec.inputs)
        self._most_at_once = min(max(1, fitting), _MOST_UPDATES)
        self._mlps = None
        if isinstance(self._online, Shardable) and tuple(setup.objectives) in _FUSED:
            self._mlps = self._online.sharded(s.shards, rows=-(-s.minibatch_size // s.shards))
            self._count_updates = self._online.count_updates
        if self._mlps:
            self._crew = Crew(threads=len(self._mlps.kept))
            self._inputs = [Inputs(setup.spec, setup.normalizer.scaling) for _ in range(2)]

    @property
    def _critics(self) -> tuple[str, ...]:
        return CRITICS[: self._rules.critics]

    def _use_critics(self, count: int) -> None:
        self._rules = self._rules._replace(critics=count)

    def learn(self, rollout: Rollout, steps: int) -> Doubles:
        """`store` has had the rollout."""
        if not self._updates and rollout.terminal.any():
            self._use_critics(self._settings.critics)
        if self._settings.normalize_values:
            self._setup.normalizer.add_rewards(rollout.reward[1:], rollout.steps())
        return np.empty(0) if self._settings.learn_while_acting else self.start(steps)()

    def start(self, steps: int) -> Finish:
        """Begins the updates that are due. Other threads may go on with them meanwhile."""
        due = int(self.store.steps_since_heatup // self._settings.update_every_steps)
        first = self._begin(due, steps) if self._updates < due else None

        def finish() -> Doubles:
            rows = [first() if first else np.empty((0, len(self.signals)))]
            while self._updates < due:
                rows.append(self._begin(due, steps)())
            return np.concatenate(rows)

        return finish

    def _begin(self, due: int, played: int) -> Finish:
        """Draws the minibatches of as many updates as one round takes."""
        s, rng = self._settings, self._setup.rng
        rate = s.critic_rate(played, self._setup.horizon)
        count, window = min(due - self._updates, self._most_at_once), Window(0, 1, s.n_step)
        shape, size = (count, s.minibatch_size), self._setup.spec.actions.size
        steps, windows, drawn = self.store.sample(math.prod(shape), window, s.importance_exponent)
        unit = float(self._setup.normalizer.scaling.value[1])  # the reward that counts as 1
        returns = n_step_returns(steps, windows, window, s.gamma, unit)
        weight = np.full(shape, 1 / s.minibatch_size, np.float32)
        if windows.weights is not None:
            importance = windows.weights.reshape(shape)
            weight *= importance / importance.max(1, keepdims=True)
        actor_updates = len(self._actor_turns(self._updates, count))
        round = Round(
            action=steps.action.reshape(-1, size).take(windows.starts, 0).reshape(*shape, size),
            rewards=returns.rewards.reshape(shape),
            discounts=returns.discounts.reshape(shape),
            weight=weight,
            next_noise=rng.standard_normal((*shape, size), np.float32),
            noise=rng.standard_normal((actor_updates, s.minibatch_size, size), np.float32),
            errors=np.zeros(shape),
            rate=rate,
            actor_rate=rate * s.warmup(played),
            updates=self._updates,
        )
        self._updates += count
        cells = windows.starts.reshape(shape)
        later = windows.cells.take(returns.ends).reshape(shape)
        complete = (self._start_fused if self._mlps else self._defer)(round, steps, cells, later)

        def finish() -> Doubles:
            critic_rows, actor_rows, temperatures = complete()
            if s.prioritized:
                self.store.replay.prioritize(drawn, round.errors.ravel())
            critic_rows[:, 1] *= unit
            # An update that leaves the actor alone repeats its latest signals.
            latest = np.concatenate([self._actor_signals[None], actor_rows])
            self._actor_signals = latest[-1]
            turns = np.searchsorted(self._actor_turns(round.updates, count), range(count), "right")
            columns = (critic_rows, latest[turns], *[temperatures] * self._rules.is_soft)
            return np.column_stack([*columns, np.full(count, rate)])

        return finish

    def _actor_turns(self, before: int, count: int) -> range:
        """Which of the next `count` updates move the actor too."""
        every = self._rules.actor_every
        return range(every - 1 - before % every, count, every)

    def _defer(
        self, round: Round, steps: Steps, cells: Ints, later: Ints
    ) -> Callable[[], tuple[Doubles, Doubles, Doubles]]:
        def complete() -> tuple[Doubles, Doubles, Doubles]:
            critic_rows, temperatures = [], []
            actor_rows: list[Doubles] = []
            turns = self._actor_turns(round.updates, len(cells))
            for index in range(len(cells)):
                temperatures.append(math.exp(self._temperature[0]))
                minibatch, ends = Minibatch(cells[index]), Minibatch(later[index])
                critic_rows.append(self._update_critics(round, index, steps, minibatch, ends))
                if index in turns:
                    actor_rows.append(self._update_actor(round, len(actor_rows), steps, minibatch))
                if index in turns or self._rules.is_soft:
                    self._online.update_copy(self._rules.tau)
            actor_table = np.reshape(actor_rows, (-1, len(self._actor_signals)))
            return np.array(critic_rows), actor_table, np.array(temperatures)

        return complete

    def _update_critics(
        self, round: Round, index: int, steps: Steps, minibatch: Minibatch, later: Minibatch
    ) -> Doubles:
        rules = self._rules
        actor = self._online if rules.is_soft else self._target
        (outputs,) = actor.forward(_outputs((POLICY,)), steps, later)
        action, log_prob = next_actions(rules, outputs, round.next_noise[index])
        q = self._target.forward(_outputs(self._critics, action), steps, later)
        target = soft_targets(
            first=q[0],
            last=q[-1],
            log_prob=log_prob,
            rewards=round.rewards[index],
            discounts=round.discounts[index],
            temperature=math.exp(self._temperature[0]),
            pessimism=rules.pessimism,
        )
        objective = self._critic_objective(
            critics=self._critics,
            action=round.action[index],
            target=target,
            weight=round.weight[index],
            errors=round.errors[index],
        )
        return self._online.fit(objective, steps, [minibatch], round.rate)[0, :]

    def _update_actor(self, round: Round, turn: int, steps: Steps, minibatch: Minibatch) -> Doubles:
        rules = self._rules
        objective = self._actor_objective(
            critics=self._critics,
            noise=round.noise[turn],
            temperature=math.exp(self._temperature[0]),
            pessimism=rules.pessimism,
        )
        signals = self._online.fit(objective, steps, [minibatch], round.actor_rate)[0, :-1]
        if rules.learns_temperature:
            number = round.updates // rules.actor_every + turn + 1
            excess = signals[objective.signals.index("Entropy")] - rules.target_entropy
            tune_temperature(self._temperature, excess, round.actor_rate, number)
        return signals

    def _start_fused(
        self, round: Round, steps: Steps, cells: Ints, later: Ints
    ) -> Callable[[], tuple[Doubles, Doubles, Doubles]]:
        mlps, turns = self._mlps, self._actor_turns(round.updates, len(cells))
        assert mlps
        self._count_updates((ENCODER, *self._critics), len(cells))
        self._count_updates((POLICY,), len(turns))
        inputs, later_inputs = (
            gather(steps, each.ravel()).reshape(*each.shape, -1)
            for gather, each in zip(self._inputs, (cells, later), strict=True)
        )
        sums = np.zeros((len(cells), len(mlps.gradients), fused.TEMPERATURE + 1))
        work = functools.partial(
            fused.work, mlps, self._rules, round, inputs, later_inputs, self._temperature, sums
        )
        join = self._crew.start(work, is_shared=cells.size * len(mlps.weights) > _LEAST_SHARED)

        def complete() -> tuple[Doubles, Doubles, Doubles]:
            join()
            total = sums.sum(1)
            total[:, fused.SQUARED_NORM] **= 0.5
            actor_rows = total[turns, fused.POLICY_LOSS :][:, : len(self._actor_signals)]
            return total[:, : fused.POLICY_LOSS], actor_rows, total[:, fused.TEMPERATURE]

        return complete

    def inherit(self, state: State) -> None:
        """From the run that this one starts from. A fresh temperature would blur its policy."""
        if self._rules.learns_temperature and "temperature" in state:
            self._temperature[0] = state["temperature"][0]
        if "temperature" in state and state["counts"][-1] > 1:  # both of its critics are trained
            self._use_critics(self._settings.critics)

    def state(self) -> State:
        own = {"temperature": self._temperature, "actor_signals": self._actor_signals}
        return self.store.state(self._updates, len(self._critics)) | own

    def restore(self, state: State) -> None:
        self._updates, critics = self.store.restore(state)
        self._use_critics(min(max(critics, 1), self._settings.critics))  # kernels index by it
        self._temperature[:], self._actor_signals[:] = state["temperature"], state["actor_signals"]
