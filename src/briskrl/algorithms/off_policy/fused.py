"""A round of updates in one kernel, which threads share and which needs no Python.

It makes the same updates as `OffPolicyLearner._update`, from the same kernels. Each update has four
phases: the critics' gradient, their step, the actor's gradient and its step.
"""

import math
from typing import NamedTuple

import numpy as np

from briskrl.algorithms.off_policy.actor_objectives import ascend_values, squash, squash_backward
from briskrl.algorithms.off_policy.critic_objective import squared_error
from briskrl.algorithms.off_policy.settings import Rules
from briskrl.algorithms.off_policy.targets import next_actions, soft_targets, tune_temperature
from briskrl.core.arrays import Doubles, Floats, Ints
from briskrl.core.jit import kernel
from briskrl.engines.compiled.crew import next_task, task_done
from briskrl.engines.compiled.mlp import TANH, activate
from briskrl.engines.compiled.shards import (
    ShardedMLPs,
    backward,
    descend,
    forward,
    output_grads,
    shard_of,
)

_ACTOR = 0  # among the heads; the critics follow
LOSS, Q, SQUARED_NORM, POLICY_LOSS, ENTROPY, TEMPERATURE = range(6)
"""The columns of `sums`. Each shard adds its own part."""


class Round(NamedTuple):
    """The minibatches of some updates. Arrays start with [updates, cells]."""

    action: Floats
    rewards: Doubles  # summed over n steps
    discounts: Doubles
    weight: Floats
    next_noise: Floats
    noise: Floats  # for the actor's updates alone
    errors: Doubles  # zeros, to be filled
    rate: float
    actor_rate: float  # and the temperature's
    updates: int  # before the first of these


@kernel
def _joined(inputs: Floats, action: Floats) -> Floats:
    joined = np.empty((len(inputs), inputs.shape[1] + action.shape[1]), np.float32)
    for n in range(len(inputs)):
        for i in range(inputs.shape[1]):
            joined[n, i] = inputs[n, i]
        for k in range(action.shape[1]):
            joined[n, np.uint64(inputs.shape[1] + k)] = action[n, k]
    return joined


@kernel
def _targets(
    m: ShardedMLPs,
    rules: Rules,
    r: Round,
    later: Floats,
    temperature: float,
    index: int,
    rows: slice,
    thread: int,
) -> Floats:
    outputs = forward(m, m.weights if rules.is_soft else m.target, _ACTOR, later, thread)
    action, log_prob = next_actions(rules, outputs, r.next_noise[index][rows])
    joined = _joined(later, action)
    first = forward(m, m.target, 1, joined, thread)
    last = forward(m, m.target, 2, joined, thread) if rules.critics > 1 else first
    rewards, discounts = r.rewards[index][rows], r.discounts[index][rows]
    return soft_targets(first, last, log_prob, rewards, discounts, temperature, rules.pessimism)


@kernel
def _critics_gradient(
    m: ShardedMLPs,
    rules: Rules,
    r: Round,
    joined: Floats,
    targets: Floats,
    index: int,
    rows: slice,
    gradient: Floats,
    sums: Doubles,
    thread: int,
) -> None:
    for critic in range(1, 1 + rules.critics):
        q = forward(m, m.weights, critic, joined, thread)
        grads = output_grads(m, critic, len(joined), thread)
        loss, total = squared_error(q, targets, r.weight[index][rows], grads, r.errors[index][rows])
        sums[LOSS] += loss
        sums[Q] += total / (rules.critics * r.weight.shape[1])
        backward(m, critic, joined, gradient, joined[:0], thread)


@kernel
def _actor_gradient(
    m: ShardedMLPs,
    rules: Rules,
    inputs: Floats,
    noise: Floats,
    temperature: float,
    count: int,
    gradient: Floats,
    sums: Doubles,
    thread: int,
) -> None:
    """`count` is the cells of the whole minibatch."""
    rows, features = inputs.shape
    outputs = forward(m, m.weights, _ACTOR, inputs, thread)
    action, log_prob = outputs.copy(), np.zeros(rows, np.float32)
    if rules.is_soft:
        action = np.empty_like(noise)
        squash(outputs, noise, action, log_prob)
    else:
        activate(action.reshape(-1), TANH)
    joined, critics = _joined(inputs, action), rules.critics if rules.is_soft else 1
    first = forward(m, m.weights, 1, joined, thread)
    last = forward(m, m.weights, 2, joined, thread) if critics > 1 else first
    by_first, by_last = output_grads(m, 1, rows, thread), output_grads(m, critics, rows, thread)
    value = ascend_values(first, last, rules.pessimism, count, by_first, by_last)
    for n in range(rows):
        sums[ENTROPY] -= log_prob[n] / count
    sums[POLICY_LOSS] = -temperature * sums[ENTROPY] - value

    by_action, by_joined = np.zeros_like(action), np.empty_like(joined)
    for critic in range(1, 1 + critics):
        backward(m, critic, joined, gradient[:0], by_joined, thread)
        for n in range(rows):
            for k in range(action.shape[1]):
                by_action[n, k] += by_joined[n, features + k]
    grads = output_grads(m, _ACTOR, rows, thread)
    if rules.is_soft:
        squash_backward(outputs, noise, action, by_action, temperature / count, grads)
    else:
        for n in range(rows):
            for k in range(action.shape[1]):
                grads[n, k] = by_action[n, k] * (1 - action[n, k] * action[n, k])
    backward(m, _ACTOR, inputs, gradient, inputs[:0], thread)


@kernel
def work(
    m: ShardedMLPs,
    rules: Rules,
    r: Round,
    inputs: Floats,
    later: Floats,
    temperature: Floats,
    sums: Doubles,
    counters: Ints,
    thread: int,
) -> None:
    """`inputs` and `later` are the network's, in each cell and where its return bootstraps."""
    (updates, count), shards = r.weight.shape, len(m.gradients)
    while True:
        phase, shard = next_task(counters, 4 * updates, shards)
        if phase == 4 * updates:
            return
        index, stage = divmod(phase, 4)
        start, stop = shard_of(count, shard, shards)
        rows, own, gradient = slice(start, stop), sums[index][shard], m.gradients[shard]
        number = r.updates + index + 1
        actor_number, since_actor = divmod(number, rules.actor_every)
        if stage == 0:
            alpha = math.exp(temperature[0])
            own[TEMPERATURE] = alpha / shards
            targets = _targets(m, rules, r, later[index][rows], alpha, index, rows, thread)
            joined = _joined(inputs[index][rows], r.action[index][rows])
            _critics_gradient(m, rules, r, joined, targets, index, rows, gradient, own, thread)
        elif stage == 1:
            tau = rules.tau if rules.is_soft or not since_actor else 0.0
            own[SQUARED_NORM] = descend(m, 1, 1 + rules.critics, shard, r.rate, number, tau)
        elif stage == 2 and not since_actor:
            noise = r.noise[actor_number - r.updates // rules.actor_every - 1][rows]
            alpha = math.exp(temperature[0])
            _actor_gradient(
                m, rules, inputs[index][rows], noise, alpha, count, gradient, own, thread
            )
        elif not since_actor:
            tau = 0.0 if rules.is_soft else rules.tau
            descend(m, _ACTOR, _ACTOR + 1, shard, r.actor_rate, actor_number, tau)
            if rules.learns_temperature and shard == 0:
                excess = -rules.target_entropy
                for each in range(shards):
                    excess += sums[index, each, ENTROPY]
                tune_temperature(temperature, excess, r.actor_rate, actor_number)
        task_done(counters)
