"""The arrays that some updates of SAC or TD3 work on. Stages are bound to them once."""

import numpy as np

from briskrl.algorithms.experience import Sample
from briskrl.algorithms.off_policy.settings import OffPolicySettings
from briskrl.algorithms.returns import n_step_returns
from briskrl.algorithms.setup import Setup
from briskrl.core.arrays import Floats
from briskrl.core.specs import COSTS, CRITIC_INPUTS
from briskrl.replay.buffer import Window
from briskrl.replay.draws import Draws

ACTOR_RATE, ACTOR_UPDATES, PROGRESS = range(3)
"""In a round's `schedule`: the rate, the updates before it, and the share of the schedules gone."""


class Round:
    """Arrays from `action` on have the cells of all its minibatches, end to end."""

    def __init__(
        self, setup: Setup, critics: tuple[str, ...], actor_turns: range, temperature: Floats
    ) -> None:
        """`actor_turns` are the updates that move the actor too, and stop where the round does."""
        s: OffPolicySettings = setup.settings
        count, size, spec = actor_turns.stop, s.minibatch_size, setup.spec
        self._setup, self.window = setup, Window(0, 1, s.n_step)
        self.critics, self.actor_turns, self.schedule = critics, actor_turns, np.zeros(3)
        self.temperature = temperature  # its logarithm, which is learned; a gradient; two moments
        self.temperatures = np.empty(count)  # to be filled, for each update
        # For each update, how many of the actor's turns have come by then.
        self.latest = np.searchsorted(actor_turns, range(count), "right")
        # Returns bootstrap at the `later` cells.
        self.cells, self.later = np.zeros((2, count, size), np.int64)
        self.actor_cells = self.cells if len(actor_turns) == count else self.cells[actor_turns]
        cells, own, actions = self.cells.size, spec.column_size(CRITIC_INPUTS), spec.actions.size
        # Each is followed by any inputs of the critics' own. A stage fills in the next actions.
        self.action, self.next_action = np.zeros((2, cells, actions + own), np.float32)
        self.actor_inputs = np.zeros((self.actor_cells.size, own), np.float32)
        # A critic has an output for the reward, and then one for each limited cost.
        self.mixture = np.ones(1 + spec.column_size(COSTS))  # their weights, for the actor
        self.rewards = np.zeros((cells, len(self.mixture)))  # summed over n steps
        self.discounts, self.errors = np.zeros((2, cells))
        self.weight = np.full(cells, 1 / size, np.float32)
        self._noise = np.zeros((cells + self.actor_cells.size, actions), np.float32)
        self.next_noise, self.noise = self._noise[:cells], self._noise[cells:]

    def draws(self) -> Draws:
        """For a kernel to fill, in place of `fill`. There must be no costs or critics' inputs."""
        turns = np.full(len(self.cells), -1)
        turns[self.actor_turns] = range(len(self.actor_turns))
        returns = self.rewards, self.discounts.reshape(-1, 1)
        return Draws(self.cells, self.later, *returns, self.action, self.actor_cells, turns)

    def draw_noise(self) -> None:
        self._setup.rng.standard_normal(dtype=np.float32, out=self._noise)

    def fill(self, sample: Sample, gamma: float, unit: float) -> None:
        """`unit` is the reward that counts as 1."""
        (steps, windows, _), setup, size = sample, self._setup, self._noise.shape[1]
        returns = n_step_returns(steps, windows, self.window, gamma, unit)
        self.cells.ravel()[:] = windows.starts
        windows.cells.take(returns.ends.ravel(), out=self.later.ravel(), mode="clip")
        self.rewards[:, :1], self.discounts[:] = returns.rewards, returns.discounts[:, 0]
        self.action[:, :size] = steps.action.reshape(-1, size).take(windows.starts, 0)
        self.draw_noise()
        if self.actor_cells is not self.cells:
            self.actor_cells[:] = self.cells[self.actor_turns.start :: self.actor_turns.step]
        if windows.weights is not None:
            self.weight[:] = windows.shares(len(self.cells))
        if setup.multipliers:
            self.mixture[:] = setup.multipliers.weights
            for cost, each in enumerate(setup.normalizer.cost_scaling[1].tolist()):
                own = n_step_returns(steps, windows, self.window, gamma, each, cost)
                self.rewards[:, 1 + cost] = own.rewards[:, 0]
        if (stored := steps.columns.get(CRITIC_INPUTS)) is not None:
            rows = stored.reshape(-1, stored.shape[2])
            scale = setup.normalizer.scaling.critic_inputs
            self.action[:, size:] = scale(rows.take(self.cells.ravel(), 0))
            self.next_action[:, size:] = scale(rows.take(self.later.ravel(), 0))
            self.actor_inputs[:] = scale(rows.take(self.actor_cells.ravel(), 0))
