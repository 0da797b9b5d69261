"""The learner of SAC and TD3. Its options are n-step returns, priorities and hindsight."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from briskrl.algorithms.experience import Experience
from briskrl.algorithms.off_policy.settings import CRITICS, OffPolicySettings
from briskrl.algorithms.returns import n_step_returns
from briskrl.algorithms.setup import Setup
from briskrl.core.arrays import Doubles, Floats, Ints, State
from briskrl.core.model import GRAD_NORM, Stage, Steps
from briskrl.core.rollout import Rollout
from briskrl.core.specs import COSTS, CRITIC_INPUTS
from briskrl.replay.buffer import Window

_MOST_NUMBERS = 2**22  # of observations, that are drawn for one round
_MOST_UPDATES = 256  # in one round

Finish = Callable[[], Doubles]
"""Completes some updates, and returns a row of signals for each."""


class Round(NamedTuple):
    """The minibatches of some updates. Arrays from `action` on have their cells end to end."""

    critics: tuple[str, ...]
    steps: int  # that have been played
    actor_rate: float  # and the temperature's
    actor_turns: range  # the updates that move the actor too
    actor_updates: int  # before the first of these
    temperature: Floats  # its logarithm, which is what is learned; the gradient; Adam's moments
    temperatures: Doubles  # to be filled, for each update
    cells: Ints  # [updates, cells]
    later: Ints  # where their returns bootstrap
    actor_cells: Ints  # the rows of `cells` in the actor's turns
    action: Floats  # and then any inputs of the critics' own
    later_inputs: Floats  # those inputs, at `later` and at `actor_cells`
    actor_inputs: Floats
    # A critic has an output for the reward, and then one for each limited cost.
    rewards: Doubles  # for each output, summed over n steps
    mixture: Doubles  # the weight of each output in what the actor maximises
    discounts: Doubles
    weight: Floats
    next_noise: Floats
    noise: Floats  # for the actor's cells alone
    errors: Doubles  # to be filled

    def later_extra(self) -> Floats:
        """The target critics' input after the features. Its actions are still to be filled in."""
        return np.hstack([self.next_noise, self.later_inputs])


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
        if self._settings.normalize_values:
            self._setup.normalizer.add_rewards(rollout.reward[1:], rollout.steps())
        if COSTS in rollout.columns:
            costs = rollout.columns[COSTS][1:]
            self._setup.normalizer.add_costs(costs, rollout.steps(), is_centred=False)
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
        every, cells = s.actor_every_updates, windows.starts.reshape(shape)
        turns = range(every - 1 - self._updates % every, count, every)
        later, actor_cells = windows.cells.take(returns.ends), cells[turns.start :: every]
        action = steps.action.reshape(-1, size).take(windows.starts, 0)
        own = [self._critic_inputs(steps, each) for each in (cells, later, actor_cells)]
        rewards, multipliers = returns.rewards, self._setup.multipliers
        if multipliers:
            units = self._setup.normalizer.cost_scaling[1].tolist()
            rewards = np.hstack(
                [
                    rewards,
                    *(
                        n_step_returns(steps, windows, window, s.gamma, each, cost).rewards
                        for cost, each in enumerate(units)
                    ),
                ]
            )
        round = Round(
            critics=CRITICS[: self._critics],
            steps=played,
            actor_rate=rate * s.warmup(played),
            actor_turns=turns,
            actor_updates=self._updates // every,
            temperature=self._temperature,
            temperatures=np.empty(count),
            cells=cells,
            later=later.reshape(shape),
            actor_cells=cells if every == 1 else actor_cells,
            action=np.hstack([action, own[0]]) if own[0].size else action,
            later_inputs=own[1],
            actor_inputs=own[2],
            rewards=rewards,
            mixture=multipliers.weights if multipliers else np.ones(1),
            discounts=returns.discounts.ravel(),
            weight=weight.ravel(),
            next_noise=rng.standard_normal((cells.size, size), np.float32),
            noise=rng.standard_normal((len(turns) * s.minibatch_size, size), np.float32),
            errors=np.empty(cells.size),
        )
        self._updates += count
        updates = self._setup.model.bind(self._stages(self._setup, round))
        complete = updates(steps, (rate, round.actor_rate), in_background=s.learn_while_acting)

        def finish() -> Doubles:
            critic_rows, actor_rows = complete()
            if s.prioritized:
                self.store.replay.prioritize(drawn, round.errors)
            critic_rows[:, 1] *= unit
            # An update that leaves the actor alone repeats its latest signals.
            latest = np.concatenate([self._actor_signals[None], actor_rows[:, :-1]])
            self._actor_signals = latest[-1]
            actor_rows = latest[np.searchsorted(turns, range(count), "right")]
            temperatures = [round.temperatures] * self._has_temperature
            steady = np.tile([rate, *(multipliers.values if multipliers else ())], (count, 1))
            return np.column_stack([critic_rows, actor_rows, *temperatures, steady])

        return finish

    def _critic_inputs(self, steps: Steps, cells: Ints) -> Floats:
        if (stored := steps.columns.get(CRITIC_INPUTS)) is None:
            return np.empty((cells.size, 0), np.float32)
        rows = stored.reshape(-1, stored.shape[2]).take(cells.ravel(), 0)
        return self._setup.normalizer.scaling.critic_inputs(rows)

    def inherit(self, state: State) -> None:
        """From the run that this one starts from. A fresh temperature would blur its policy."""
        if self._is_tuned and "temperature" in state:
            self._temperature[0] = state["temperature"][0]
        if "temperature" in state and state["counts"][-1] > 1:  # both of its critics are trained
            self._critics = self._settings.critics

    def state(self) -> State:
        own = {"temperature": self._temperature, "actor_signals": self._actor_signals}
        return self.store.state(self._updates, self._critics) | own

    def restore(self, state: State) -> None:
        self._updates, critics = self.store.restore(state)
        self._critics = min(max(critics, 1), self._settings.critics)
        self._temperature[:], self._actor_signals[:] = state["temperature"], state["actor_signals"]
