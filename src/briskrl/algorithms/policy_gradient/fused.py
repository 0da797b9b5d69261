"""All of PPO's updates on a rollout in one kernel, for two MLPs under Adam.

They are the updates of `model.fit` on a `PPOObjective`, from the same kernels. The policy and the
critic are a task each, for two threads, and share only the norm by which the gradient is clipped.
"""

import functools
import math
from typing import Any, NamedTuple

import numpy as np

from briskrl.acting.distributions import categorical, gaussian
from briskrl.algorithms.policy_gradient.actor_critic import ActorCritic
from briskrl.algorithms.policy_gradient.objective import clipped_surrogate
from briskrl.algorithms.setup import Setup
from briskrl.core.arrays import Bools, Doubles, Floats, Ints
from briskrl.core.distribution import ENTROPY, KL
from briskrl.core.jit import kernel
from briskrl.core.model import Minibatch
from briskrl.core.rollout import Rollout
from briskrl.core.specs import POLICY, VALUE
from briskrl.engines.compiled.blocked import LEAST_BLOCKED
from briskrl.engines.compiled.crew import Crew, next_task, task_done
from briskrl.engines.compiled.descent import adam, norm, shrinkage
from briskrl.engines.compiled.shards import Shardable, ShardedMLPs, backward, forward, output_grads
from briskrl.engines.inputs import Inputs

_POLICY, _CRITIC = range(2)  # among the heads
_LOSS, _SQUARED_NORM, _ENTROPY, _KL = range(4)  # in `sums`, which is [heads, updates, these]
_MOST_NUMBERS = 2**22  # in a rollout's inputs, which are all built at once
# In weights times cells:
_LEAST_SHARED = 2e7  # below which waking a thread costs more than it saves
_MOST_WORK = 1e10  # above which Ctrl-C would wait for the kernel for over a second
_DISTRIBUTIONS = (categorical.Categorical, gaussian.Gaussian)


class _Job(NamedTuple):
    """Arrays from `inputs` to `value_target` go by cell."""

    cells: Ints  # of all the minibatches, end to end
    starts: Ints
    choices: Ints  # empty for a Gaussian
    inputs: Floats
    mask: Bools
    action: Floats
    head: Floats
    log_prob: Floats
    advantage: Floats
    value_target: Floats
    normalize: bool
    clip: float
    kl_weight: float
    entropy_weight: float
    value_weight: float
    rates: Doubles  # for each head
    updates: int  # before the first of these


@kernel
def _policy_loss(
    m: ShardedMLPs, j: _Job, cells: Ints, outputs: Floats, grads: Floats, sums: Doubles
) -> None:
    stats, free = np.empty((4, len(cells))), slice(0, m.first_weights[_POLICY])
    if len(j.choices):
        categorical.measure(outputs, cells, j.choices, j.mask, j.action, j.head, stats)
    else:
        gaussian.measure(outputs, cells, m.weights[free], j.action, j.head, stats)
    loss = clipped_surrogate(
        cells, j.log_prob, j.advantage, j.normalize, j.clip, j.kl_weight, stats
    )
    sums[_LOSS] = loss / len(cells)
    for n in range(len(cells)):
        sums[_ENTROPY] += stats[ENTROPY, n] / len(cells)
        sums[_KL] += stats[KL, n] / len(cells)
    entropy, kl = j.entropy_weight, j.kl_weight
    if len(j.choices):
        categorical.backward(outputs, cells, j.choices, j.action, j.head, stats, entropy, kl, grads)
    else:
        log_std, by_log_std = m.weights[free], m.gradient[free]
        gaussian.backward(
            outputs, cells, log_std, j.action, j.head, stats, entropy, kl, grads, by_log_std
        )


@kernel
def _value_loss(j: _Job, cells: Ints, value: Floats, grads: Floats, sums: Doubles) -> None:
    for n in range(len(cells)):
        error = value[n, 0] - j.value_target[cells[n]]
        grads[n, 0] = 2.0 * j.value_weight * error / len(cells)
        sums[_LOSS] += error * error / len(cells)


@kernel
def work(m: ShardedMLPs, j: _Job, sums: Doubles, counters: Ints, thread: int) -> None:
    """A task makes one head's step for the minibatch before, and then its next gradient."""
    count = len(j.starts) - 1
    while True:
        index, place = next_task(counters, count + 1, 2)
        if index > count:
            return
        # The critic is done sooner, so its thread asks first, and keeps its weights in its cache.
        head = _CRITIC - place
        own = slice(0 if head == _POLICY else m.first_weights[head], m.first_weights[head + 1])
        gradient = m.gradient[own]
        if index:
            policy, critic = sums[_POLICY, index - 1], sums[_CRITIC, index - 1]
            whole = math.sqrt(policy[_SQUARED_NORM] + critic[_SQUARED_NORM])
            shrink, rate = shrinkage(whole, m.max_grad_norm), j.rates[head]
            weights, means, squares = m.weights[own], m.means[own], m.squares[own]
            adam(weights, gradient, means, squares, shrink, rate, m.epsilon, j.updates + index)
        if index < count:
            cells = j.cells[j.starts[index] : j.starts[index + 1]]
            inputs = np.empty((len(cells), j.inputs.shape[1]), np.float32)
            for n in range(len(cells)):
                for i in range(inputs.shape[1]):
                    inputs[n, i] = j.inputs[cells[n], i]
            outputs = forward(m, m.weights, head, inputs, thread)
            grads = output_grads(m, head, len(cells), thread)
            if head == _POLICY:
                _policy_loss(m, j, cells, outputs, grads, sums[head, index])
            else:
                _value_loss(j, cells, outputs, grads, sums[head, index])
            backward(m, head, inputs, m.gradient, inputs[:0], thread)
            sums[head, index, _SQUARED_NORM] = norm(gradient) ** 2
        task_done(counters)


class FusedActorCritic(ActorCritic):
    def __init__(self, setup: Setup, model: Shardable, mlps: ShardedMLPs) -> None:
        super().__init__(setup)
        self._model, self._mlps = model, mlps
        self._crew = Crew(threads=len(mlps.kept))
        self._inputs = Inputs(setup.spec, setup.normalizer.scaling)

    @staticmethod
    def where_possible(setup: Setup) -> ActorCritic:
        model, spec, rows = setup.model, setup.spec, setup.needs.minibatch_steps
        is_plain = type(spec.distribution) in _DISTRIBUTIONS and rows < LEAST_BLOCKED
        is_plain &= [head.name for head in spec.heads] == [POLICY, VALUE]
        is_plain &= set(setup.settings.optimizer_spec().rate_multiples) == {VALUE}
        if not (is_plain and isinstance(model, Shardable)):
            return ActorCritic(setup)
        mlps = model.sharded(shards=2, rows=rows, has_own_rates=True)
        return FusedActorCritic(setup, model, mlps) if mlps else ActorCritic(setup)

    def _update(
        self,
        objective: Any,
        rollout: Rollout,
        minibatches: list[Minibatch],
        rate: float,
        value_multiple: float,
    ) -> Doubles:
        sizes, size = [len(each.cells) for each in minibatches], rollout.episode_step.size
        cost = sum(sizes) * len(self._mlps.weights)
        is_roomy = max(sizes) <= self._setup.needs.minibatch_steps
        if not is_roomy or cost > _MOST_WORK or size * rollout.spec.inputs > _MOST_NUMBERS:
            return super()._update(objective, rollout, minibatches, rate, value_multiple)
        taken = rollout.by_cell
        job = _Job(
            cells=np.concatenate([each.cells for each in minibatches]),
            starts=np.cumsum([0, *sizes]),
            choices=np.array(rollout.spec.actions.choices, np.int64),
            inputs=self._inputs(rollout, np.arange(size)),
            mask=taken.mask,
            action=taken.action,
            head=taken.head,
            log_prob=taken.log_prob,
            advantage=objective.advantage.ravel(),
            value_target=objective.value_target.ravel(),
            normalize=objective.normalize_advantages,
            clip=float(objective.clip),
            kl_weight=float(objective.kl_weight),
            entropy_weight=float(objective.entropy_weight),
            value_weight=float(objective.value_weight),
            rates=np.array([rate, rate * value_multiple]),
            updates=self._model.count_updates((), len(sizes)),
        )
        sums = np.zeros((2, len(sizes), _KL + 1))
        tasks = functools.partial(work, self._mlps, job, sums)
        self._crew.start(tasks, is_shared=cost > _LEAST_SHARED)()
        (policy_loss, _, entropy, kl), value_loss = sums[_POLICY].T, sums[_CRITIC, :, _LOSS]
        loss = policy_loss + job.value_weight * value_loss - job.entropy_weight * entropy
        grad_norm = np.sqrt(sums[..., _SQUARED_NORM].sum(0))
        return np.column_stack([loss, policy_loss, value_loss, entropy, kl, grad_norm])
