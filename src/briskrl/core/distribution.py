"""The seam between a network's outputs and an action. A distribution is saved as data."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, ClassVar, NamedTuple, Protocol, Self, runtime_checkable

import numpy as np

from briskrl.core.arrays import Bools, Doubles, Floats, Ints
from briskrl.core.protocols import EnvWrapper
from briskrl.core.rollout import Rollout
from briskrl.core.specs import ActionSpec

if TYPE_CHECKING:
    from torch import Tensor

    from briskrl.core.model import Batch

NOT_FINITE, NO_LEGAL_ACTION = 1, 2
"""Why a column could not be sampled."""
LOG_PROB, ENTROPY, KL, LOG_PROB_GRAD = range(4)
"""The rows of a compiled minibatch's `stats`, which has a column for each cell."""


class Exploration(NamedTuple):
    """How the environments share out epsilon, the probability of a random action."""

    powers: Sequence[float] = (1.0,)  # to which each raises it
    hold: int = 1  # steps for which a random action is kept up
    longest_hold: int = 1  # in its place, holds of any length up to this; see `ActionSelector`


class Noise(NamedTuple):
    """The random numbers of a rollout, drawn before it is played."""

    draws: Doubles  # [rows, environments, action size]
    epsilon: Doubles  # for each environment


class Drawn(NamedTuple):
    """What a sampling kernel reads and fills: the arrays of a rollout, and of its `Noise`."""

    mask: Bools
    last: Bools
    head: Floats
    action: Floats
    log_prob: Floats
    draws: Doubles
    epsilon: Doubles
    choices: Ints
    deviation: float  # of any noise that is added to an action
    faults: Ints  # for each column


Sampler = Callable[[Floats, int, int, bool, Drawn], None]
"""A kernel. It takes the outputs of some columns, their row, the first column, and `greedy`."""


class Estimates(NamedTuple):
    """What a policy makes of one observation, as far as it has these, in the network's units."""

    probabilities: Floats | None = None
    value: float | None = None
    q_values: Floats | None = None  # minus infinity for an illegal action


class Heads(Protocol):
    def __call__(self, name: str, extra: Floats | None = None) -> Floats:
        """A head's outputs for one observation. `extra` is its input after the features."""


class Distribution(Protocol):
    """It may have `scores(outputs, rollout, t)`, whose result its `sampler` takes as the outputs.

    One for continuous actions has `outputs_for(actions)`: what the policy head gives to take them.
    """

    draws: ClassVar[str]  # "uniform" or "normal"
    # Whether actors add random actions, so that training scores understate the policy.
    has_epsilon: ClassVar[bool]

    @property
    def actions(self) -> ActionSpec: ...

    @property
    def outputs(self) -> int:
        """Numbers that it takes from the network: the policy head's, and the free weights."""

    @property
    def stored(self) -> int:
        """Numbers that it keeps for each step, in `rollout.head`."""

    @property
    def sampler(self) -> Sampler: ...

    def estimates(self, heads: Heads, now: Rollout) -> Estimates:
        """For the one cell of `now`, which has been sampled greedily."""

    def mode(self, outputs: Tensor, legal: Tensor | None) -> Tensor:
        """The greedy action from the policy head's outputs, for export."""


class Measures(NamedTuple):
    """Of the policy as it is now, at each step of a minibatch."""

    log_prob: Tensor  # of the action that was taken
    entropy: Tensor
    kl: Tensor  # KL(policy that acted || policy now)


class Taken(NamedTuple):
    """What the kernels of `measure` read of a rollout, by cell."""

    choices: Ints
    mask: Bools
    action: Floats
    head: Floats

    @classmethod
    def of(cls, rollout: Rollout) -> Taken:
        cells, choices = rollout.by_cell, np.array(rollout.spec.actions.choices, np.int64)
        return cls(choices, cells.mask, cells.action, cells.head)


class Differentiable(Distribution, Protocol):
    """A distribution that a policy gradient can train. `product.measure` is its kernel."""

    def measure(self, batch: Batch, rollout: Rollout) -> Measures: ...


@runtime_checkable
class Steerable(Protocol):
    """A distribution that acts toward a goal, which its user may change after training."""

    def goal_weights(self) -> dict[str, float]: ...

    def toward(self, goal: Mapping[str, float]) -> Self: ...

    def columns(self) -> dict[str, Sequence[float]]:
        """What the record's extra columns must hold for it to act."""

    def wrapper(
        self, numbers: Callable[[], list[str]], shape_reward: Callable[[float], float]
    ) -> EnvWrapper:
        """Makes an environment fill those columns. See `Problem` for the arguments."""
