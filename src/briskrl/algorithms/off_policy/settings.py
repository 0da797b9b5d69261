"""The settings and the networks that SAC and TD3 share."""

from dataclasses import replace
from typing import Annotated

import msgspec
from msgspec import Meta

from briskrl.algorithms.design import Design, Problem
from briskrl.algorithms.experience import HindsightSettings, MinibatchSize
from briskrl.algorithms.settings import Needs, RunShape
from briskrl.core.distribution import Distribution, Exploration
from briskrl.core.errors import InputError
from briskrl.core.ranges import Count, Floor, Fraction, Positive, Span

CRITICS = ("critic1", "critic2")
_SHARD_ROWS = 256
_LONE_CRITIC = (
    "If no episode terminates in the heat-up, only one critic is trained: with no fall to fear, a "
    "second costs more than it gives. To keep both, set critics=2."
)


class OffPolicySettings(HindsightSettings):
    optimizer_epsilon = 1e-8
    max_grad_norm: Positive | None = None
    minibatch_size: MinibatchSize = 256
    gamma: Fraction = 0.99
    episodic_gamma: Fraction | None = None
    n_step: Span = 1
    update_every_steps: Annotated[float, Meta(ge=0.01)] = 1.0
    actor_every_updates: Count = 1
    target_tau: Floor = 0.005
    critics: Annotated[int, Meta(ge=1, le=len(CRITICS))] = 2
    pessimism: Fraction = 1.0
    lone_critic_if_endless: bool | None = False
    layer_norm: bool = False
    noise_hold: Count = 1
    learn_while_acting: bool = False
    rollouts_at_once: Span = 1
    priority_exponent: Floor = 0.6
    importance_exponent: Fraction = 0.4

    clears = {"gamma": "episodic_gamma"}
    clears |= dict.fromkeys(("critics", "pessimism"), "lone_critic_if_endless")
    shaping = ("critics", "lone_critic_if_endless", "layer_norm", "normalize_values")

    @property
    def steps_per_update(self) -> float:
        return self.update_every_steps

    @property
    def shards(self) -> int:
        """The parts of a minibatch that threads may work on side by side."""
        return min(max(2, self.minibatch_size // _SHARD_ROWS), self.minibatch_size)

    def needs(self, run: RunShape) -> Needs:
        if run.has_memory:
            raise InputError(
                "sac and td3 have no memory. To show them the steps before, set stack."
            )
        if self.noise_hold > run.rollout_length:
            raise InputError(
                f"noise_hold must be at most rollout_length, which is {run.rollout_length}."
            )
        exponent = self.priority_exponent if self.prioritized else 0.0
        is_plain = not (self.learn_while_acting or self.lone_critic_if_endless)
        return replace(
            self.replay_needs(run, priority_exponent=exponent),
            has_target_network=True,
            exploration=Exploration(powers=[1.0] * run.num_envs, hold=self.noise_hold),
            mlp_threads=self.shards,
            learns_while_acting=self.learn_while_acting,
            rollouts_at_once=self.rollouts_at_once if is_plain and self.is_replay_plain else 1,
            # Its updates are shared among threads, and its tasks' steps are dear.
            step_cost=1 + self.minibatch_size / self.update_every_steps / 32,
        )


def actor_and_critics(s: OffPolicySettings, problem: Problem, distribution: Distribution) -> Design:
    if not problem.is_bounded:
        raise InputError(
            "sac and td3 keep actions within the space's bounds, and this one has none. Give the "
            "action space the range that is of use, as in Box(-1, 1, shape), or use --algo ppo."
        )
    critics = (
        msgspec.structs.replace(problem.critic(name, problem.actions.size), norm=s.layer_norm)
        for name in CRITICS[: s.critics]
    )
    return Design(
        heads=(problem.policy_head(distribution.outputs), *critics),
        distribution=distribution,
        notes=(_LONE_CRITIC,) * bool(s.lone_critic_if_endless and s.critics > 1),
    )
