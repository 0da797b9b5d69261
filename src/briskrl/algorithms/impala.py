"""IMPALA (Espeholt et al. 2018): actors run ahead of the learner, and V-trace corrects for it."""

from typing import Annotated, ClassVar, Literal

import numpy as np
from msgspec import Meta

from briskrl.algorithms.a2c import loss
from briskrl.algorithms.minibatches import all_rows, all_steps
from briskrl.algorithms.on_policy import Estimate, OnPolicyLearner, OnPolicySettings
from briskrl.algorithms.returns import v_trace
from briskrl.algorithms.trajectories import Trajectories
from briskrl.core.arrays import Arrays, Doubles, State
from briskrl.core.ranges import Count, Positive
from briskrl.core.rollout import Rollout

_LARGEST_LOG_RATIO = 50.0  # far past any cap, and short of overflow


class IMPALASettings(OnPolicySettings, frozen=True, kw_only=True):
    is_asynchronous: ClassVar[bool] = True
    queue_size: Count | None = None
    batch_trajectories: Annotated[int, Meta(ge=1, le=4096)] = 32
    sequence_length: Count = 1000  # so that a gradient goes back through the whole trajectory
    rho_cap: Positive = 1.0
    trace_cap: Positive = 1.0
    loss_reduction: Literal["mean", "sum"] = "mean"


class IMPALA:
    store = None

    def __init__(
        self, settings: IMPALASettings, learner: OnPolicyLearner, waiting: Trajectories
    ) -> None:
        self._settings = settings
        self._learner = learner
        self._waiting = waiting
        self._updates = 0
        self.signals: tuple[str, ...] = (*learner.signals, "Policy Lag")

    def learn(self, rollout: Rollout, steps: int) -> Doubles:
        batches = filter(self._learner.can_learn, self._waiting.add(rollout))
        rows = [self._update(batch, steps) for batch in batches]
        return np.array(rows).reshape(-1, len(self.signals))

    def _update(self, batch: Rollout, steps: int) -> Doubles:
        s, learner = self._settings, self._learner
        log_prob = learner.revalue(batch, all_rows(batch, bool(learner.run_length)))
        ratio = np.exp(np.minimum(log_prob - batch.log_prob, _LARGEST_LOG_RATIO))
        returns, advantage = np.empty((2, *ratio.shape), np.float32)
        seen = (batch.reward, batch.value, batch.last, batch.terminal, ratio)
        v_trace(*seen, s.gamma, s.gae_lambda, (s.rho_cap, s.trace_cap), returns, advantage)

        minibatch, terms = all_steps(batch, learner.run_length), learner.terms(steps, ratio=False)
        weight = len(minibatch.cells) if s.loss_reduction == "sum" else 1
        estimate = Estimate(advantage, returns)
        signals = learner.fit(batch, steps, [minibatch], loss, terms, estimate, weight)
        learner.finish(batch)
        lag = self._updates - self._waiting.versions.mean()
        self._updates += 1
        return np.column_stack([signals, [lag]])

    def parameters(self) -> Arrays:
        return self._learner.parameters()

    def state(self) -> State:
        return self._learner.state() | {"waiting": self._waiting.state(), "updates": self._updates}

    def restore(self, state: State) -> None:
        self._learner.restore(state)
        self._waiting.restore(state["waiting"])
        self._updates = int(state["updates"])
