"""What an algorithm is told of a task, and the policy that it designs for it."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from msgspec.structs import replace

from briskrl.acting.distributions.categorical import Categorical
from briskrl.acting.distributions.gaussian import Gaussian
from briskrl.acting.distributions.product import Product
from briskrl.algorithms.settings import LearnerSettings
from briskrl.core.distribution import Distribution
from briskrl.core.protocols import EnvWrapper
from briskrl.core.specs import POLICY, VALUE, ActionSpec, Activation, Column, Head, NetworkName

SMALL_GAIN = 0.01  # of a last layer, so that the first policy is close to uniform
# With no bias, an input of zeros leaves every ReLU dead, and action values too stiff to grow.
LIVE_BIAS = 0.1
# A cost that is the same in every episode gives no gradient. With this much less noise, a policy
# may start within its limit, and so find where the cost begins.
_CAUTION = 3.0
_NORMALIZED = ("small", "medium", "board", "grid")  # networks that end in a LayerNorm


@dataclass(frozen=True, kw_only=True)
class Problem:
    """The task, and the network that the settings ask for."""

    actions: ActionSpec
    is_bounded: bool  # whether every continuous action has finite bounds
    traits: Sequence[str]
    numbers: Callable[[], list[str]]  # plays briefly, and lists the named numbers that were shown
    shape_reward: Callable[[float], float]
    network: NetworkName
    hidden: tuple[int, ...]
    value_hidden: tuple[int, ...]
    activation: Activation
    costs: int = 0  # that are limited. A critic has an output for each, after the reward's.
    has_flat_cost: bool = False  # whether random play broke a limit, by the same amount every time
    critic_inputs: int = 0

    def critic(self, name: str = VALUE, action_size: int = 0) -> Head:
        """After the features, it takes any action, and then any inputs of its own."""
        head = self.value_head(name, outputs=1 + self.costs)
        return replace(head, extra_inputs=action_size + self.critic_inputs)

    def policy_head(self, outputs: int, hidden_bias: float = 0.0) -> Head:
        return Head(
            name=POLICY,
            hidden=self.hidden,
            outputs=outputs,
            activation=self.activation,
            output_gain=SMALL_GAIN,
            hidden_bias=hidden_bias,
        )

    def value_head(self, name: str = VALUE, outputs: int = 1, hidden_bias: float = 0.0) -> Head:
        return Head(
            name=name,
            hidden=self.value_hidden,
            outputs=outputs,
            activation=self.activation,
            # On the small network's normalised features, the usual gain gives first values so
            # noisy that they drown sparse rewards.
            output_gain=SMALL_GAIN if self.network in _NORMALIZED else 1.0,
            hidden_bias=hidden_bias,
        )


@dataclass(frozen=True, kw_only=True)
class Design:
    heads: tuple[Head, ...]
    distribution: Distribution
    encoder_norm: bool = False  # see `ModelSpec`
    free_weights: int = 0
    first_free_weight: float = 0.0
    columns: tuple[Column, ...] = ()
    wrapper: EnvWrapper | None = None  # fills the columns, in training
    settings: LearnerSettings | None = None  # with their open choices filled in
    notes: tuple[str, ...] = ()  # for the user


def _distribution(actions: ActionSpec) -> Distribution:
    if actions.kind == "mixed":
        return Product(actions.choices, actions.continuous)
    return Categorical(actions.choices) if actions.choices else Gaussian(actions.continuous)


def actor_critic(settings: Any, problem: Problem) -> Design:
    """A policy head with a softmax, a Gaussian or both, and a value head."""
    actions, noise = problem.actions, getattr(settings, "first_noise", 1.0)
    return Design(
        heads=(problem.policy_head(actions.outputs), problem.critic()),
        distribution=_distribution(actions),
        free_weights=actions.continuous,
        first_free_weight=math.log(noise / _CAUTION if problem.has_flat_cost else noise),
    )
