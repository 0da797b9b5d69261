"""IMPALA (Espeholt et al. 2018): actors run ahead of the learner, and V-trace corrects for it."""

from typing import Annotated, ClassVar, Literal

import numpy as np
from msgspec import Meta

from briskrl.algorithms.a2c import loss
from briskrl.algorithms.minibatches import all_rows, all_steps
from briskrl.algorithms.on_policy import Estimate, OnPolicyLearner, OnPolicySettings
from briskrl.core.arrays import Arrays, Doubles, State
from briskrl.core.ranges import Count, Positive
from briskrl.core.rollout import Rollout, require_sound
from briskrl.kernels.returns import v_trace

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
    """A trajectory is one environment's column of a rollout. Each is learned from once."""

    store = None

    def __init__(self, settings: IMPALASettings, learner: OnPolicyLearner, batch: Rollout) -> None:
        self._settings = settings
        self._learner = learner
        self._batch = batch
        self._versions = np.zeros(batch.width, np.int64)
        self._filled = self._updates = 0
        self.signals: tuple[str, ...] = (*learner.signals, "Policy Lag")

    def learn(self, rollout: Rollout, steps: int) -> Doubles:
        batch, rows, taken = self._batch, [np.empty((0, len(self.signals)))], 0
        while count := min(rollout.width - taken, batch.width - self._filled):
            place = slice(self._filled, self._filled + count)
            for name, array in batch.arrays.items():
                array[:, place] = rollout.arrays[name][:, taken : taken + count]
            self._versions[place] = rollout.version
            taken, self._filled = taken + count, place.stop % batch.width
            if not self._filled and self._learner.can_learn(batch):
                rows.append(self._update(steps))
        return np.concatenate(rows)

    def _update(self, steps: int) -> Doubles:
        s, learner, batch = self._settings, self._learner, self._batch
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
        lag = self._updates - self._versions.mean()
        self._updates += 1
        return np.column_stack([signals, [lag]])

    def parameters(self) -> Arrays:
        return self._learner.parameters()

    def state(self) -> State:
        waiting = {"arrays": self._batch.arrays, "versions": self._versions, "filled": self._filled}
        return self._learner.state() | {"waiting": waiting, "updates": self._updates}

    def restore(self, state: State) -> None:
        self._learner.restore(state)
        waiting, self._updates = state["waiting"], int(state["updates"])
        require_sound(waiting["arrays"], self._batch.spec.actions.choices)
        for name, array in self._batch.arrays.items():
            if array.size:
                array[:] = waiting["arrays"][name]
        self._versions[:] = waiting["versions"]
        self._filled = int(waiting["filled"]) % self._batch.width
