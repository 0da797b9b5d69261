"""Advantage actor-critic: the synchronous form of Mnih et al. 2016. One update for each rollout."""

from __future__ import annotations

from typing import TYPE_CHECKING

from briskrl.algorithms.definition import Algorithm
from briskrl.algorithms.minibatches import all_steps
from briskrl.algorithms.policy_gradient.actor_critic import (
    ActorCritic,
    ActorCriticSettings,
)
from briskrl.algorithms.policy_gradient.objective import (
    ActorCriticObjective,
    advantage_scaling,
    value_and_entropy,
)
from briskrl.algorithms.setup import Setup
from briskrl.core.arrays import Doubles, Floats, Ints
from briskrl.core.distribution import LOG_PROB, LOG_PROB_GRAD
from briskrl.core.jit import kernel
from briskrl.core.model import Batch, CompiledBatch
from briskrl.core.rollout import Rollout
from briskrl.core.specs import POLICY, VALUE

if TYPE_CHECKING:
    from torch import Tensor


class A2CObjective(ActorCriticObjective):
    loss_checksum = 0x574CCF96  # tests/test_seams.py prints it; see `core.pairing`

    def loss(self, batch: Batch) -> tuple[Tensor, ...]:
        policy = self.distribution.measure(batch, self.rollout)
        policy_loss = -(policy.log_prob * self.advantages(batch)).mean()
        return self.with_value_and_entropy(policy_loss, policy, batch)

    def gradient(self, batch: CompiledBatch, signals: Doubles) -> None:
        policy, value = batch.forward(POLICY), batch.forward(VALUE)
        stats = self.distribution.measure_compiled(batch, policy, self.rollout)
        policy_loss = weighted_log_prob(
            batch.cells, self.advantage, self.normalize_advantages, stats
        )
        value_and_entropy(
            policy_loss,
            batch.cells,
            value.outputs,
            self.value_target,
            stats,
            self.value_weight,
            self.entropy_weight,
            value.grads,
            signals,
        )
        self.distribution.backward_compiled(
            batch, policy, self.rollout, stats, self.entropy_weight, kl_weight=0.0
        )


@kernel
def weighted_log_prob(cells: Ints, advantage: Floats, normalize: bool, stats: Doubles) -> float:
    """Returns the policy loss, summed, and fills in its mean's gradient by each log-probability."""
    (mean, scale), policy_loss = advantage_scaling(cells, advantage, normalize), 0.0
    for n in range(len(cells)):
        gain = (advantage.flat[cells[n]] - mean) * scale
        policy_loss -= gain * stats[LOG_PROB, n]
        stats[LOG_PROB_GRAD, n] = -gain / len(cells)
    return policy_loss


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
)
