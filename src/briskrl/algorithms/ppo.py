"""Proximal policy optimisation (Schulman et al. 2017), clipped or with the adaptive KL penalty."""

import math
from typing import Annotated, Literal

import numpy as np
from msgspec import Meta

from briskrl.algorithms.minibatches import deal
from briskrl.algorithms.on_policy import (
    OnPolicyLearner,
    OnPolicySettings,
    advantages,
    with_value_and_entropy,
)
from briskrl.algorithms.trajectories import Trajectories
from briskrl.core.arrays import Arrays, Doubles, State
from briskrl.core.learning import Batch, Losses, Terms
from briskrl.core.ranges import Count, Floor, Positive
from briskrl.core.rollout import Rollout
from briskrl.core.schedule import decay

# A policy that has stopped moving would halve the weight to zero, from which no doubling returns.
_KL_WEIGHT_RANGE = (1e-8, 1e8)


class PPOSettings(OnPolicySettings, frozen=True, kw_only=True):
    epochs: Count = 10
    minibatch_size: Count = 64
    objective: Literal["clip", "kl"] = "clip"
    clip: Positive = 0.2
    clip_floor: Floor = 1.0
    kl_target: Positive = 0.01
    kl_weight: Positive = 1.0
    kl_band: Annotated[float, Meta(ge=1)] = 1.5
    kl_factor: Annotated[float, Meta(ge=1)] = 2.0
    asynchronous: bool = False

    @property
    def is_asynchronous(self) -> bool:
        return self.asynchronous


def loss(batch: Batch, terms: Terms) -> Losses:
    """Equation 7 when the KL weight is 0, and equation 8 when the clip is infinite."""
    advantage = advantages(batch, terms)
    ratio = (batch.log_prob - batch.old_log_prob).exp()
    clipped = ratio.clamp(1 - terms.clip, 1 + terms.clip)
    policy = -(ratio * advantage).minimum(clipped * advantage).mean()
    if terms.kl_weight:
        policy = policy + terms.kl_weight * batch.kl.mean()
    return with_value_and_entropy(policy, batch, terms)


def adapt_kl_weight(weight: float, kl: float, settings: PPOSettings) -> float:
    """Section 4. `kl` is measured once for each rollout, after its last epoch."""
    if kl < settings.kl_target / settings.kl_band:
        return max(weight / settings.kl_factor, min(weight, _KL_WEIGHT_RANGE[0]))
    if kl > settings.kl_target * settings.kl_band:
        return min(weight * settings.kl_factor, max(weight, _KL_WEIGHT_RANGE[1]))
    return weight


class PPO:
    store = None

    def __init__(
        self,
        settings: PPOSettings,
        learner: OnPolicyLearner,
        rng: np.random.Generator,
        waiting: Trajectories | None = None,
    ) -> None:
        """`waiting` is for asynchronous actors. The ratio is to the weights that they had."""
        self._waiting = waiting
        self._settings = settings
        self._learner = learner
        self._rng = rng
        self._kl_weight = settings.kl_weight
        own = ("KL Weight", "Final KL") if settings.objective == "kl" else ("Clip Range",)
        self.signals: tuple[str, ...] = (*learner.signals, *own)

    def learn(self, rollout: Rollout, steps: int) -> Doubles:
        batches = self._waiting.add(rollout) if self._waiting else [rollout]
        rows = [self._update(batch, steps) for batch in filter(self._learner.can_learn, batches)]
        return np.concatenate([np.empty((0, len(self.signals))), *rows])

    def _update(self, rollout: Rollout, steps: int) -> Doubles:
        s, learner = self._settings, self._learner
        count = math.ceil(rollout.length * rollout.width / s.minibatch_size)
        minibatches = deal(rollout, count, s.epochs, learner.run_length, self._rng)

        if s.objective == "clip":
            clip = decay(s.clip, s.clip_floor, steps, learner.horizon)
            terms = learner.terms(steps, ratio=True, clip=clip)
            signals, own = learner.fit(rollout, steps, minibatches, loss, terms), [clip]
        else:
            terms = learner.terms(steps, ratio=True, kl=self._kl_weight)
            signals = learner.fit(rollout, steps, minibatches, loss, terms)
            kl = learner.engine.divergence(rollout, minibatches[: len(minibatches) // s.epochs])
            own = [self._kl_weight, kl]
            self._kl_weight = adapt_kl_weight(self._kl_weight, kl, s)

        learner.finish(rollout)
        return np.concatenate([signals, np.full((len(signals), len(own)), own)], axis=1)

    def parameters(self) -> Arrays:
        return self._learner.parameters()

    def state(self) -> State:
        own = {"kl_weight": self._kl_weight, "generator": self._rng.bit_generator.state}
        waiting = {"waiting": self._waiting.state()} if self._waiting else {}
        return self._learner.state() | own | waiting

    def restore(self, state: State) -> None:
        self._learner.restore(state)
        self._kl_weight = float(state["kl_weight"])
        self._rng.bit_generator.state = state["generator"]
        if self._waiting:
            self._waiting.restore(state["waiting"])
