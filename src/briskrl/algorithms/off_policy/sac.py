"""Soft actor-critic, with a learned temperature (Haarnoja et al. 2018, the second paper)."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar, NamedTuple

import numpy as np

from briskrl.acting.distributions.squashed import (
    LEAST_LOG_STD,
    LOG_STD_RANGE,
    LOG_STD_SHIFT,
    SquashedGaussian,
    log_std,
)
from briskrl.algorithms.definition import Algorithm
from briskrl.algorithms.design import Design, Problem
from briskrl.algorithms.off_policy.critics import CriticObjective, Judges, critic_stages, judge
from briskrl.algorithms.off_policy.learner import OffPolicyLearner
from briskrl.algorithms.off_policy.round import ACTOR_RATE, ACTOR_UPDATES, PROGRESS, Round
from briskrl.algorithms.off_policy.settings import OffPolicySettings, actor_and_critics
from briskrl.algorithms.setup import Setup
from briskrl.core.arrays import Doubles, Floats, Ints
from briskrl.core.model import EVERY_UPDATE, Batch, Call, Inference, Stage, Training
from briskrl.core.ranges import Positive
from briskrl.core.specs import POLICY
from briskrl.engines.compiled.shard import Shard
from briskrl.kernels.jit import kernel
from briskrl.kernels.optimisers import Step, adam

if TYPE_CHECKING:
    from torch import Tensor

f32 = np.float32
_EPSILON = 1e-8  # Adam's, for the temperature


class SACSettings(OffPolicySettings):
    temperature: Positive = 1.0
    target_entropy: float | None = -1.0  # for each number of an action; none fixes the temperature
    final_entropy: float | None = None

    clears = OffPolicySettings.clears | {"target_entropy": "final_entropy"}

    def adaptations(self) -> list[str]:
        if self.target_entropy is None or self.final_entropy is None:
            return []
        return [f"target_entropy goes to {self.final_entropy:g}, so that it ends up precise"]


def stages(setup: Setup, r: Round) -> list[Stage]:
    """Entropy counts, and the next action comes from the current actor."""
    s: SACSettings = setup.settings
    action, log_prob = r.next_action, np.empty(len(r.next_noise), f32)
    objective = setup.objectives[1](
        fixed_heads=r.critics,
        noise=r.noise,
        temperature=r.temperature,
        judges=Judges(r.actor_inputs, r.mixture, float(s.pessimism)),
        log_prob=np.empty(len(r.noise), f32),
    )
    draw = Call(_draw, _Draws(r.next_noise, action, log_prob))
    each: list[Stage] = [
        Inference((POLICY,), r.later, draw, shards=s.shards),
        *critic_stages(setup, r, action, log_prob, target_turns=EVERY_UPDATE),
        Training(objective, r.actor_cells, r.actor_turns, shards=s.shards),
    ]
    if s.target_entropy is not None:
        log_probs = objective.log_prob.reshape(r.actor_cells.shape)
        final = s.target_entropy if s.final_entropy is None else s.final_entropy
        ends = (float(each * r.noise.shape[1]) for each in (s.target_entropy, final))
        tuning = Tuning(r.temperature, log_probs, r.schedule, *ends)
        tune = Call(tune_temperature, tuning)
        each.append(Inference((), r.actor_cells, tune, turns=r.actor_turns, shards=1))
    return each


class _Draws(NamedTuple):
    noise: Floats
    action: Floats
    log_prob: Floats


@kernel
def _draw(outputs: Floats, start: int, turn: int, draws: _Draws) -> None:
    rows = slice(start, start + len(outputs))
    squash(outputs, draws.noise[rows], draws.action[rows], draws.log_prob[rows])


class Tuning(NamedTuple):
    temperature: Floats
    log_prob: Floats  # [turns, cells], of the actor's actions
    schedule: Doubles  # a round's
    first_entropy: float  # the target, as the schedules start and as they end
    final_entropy: float


@kernel
def tune_temperature(outputs: Floats, start: int, turn: int, t: Tuning) -> None:
    """The temperature falls while the entropy is over its target."""
    state, log_prob, entropy = t.temperature, t.log_prob[turn], 0.0
    for n in range(len(log_prob)):
        entropy -= log_prob[n] / len(log_prob)
    target = t.first_entropy + (t.final_entropy - t.first_entropy) * t.schedule[PROGRESS]
    state[1] = entropy - target
    step = Step(1.0, t.schedule[ACTOR_RATE], _EPSILON, int(t.schedule[ACTOR_UPDATES]) + turn + 1)
    adam(state[:1], state[1:2], state[2:3], state[3:], step)


class _Soft(NamedTuple):
    noise: Floats
    temperature: Floats
    judges: Judges
    log_prob: Floats


@dataclass(kw_only=True)
class SoftActorObjective:
    signals: ClassVar[tuple[str, ...]] = ("Policy Loss", "Entropy")
    trains: ClassVar[tuple[str, ...]] = (POLICY,)
    parts: ClassVar[tuple[tuple[str, ...], ...]] = ((POLICY,),)

    fixed_heads: tuple[str, ...]  # the critics
    noise: Floats  # standard normal, for each number of each cell's action
    temperature: Floats  # as `Round` has it
    judges: Judges
    log_prob: Floats  # to be filled, for each cell

    loss_checksum = 0x76BFF92D  # tests/test_seams.py prints it; see `core.pairing`

    def loss(self, batch: Batch) -> tuple[Tensor, ...]:
        from torch.nn.functional import softplus

        (mean, spread), noise = batch.output(POLICY).chunk(2, 1), batch.send(self.noise[batch.rows])
        log_deviation = LEAST_LOG_STD + LOG_STD_RANGE * (spread + LOG_STD_SHIFT).sigmoid()
        u = mean + log_deviation.exp() * noise
        log_slope = 2 * (math.log(2) - u - softplus(-2 * u))  # log(1 - tanh(u)^2), stably
        log_density = -0.5 * noise.square() - log_deviation - 0.5 * math.log(2 * math.pi)
        log_prob = (log_density - log_slope).sum(1)
        batch.keep(log_prob, out=self.log_prob[batch.rows])
        value = self.judges.value(batch, self.fixed_heads, u.tanh())
        return (math.exp(self.temperature[0]) * log_prob - value).mean(), -log_prob.mean()

    def gradient(self, cells: Ints, starts: Ints) -> Call:
        soft = _Soft(self.noise, self.temperature, self.judges, self.log_prob)
        return Call(_gradient, soft)


@kernel
def _gradient(shard: Shard, soft: _Soft) -> None:
    outputs, rows = shard.outputs, slice(shard.start, shard.start + len(shard.cells))
    noise, log_prob = soft.noise[rows], soft.log_prob[rows]
    action, temperature = np.empty(noise.shape, f32), math.exp(soft.temperature[0])
    squash(outputs, noise, action, log_prob)
    (value, by_action), entropy = judge(shard, soft.judges, action), 0.0
    for n in range(len(log_prob)):
        entropy -= log_prob[n] / shard.size
    squash_backward(outputs, noise, action, by_action, temperature / shard.size, shard.grads)
    shard.signals[0], shard.signals[1] = -temperature * entropy - value, entropy


@kernel
def squash(outputs: Floats, noise: Floats, action: Floats, log_prob: Floats) -> None:
    """Draws each cell's action, and works out its log-probability."""
    size = noise.shape[1]
    for n in range(len(noise)):
        total = f32(-size * (0.5 * math.log(2 * math.pi) + 2 * math.log(2)))
        for k in range(size):
            log_deviation = log_std(outputs[n, size + k])
            u = outputs[n, k] + np.exp(log_deviation) * noise[n, k]
            small = np.exp(f32(-2) * abs(u))  # serves both tanh and softplus
            action[n, k] = math.copysign((f32(1) - small) / (f32(1) + small), u)
            total += f32(2) * (abs(u) + np.log(f32(1) + small))
            total -= f32(0.5) * noise[n, k] * noise[n, k] + log_deviation
        log_prob[n] = total


@kernel
def squash_backward(
    outputs: Floats,
    noise: Floats,
    action: Floats,
    by_action: Floats,
    by_log_prob: float,
    grads: Floats,
) -> None:
    size = noise.shape[1]
    for n in range(len(noise)):
        for k in range(size):
            a, log_deviation = action[n, k], log_std(outputs[n, size + k])
            by_u = grads[n, k] = by_action[n, k] * (1 - a * a) + by_log_prob * 2 * a
            share = (log_deviation - LEAST_LOG_STD) / LOG_STD_RANGE
            by_log_deviation = by_u * np.exp(log_deviation) * noise[n, k] - by_log_prob
            grads[n, size + k] = by_log_deviation * LOG_STD_RANGE * share * (1 - share)


def learner(setup: Setup) -> OffPolicyLearner:
    s: SACSettings = setup.settings
    return OffPolicyLearner(setup, stages, s.temperature, is_tuned=s.target_entropy is not None)


def design(settings: SACSettings, problem: Problem) -> Design:
    return actor_and_critics(settings, problem, SquashedGaussian(problem.actions.size))


SAC = Algorithm(
    name="sac",
    presets="sac",
    settings=SACSettings,
    learner=learner,
    objectives=(CriticObjective, SoftActorObjective),
    actions=("continuous",),
    design=design,
    needs_hidden_layers=True,
    takes_cost_limits=True,
    takes_critic_inputs=True,
)
