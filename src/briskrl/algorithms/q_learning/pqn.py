"""Parallelised Q-networks (Gallici et al. 2025): Q(lambda) on each rollout, with LayerNorm in place
of a replay and a target network.
"""

import math

import numpy as np

from briskrl.algorithms.definition import Algorithm
from briskrl.algorithms.minibatches import deal
from briskrl.algorithms.q_learning.function import OBJECTIVES, QFunction, acted_values
from briskrl.algorithms.q_learning.settings import EpsilonSettings, QValueSettings, q_networks
from briskrl.algorithms.q_learning.targets import log_policy, rescale_all, state_values
from briskrl.algorithms.returns import gae
from briskrl.algorithms.settings import Needs, RunShape
from briskrl.algorithms.setup import Setup
from briskrl.core.arrays import Arrays, Doubles, Floats, State
from briskrl.core.protocols import Status
from briskrl.core.ranges import Count, Fraction
from briskrl.core.rollout import Rollout


class PQNSettings(EpsilonSettings, QValueSettings):
    layer_norm = True
    loss = "squared"
    q_lambda: Fraction = 0.65
    epochs: Count = 2
    minibatch_size: Count = 128
    sequence_length: Count = 32

    def needs(self, run: RunShape) -> Needs:
        steps = run.num_envs * run.rollout_length
        return Needs(
            minibatch_steps=min(steps, self.minibatch_size),
            updates_per_rollout=self.epochs * math.ceil(steps / self.minibatch_size),
            exploration=self.exploration(run),
        )


def lambda_returns(rollout: Rollout, q: Floats, settings: PQNSettings, unit: float) -> Floats:
    """Peng's Q(lambda), in the network's units. It is GAE's return, on each state's best value."""
    s, r, cells = settings, rollout, np.arange(rollout.value.size)
    values = (
        state_values(q, r.by_cell.mask, cells, s.backup).astype(np.float32).reshape(r.value.shape)
    )
    rewards, advantage = r.reward / np.float32(unit), np.empty_like(values)
    if s.munchausen:
        bonuses = log_policy(q, r.by_cell.mask, cells, r.action, s.backup).reshape(values.shape)
        rewards[1:] += s.munchausen * bonuses[:-1]
    gae(rewards, values, r.last, r.terminal, s.gamma, s.q_lambda, advantage)
    returns: Floats = values + advantage
    if s.rescale_values:
        rescale_all(returns.ravel())
    return returns


class PQNLearner:
    def __init__(self, setup: Setup) -> None:
        self._setup = setup
        self._settings: PQNSettings = setup.settings
        self._q = QFunction(setup)
        self._steps = 0  # that have been learned from
        self.signals = self._q.signals

    def learn(self, rollout: Rollout, steps: int) -> Doubles:
        s, setup, cells = self._settings, self._setup, rollout.steps()
        self._steps, scale = steps + len(cells), setup.normalizer.scaling.value
        q = acted_values(rollout, float(scale[1]))
        if s.normalize_values:
            setup.normalizer.add_rewards(rollout.reward[1:], cells)
        unit, rate = float(scale[1]), s.rate(steps, setup.horizon)
        returns = lambda_returns(rollout, q, s, unit)
        per_epoch = math.ceil(rollout.ends().sum() / s.minibatch_size)
        minibatches = deal(rollout, per_epoch, s.epochs, setup.rng, s.sequence_length)
        sizes = np.array([len(each.cells) for each in minibatches])
        objective = self._q.objective(
            action=rollout.action,
            target=returns.take(np.concatenate([each.cells for each in minibatches])),
            weight=np.repeat(1 / sizes, sizes).astype(np.float32),
            errors=np.empty(sizes.sum()),
        )
        rows = setup.model.fit(objective, rollout, minibatches, rate)
        return self._q.as_signals(rows, unit, rate)

    def parameters(self) -> Arrays:
        return {"epsilon": np.array([self._settings.epsilon_at(self._steps, self._setup.horizon)])}

    def status(self, steps: int, episodes: int, env: int) -> Status:
        return Status(epsilon=float(self.parameters()["epsilon"][0]))

    def state(self) -> State:
        return {"steps": self._steps}

    def restore(self, state: State) -> None:
        self._steps = int(state["steps"])


PQN = Algorithm(
    name="pqn",
    presets="pqn",
    settings=PQNSettings,
    learner=PQNLearner,
    objectives=OBJECTIVES,
    actions=("discrete",),
    design=q_networks,
)
