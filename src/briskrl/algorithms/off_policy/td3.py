"""Twin delayed deep deterministic policy gradients (Fujimoto et al. 2018)."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar, NamedTuple

import numpy as np

from briskrl.acting.distributions.squashed import (
    NoisyTanh,
)
from briskrl.algorithms.definition import Algorithm
from briskrl.algorithms.design import Design, Problem
from briskrl.algorithms.off_policy.critics import CriticObjective, Judges, critic_stages, judge
from briskrl.algorithms.off_policy.learner import OffPolicyLearner
from briskrl.algorithms.off_policy.round import Round
from briskrl.algorithms.off_policy.settings import OffPolicySettings, actor_and_critics
from briskrl.algorithms.setup import Setup
from briskrl.core.arrays import Floats, Ints
from briskrl.core.model import Batch, Call, Inference, Stage, Training
from briskrl.core.ranges import Weight
from briskrl.core.specs import POLICY
from briskrl.engines.compiled.shard import Shard
from briskrl.kernels.jit import kernel
from briskrl.kernels.mlp import TANH, activate

if TYPE_CHECKING:
    from torch import Tensor


class TD3Settings(OffPolicySettings):
    actor_every_updates = 2
    action_noise: Weight = 0.1
    target_noise: Weight = 0.2
    target_noise_clip: Weight = 0.5


def stages(setup: Setup, r: Round) -> list[Stage]:
    """The next action comes from the target actor, and the targets move only with the actor."""
    s: TD3Settings = setup.settings
    action, log_prob = r.next_action, np.zeros(len(r.next_noise), np.float32)
    smoothing = Smoothing(r.next_noise, float(s.target_noise), float(s.target_noise_clip), action)
    smooth = Call(smoothed_actions, smoothing)
    judges, turns = Judges(r.actor_inputs, r.mixture, 0.0), r.actor_turns
    objective = setup.objectives[1](fixed_heads=r.critics[:1], judges=judges)
    return [
        Inference((POLICY,), r.later, smooth, of_copy=True, shards=s.shards),
        *critic_stages(setup, r, action, log_prob, target_turns=turns),
        Training(objective, r.actor_cells, turns, s.target_tau, shards=s.shards),
    ]


class Smoothing(NamedTuple):
    noise: Floats
    deviation: float
    clip: float
    action: Floats  # to be filled


@kernel
def smoothed_actions(outputs: Floats, start: int, turn: int, s: Smoothing) -> None:
    activate(outputs.reshape(-1), TANH)
    for n in range(len(outputs)):
        for k in range(outputs.shape[1]):
            noise = min(max(s.deviation * s.noise[start + n, k], -s.clip), s.clip)
            s.action[start + n, k] = min(max(outputs[n, k] + noise, -1), 1)


@dataclass(kw_only=True)
class DeterministicActorObjective:
    signals: ClassVar[tuple[str, ...]] = ("Policy Loss",)
    trains: ClassVar[tuple[str, ...]] = (POLICY,)
    parts: ClassVar[tuple[tuple[str, ...], ...]] = ((POLICY,),)

    fixed_heads: tuple[str]  # the critic
    judges: Judges

    loss_checksum = 0xD55BD106  # tests/test_seams.py prints it; see `core.pairing`

    def loss(self, batch: Batch) -> tuple[Tensor, ...]:
        return (-self.judges.value(batch, self.fixed_heads, batch.output(POLICY).tanh()).mean(),)

    def gradient(self, cells: Ints, starts: Ints) -> Call:
        return Call(_gradient, self.judges)


@kernel
def _gradient(shard: Shard, judges: Judges) -> None:
    action = shard.outputs
    activate(action.reshape(-1), TANH)
    value, by_action = judge(shard, judges, action)
    shard.signals[0] = -value
    for n in range(len(action)):
        for k in range(action.shape[1]):
            shard.grads[n, k] = by_action[n, k] * (1 - action[n, k] * action[n, k])


def learner(setup: Setup) -> OffPolicyLearner:
    return OffPolicyLearner(setup, stages)


def design(settings: TD3Settings, problem: Problem) -> Design:
    distribution = NoisyTanh(problem.actions.size, settings.action_noise)
    return actor_and_critics(settings, problem, distribution)


TD3 = Algorithm(
    name="td3",
    presets="td3",
    settings=TD3Settings,
    learner=learner,
    objectives=(CriticObjective, DeterministicActorObjective),
    actions=("continuous",),
    design=design,
    needs_hidden_layers=True,
    takes_cost_limits=True,
    takes_critic_inputs=True,
)
