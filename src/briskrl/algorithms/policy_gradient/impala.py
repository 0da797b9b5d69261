"""IMPALA (Espeholt et al. 2018): actors run ahead of the learner, and V-trace corrects for it."""

from typing import Annotated, Literal

import numpy as np
from msgspec import Meta

from briskrl.algorithms.definition import Algorithm
from briskrl.algorithms.minibatches import all_rows, all_steps
from briskrl.algorithms.policy_gradient.a2c import A2CObjective
from briskrl.algorithms.policy_gradient.actor_critic import (
    ActorCritic,
    ActorCriticSettings,
    Estimate,
    measure_and_value,
    with_columns,
)
from briskrl.algorithms.returns import v_trace
from briskrl.algorithms.settings import Needs, RunShape, queue_depth
from briskrl.algorithms.setup import Setup
from briskrl.core.arrays import Doubles, Floats, State
from briskrl.core.distribution import LOG_PROB
from briskrl.core.errors import InputError
from briskrl.core.ranges import Count, Positive
from briskrl.core.rollout import Rollout

_LARGEST_LOG_RATIO = 50.0  # far past any cap, and short of overflow


class IMPALASettings(ActorCriticSettings):
    queue_size: Count | None = None
    batch_trajectories: Annotated[int, Meta(ge=1, le=4096)] = 32
    sequence_length: Count = 1000  # so that a gradient goes back through the whole trajectory
    rho_cap: Positive = 1.0
    trace_cap: Positive = 1.0
    loss_reduction: Literal["mean", "sum"] = "mean"

    def needs(self, run: RunShape) -> Needs:
        if self.loss_reduction == "sum" and self.normalize_advantages:
            raise InputError("loss_reduction=sum needs normalize_advantages=false.")
        return Needs(
            minibatch_steps=self.batch_trajectories * run.rollout_length,
            is_asynchronous=True,
            queue_depth=queue_depth(self.queue_size, run.num_envs),
            batch_width=self.batch_trajectories,
        )


class IMPALALearner:
    def __init__(self, setup: Setup) -> None:
        self._setup = setup
        self._settings: IMPALASettings = setup.settings
        self._actor_critic = ActorCritic(setup)
        self._updates = 0
        self.signals: tuple[str, ...] = (*self._actor_critic.signals, "Policy Lag")

    def learn(self, rollout: Rollout, steps: int) -> Doubles:
        s, r, actor_critic = self._settings, rollout, self._actor_critic
        ratio = np.exp(np.minimum(self._revalue(r) - r.log_prob, _LARGEST_LOG_RATIO))
        returns, advantage = np.empty((2, *ratio.shape), np.float32)
        caps = (s.rho_cap, s.trace_cap)
        v_trace(
            r.reward,
            r.value,
            r.last,
            r.terminal,
            ratio,
            s.discount(steps, self._setup.horizon),
            s.gae_lambda,
            caps,
            returns,
            advantage,
        )

        minibatch = all_steps(r, s.sequence_length)
        loss_scale = len(minibatch.cells) if s.loss_reduction == "sum" else 1
        rows = actor_critic.fit(
            r, Estimate(advantage, returns), [minibatch], steps, loss_scale=loss_scale
        )
        lag, self._updates = self._updates - r.version, self._updates + 1
        return with_columns(rows, lag)

    def _revalue(self, rollout: Rollout) -> Floats:
        """Puts the current network's values in the rollout, and returns its log-probabilities."""
        setup, log_prob = self._setup, np.empty_like(rollout.value)
        rows = all_rows(rollout)
        stats, value = measure_and_value(setup.model, rollout, rows)
        mean, deviation = setup.normalizer.scaling.value.tolist()
        log_prob.put(rows.cells, stats[LOG_PROB])
        rollout.value.put(rows.cells, value * deviation + mean)
        return log_prob

    def state(self) -> State:
        return {"updates": self._updates}

    def restore(self, state: State) -> None:
        self._updates = int(state["updates"])


IMPALA = Algorithm(
    name="impala",
    presets="impala",
    settings=IMPALASettings,
    learner=IMPALALearner,
    objectives=(A2CObjective,),
)
