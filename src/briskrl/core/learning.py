"""What an algorithm and an engine hand to each other."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

from briskrl.core.arrays import Doubles, Floats, Ints

if TYPE_CHECKING:
    from torch import Tensor

ENGINE_SIGNALS = (
    "Loss",
    "Policy Loss",
    "Value Loss",
    "Entropy",
    "KL Divergence",
    "Grads (unclipped)",
)
"""What an engine reports for each update, under Intel Coach's names."""


class Minibatch(NamedTuple):
    cells: Ints  # row * width + column, in a rollout or a replay
    lengths: Ints | None = None  # with memory: `cells` is runs of steps, this long, end to end
    memory: Floats | None = None  # each run's first memory, in place of the stored one


class Targets(NamedTuple):
    """Both are laid out like the rollout. `value` is in the network's own units."""

    advantage: Floats
    value: Floats


class Terms(NamedTuple):
    """The numbers in a policy-gradient loss. The compiled engine's gradient reads only these."""

    ratio: bool  # weigh advantages by the probability ratio (PPO), or by the log-probability
    clip: float
    kl_weight: float
    entropy_weight: float
    value_weight: float
    normalize_advantages: bool


class Batch(NamedTuple):
    """One number a step: what the network says now, and what it is measured against."""

    log_prob: Tensor
    entropy: Tensor
    kl: Tensor  # KL(policy that acted || policy now)
    value: Tensor
    old_log_prob: Tensor
    advantage: Tensor
    value_target: Tensor


class Losses(NamedTuple):
    total: Tensor
    policy: Tensor
    value: Tensor


Loss = Callable[[Batch, Terms], Losses]


class Window(NamedTuple):
    """The shape of a replay's samples, in steps."""

    burn_in: int  # before the step that was drawn, to warm a memory up
    length: int  # to train on, from that step on
    ahead: int  # after those, for their targets


class Windows(NamedTuple):
    starts: Ints  # the cells that were drawn, which are column `burn_in` of `cells`
    cells: Ints  # [windows, burn_in + length + ahead]
    spans: Ints  # each one's first and final real column; the rest is padding
    weights: Doubles | None  # for importance sampling; None if all are 1


class QTargets(NamedTuple):
    """One number for each cell of a minibatch. `value` is in the network's own units."""

    value: Floats
    weight: Floats


QLoss = Callable[["Tensor", "Tensor", bool], "Tensor"]


class FutureTargets(NamedTuple):
    """[cells, offsets * measurements], for the action taken. An unknown one has no weight."""

    value: Floats
    weight: Floats


FutureLoss = Callable[["Tensor", "Tensor"], "Tensor"]


class Status(NamedTuple):
    """How an algorithm with a replay stood as an episode ended."""

    in_heatup: bool = False
    replay_steps: int = 0
    replay_episodes: int = 0
    epsilon: float = 0
    syncs: int = 0  # of the target network, so far
