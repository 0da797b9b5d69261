"""Proximal policy optimisation (Schulman et al. 2017), clipped or with the adaptive KL penalty."""

from __future__ import annotations

import functools
import math
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Annotated, Literal

from msgspec import Meta

from briskrl.acting.distributions.product import measure
from briskrl.algorithms.definition import Algorithm
from briskrl.algorithms.minibatches import deal
from briskrl.algorithms.policy_gradient.actor_critic import (
    ActorCritic,
    ActorCriticSettings,
    with_columns,
)
from briskrl.algorithms.policy_gradient.objective import (
    VALUE_PART,
    ActorCriticObjective,
    Terms,
    policy_gradient,
    value_gradient,
)
from briskrl.algorithms.policy_gradient.rare_rewards import RareRewards
from briskrl.algorithms.settings import Needs, RunShape, decay
from briskrl.algorithms.setup import Setup
from briskrl.core.arrays import Doubles, Ints, State
from briskrl.core.distribution import KL, LOG_PROB, LOG_PROB_GRAD, Taken
from briskrl.core.model import Batch, Call, Minibatch
from briskrl.core.ranges import Count, Floor, Fraction, Positive
from briskrl.core.rollout import Rollout
from briskrl.core.specs import POLICY
from briskrl.engines.compiled.shard import Shard
from briskrl.kernels.jit import kernel

if TYPE_CHECKING:
    from torch import Tensor

# A policy that has stopped moving would halve the weight to zero, from which no doubling returns.
_KL_WEIGHT_RANGE = (1e-8, 1e8)
_LEAST_RATE_SHARE, _MOST_BOOST = 0.01, 100.0


class PPOSettings(ActorCriticSettings):
    epochs: Count = 10
    minibatch_size: Count = 64
    objective: Literal["clip", "kl"] = "clip"
    clip: Positive = 0.2
    clip_floor: Floor = 1.0
    kl_target: Positive = 0.01
    kl_weight: Positive = 1.0
    kl_band: Annotated[float, Meta(ge=1)] = 1.5
    kl_factor: Annotated[float, Meta(ge=1)] = 2.0
    kl_limit: Positive | None = None
    least_entropy: Floor | None = None
    asynchronous: bool = False
    value_lambda: Fraction | None = None
    rare_reward_epochs: Count | None = None

    clears = ActorCriticSettings.clears | {
        "learning_rate": "kl_limit",
        "entropy_weight": "least_entropy",
        "gae_lambda": "value_lambda",
        "epochs": "rare_reward_epochs",
    }

    def adaptations(self) -> list[str]:
        said = super().adaptations()
        if self.kl_limit and self.objective == "clip":
            said.append(
                f"the policy's rate falls while a rollout moves it by a KL over {self.kl_limit:g}, "
                "since larger moves undo what it has learned"
            )
        if self.least_entropy:
            said.append(
                "the entropy bonus grows while entropy is low, so luck can't settle a choice"
            )
        if self.rare_reward_epochs:
            said.append(
                f"epochs fall to {self.rare_reward_epochs} while rare rewards outweigh the rest, "
                "so that it values them by their mean"
            )
        return said

    def needs(self, run: RunShape) -> Needs:
        steps = run.num_envs * run.rollout_length
        needs = Needs(
            minibatch_steps=min(steps, self.minibatch_size),
            updates_per_rollout=self.epochs * math.ceil(steps / self.minibatch_size),
            mlp_threads=2,  # the policy's and the critic's
        )
        if not self.asynchronous:
            return needs
        # The ratio is to the weights that each actor had, so lag needs no other correction.
        return replace(needs, is_asynchronous=True, queue_depth=2, batch_width=run.num_envs)


@dataclass(kw_only=True)
class PPOObjective(ActorCriticObjective):
    """The paper's equation 7 when `kl_weight` is 0, and its equation 8 when `clip` is infinite."""

    clip: float = math.inf
    kl_weight: float = 0.0

    loss_checksum = 0x83A76B06  # tests/test_seams.py prints it; see `core.pairing`

    def loss(self, batch: Batch) -> tuple[Tensor, ...]:
        policy = self.distribution.measure(batch, self.rollout)
        ratio = (policy.log_prob - batch.take(self.rollout.log_prob)).exp()
        policy_loss = -self.surrogate(ratio, self.advantages(batch)).mean()
        if self.kl_weight:
            policy_loss = policy_loss + self.kl_weight * policy.kl.mean()
        return self.with_value_and_entropy(policy_loss, policy, batch)

    def surrogate(self, ratio: Tensor, advantage: Tensor) -> Tensor:
        """What is maximised at each step."""
        clipped = ratio.clamp(1 - self.clip, 1 + self.clip)
        return (ratio * advantage).minimum(clipped * advantage)

    def gradient(self, cells: Ints, starts: Ints) -> Call:
        return Call(_gradient, self.terms(cells, starts, self.clip, self.kl_weight))


@kernel
def _gradient(shard: Shard, terms: Terms) -> None:
    if shard.part == VALUE_PART:
        value_gradient(shard, terms)
        return
    cells, clip, loss = shard.cells, terms.clip, 0.0
    mean, scale = terms.scaling[shard.turn, 0], terms.scaling[shard.turn, 1]
    stats = measure(shard.outputs, cells, shard.free_weights, terms.taken)
    for n in range(len(cells)):
        gain = (terms.advantage[cells[n]] - mean) * scale
        ratio = math.exp(stats[LOG_PROB, n] - terms.log_prob[cells[n]])
        clipped = min(max(ratio, 1.0 - clip), 1.0 + clip)
        is_clipped = clipped * gain < ratio * gain
        loss -= gain * (clipped if is_clipped else ratio)
        stats[LOG_PROB_GRAD, n] = 0.0 if is_clipped else -gain * ratio / shard.size
    policy_gradient(shard, terms, stats, loss)


def adapt_kl_weight(weight: float, kl: float, settings: PPOSettings) -> float:
    """Section 4. `kl` is measured once for each rollout, after its last epoch."""
    if kl < settings.kl_target / settings.kl_band:
        return max(weight / settings.kl_factor, min(weight, _KL_WEIGHT_RANGE[0]))
    if kl > settings.kl_target * settings.kl_band:
        return min(weight * settings.kl_factor, max(weight, _KL_WEIGHT_RANGE[1]))
    return weight


class PPOLearner:
    def __init__(self, setup: Setup) -> None:
        self._setup = setup
        self._settings: PPOSettings = setup.settings
        self._actor_critic = ActorCritic(setup)
        self._kl_weight = self._settings.kl_weight
        self._rare_rewards = RareRewards()
        self._rate_share, self._boost, self._first_entropy = 1.0, 1.0, 0.0
        own = ("KL Weight", "Final KL") if self._settings.objective == "kl" else ("Clip Range",)
        lag = ("Policy Lag",) * self._settings.asynchronous
        self.signals: tuple[str, ...] = (*self._actor_critic.signals, *own, *lag)
        self._updates = 0

    def learn(self, rollout: Rollout, steps: int) -> Doubles:
        s, actor_critic = self._settings, self._actor_critic
        estimate = actor_critic.gae(rollout, steps, s.value_lambda)
        per_epoch = math.ceil(rollout.ends().sum() / s.minibatch_size)
        epochs, is_rare = s.epochs, False
        if s.rare_reward_epochs:
            excess = self._rare_rewards.watch(rollout, s.discount(steps, self._setup.horizon))
            if is_rare := excess > 1:
                epochs = min(epochs, max(round(epochs / excess), s.rare_reward_epochs))
        minibatches = deal(rollout, per_epoch, epochs, self._setup.rng, s.sequence_length)

        fit = functools.partial(actor_critic.fit, rollout, estimate, minibatches, steps)
        fit = functools.partial(fit, entropy_boost=self._boost, keeps_scale=is_rare)
        if s.objective == "clip":
            clip = decay(s.clip, s.clip_floor, steps, self._setup.horizon)
            rows = with_columns(fit(rate_share=self._rate_share, clip=clip), clip)
        else:
            kl_weight, rows = self._kl_weight, fit(kl_weight=self._kl_weight)
            kl = self._mean_kl(rollout, one_epoch=minibatches[: len(minibatches) // epochs])
            self._kl_weight = adapt_kl_weight(kl_weight, kl, s)
            rows = with_columns(rows, kl_weight, kl)
        if s.asynchronous:
            rows = with_columns(rows, self._updates - rollout.version)
        self._updates += len(rows)
        if s.kl_limit or s.least_entropy:
            self._steer(last_epoch=rows[-(len(rows) // epochs) :], steps=steps)
        return rows

    def _steer(self, last_epoch: Doubles, steps: int) -> None:
        s, means = self._settings, dict(zip(self.signals, last_epoch.mean(0).tolist(), strict=True))
        if s.kl_limit and (kl := means.get("KL Divergence")) is not None:
            self._rate_share = steer_rate(self._rate_share, kl, s.kl_limit)
        if s.least_entropy and (entropy := means.get("Entropy")) is not None:
            self._first_entropy = self._first_entropy or entropy
            least = decay(s.least_entropy * self._first_entropy, 0.0, steps, self._setup.horizon)
            self._boost = steer_entropy(self._boost, entropy, least)

    def _mean_kl(self, rollout: Rollout, one_epoch: list[Minibatch]) -> float:
        model, taken, total = self._setup.model, Taken.of(rollout), 0.0
        log_std = model.weights()[: rollout.spec.free_weights]
        for each in one_epoch:
            outputs = model.forward((POLICY,), rollout, each)
            total += float(measure(outputs, each.cells, log_std, taken)[KL].sum())
        return total / sum(len(each.cells) for each in one_epoch)

    def state(self) -> State:
        return {
            "kl_weight": self._kl_weight,
            "updates": self._updates,
            "steering": [self._rate_share, self._boost, self._first_entropy],
            "rare_rewards": self._rare_rewards.sums,
        }

    def restore(self, state: State) -> None:
        self._kl_weight = float(state["kl_weight"])
        self._updates = int(state.get("updates", state["engine"]["updates"]))
        self._rare_rewards.sums[:] = state.get("rare_rewards", 0)
        if "steering" in state:  # format 1 has none
            self._rate_share, self._boost, self._first_entropy = map(float, state["steering"])


PPO = Algorithm(
    name="ppo",
    presets="ppo",
    settings=PPOSettings,
    learner=PPOLearner,
    objectives=(PPOObjective,),
    takes_cost_limits=True,
    takes_critic_inputs=True,
)


def steer_rate(share: float, kl: float, limit: float) -> float:
    """The next share of the scheduled rate. It falls fast and recovers slowly.

    The fourth root keeps the noise of one rollout's KL out of the rate.
    """
    correction = min(max((limit / max(kl, 1e-12)) ** 0.25, 0.5), 1.1)
    return min(max(share * correction, _LEAST_RATE_SHARE), 1.0)


def steer_entropy(boost: float, entropy: float, least: float) -> float:
    """The next multiple of the scheduled entropy bonus, which grows while entropy is too low."""
    shortfall = max(1 - entropy / least, -1.0) if least > 0 else -1.0
    return min(max(boost * math.exp(shortfall / 2), 1.0), _MOST_BOOST)
