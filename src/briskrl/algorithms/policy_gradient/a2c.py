"""Advantage actor-critic: the synchronous form of Mnih et al. 2016. One update for each rollout."""

from __future__ import annotations

from typing import TYPE_CHECKING

from briskrl.acting.distributions.product import measure
from briskrl.algorithms.definition import Algorithm
from briskrl.algorithms.minibatches import all_steps
from briskrl.algorithms.policy_gradient.actor_critic import (
    ActorCritic,
    ActorCriticSettings,
)
from briskrl.algorithms.policy_gradient.objective import (
    VALUE_PART,
    ActorCriticObjective,
    Terms,
    policy_gradient,
    value_gradient,
)
from briskrl.algorithms.setup import Setup
from briskrl.core.arrays import Doubles, Ints
from briskrl.core.distribution import LOG_PROB, LOG_PROB_GRAD
from briskrl.core.model import Batch, Call
from briskrl.core.rollout import Rollout
from briskrl.engines.compiled.shard import Shard
from briskrl.kernels.jit import kernel

if TYPE_CHECKING:
    from torch import Tensor


class A2CObjective(ActorCriticObjective):
    loss_checksum = 0x91583124  # tests/test_seams.py prints it; see `core.pairing`

    def loss(self, batch: Batch) -> tuple[Tensor, ...]:
        policy = self.distribution.measure(batch, self.rollout)
        policy_loss = -(policy.log_prob * self.advantages(batch)).mean()
        return self.with_value_and_entropy(policy_loss, policy, batch)

    def gradient(self, cells: Ints, starts: Ints) -> Call:
        return Call(_gradient, self.terms(cells, starts))


@kernel
def _gradient(shard: Shard, terms: Terms) -> None:
    if shard.part == VALUE_PART:
        value_gradient(shard, terms)
        return
    cells, loss = shard.cells, 0.0
    mean, scale = terms.scaling[shard.turn, 0], terms.scaling[shard.turn, 1]
    stats = measure(shard.outputs, cells, shard.free_weights, terms.taken)
    for n in range(len(cells)):
        gain = (terms.advantage[cells[n]] - mean) * scale
        loss -= gain * stats[LOG_PROB, n]
        stats[LOG_PROB_GRAD, n] = -gain / shard.size
    policy_gradient(shard, terms, stats, loss)


class A2CLearner:
    def __init__(self, setup: Setup) -> None:
        self._actor_critic = ActorCritic(setup)
        self._sequence_length = setup.settings.sequence_length
        self.signals: tuple[str, ...] = self._actor_critic.signals

    def learn(self, rollout: Rollout, steps: int) -> Doubles:
        actor_critic = self._actor_critic
        minibatch = all_steps(rollout, self._sequence_length)
        return actor_critic.fit(rollout, actor_critic.gae(rollout, steps), [minibatch], steps)


A2C = Algorithm(
    name="a2c",
    presets="a2c",
    settings=ActorCriticSettings,
    learner=A2CLearner,
    objectives=(A2CObjective,),
    takes_cost_limits=True,
    takes_critic_inputs=True,
)
