"""The settings that every algorithm has, their schedules, and what they ask of the run."""

import math
from dataclasses import dataclass
from typing import Annotated, ClassVar, NamedTuple, dataclass_transform, get_type_hints

from msgspec import Meta

from briskrl.core.distribution import Exploration
from briskrl.core.errors import InputError
from briskrl.core.ranges import Count, Floor, Natural, Positive
from briskrl.core.specs import Optimizer, OptimizerSpec


def decay(start: float, floor: float, steps: int, horizon: int) -> float:
    """Falls linearly from `start` to `floor * start` over `horizon` steps, and stays there."""
    return start * (1 - (1 - floor) * min(steps / horizon, 1.0))


def ramp(start: float, end: float, steps: int, span: float) -> float:
    return end if steps >= span else start + (end - start) * steps / span


def discount(gamma: float, final: float | None, steps: int, horizon: int) -> float:
    """Near rewards are quicker to learn from, and far ones count too in the end."""
    if final is None:
        return gamma
    progress = ramp(0.0, 1.0, steps, horizon / 2)
    return 1 - math.pow(1 - gamma, 1 - progress) * math.pow(1 - final, progress)


class RunShape(NamedTuple):
    num_envs: int
    rollout_length: int
    stack: int
    has_memory: bool


class ReplayNeeds(NamedTuple):
    capacity: int  # in steps
    least_capacity: int
    heatup_steps: int
    priority_exponent: float = 0.0
    stride: int = 1  # steps from the start of one sequence to the start of the next
    hindsight: float = 0.0  # the share of draws that get another goal


@dataclass(frozen=True, kw_only=True)
class Needs:
    """How the run must be laid out for an algorithm."""

    minibatch_steps: int  # the most that the network takes at once
    updates_per_rollout: float = 1  # at most, whose minibatches and signals are held together
    gradients_per_actor: int = 0  # that it works out, with a model of its own
    has_target_network: bool = False
    is_asynchronous: bool = False  # whether actors go on while the learner learns
    queue_depth: int = 1  # orders that an actor may hold
    envs_per_actor: int = 1  # that must share a process
    batch_width: int | None = None  # environments' columns to gather before each `learn`
    # The first rollout is played before observations have a scale, so it usually only sets one.
    skips_first_rollout: bool = True
    mlp_threads: int = 1  # that its learner can use on a compiled MLP
    learns_while_acting: bool = False  # if so, its learner has a `start`; see `Agent.start`
    rollouts_at_once: int = 1  # if it is more, its learner has an `interleave`, like `start`
    replay: ReplayNeeds | None = None
    exploration: Exploration | None = None
    step_cost: float = 1.0  # of a training step, roughly, in steps that only act


@dataclass_transform(frozen_default=True, kw_only_default=True)
class _Fields:
    """Makes every subclass a frozen dataclass, so that none can forget the decorator."""

    def __init_subclass__(cls) -> None:
        # A dataclass would ignore a new default for an inherited field, unless it is annotated.
        own = dict(cls.__annotations__)
        for key in (getattr(cls, "__dataclass_fields__", {}).keys() & vars(cls)) - own.keys():
            cls.__annotations__[key] = get_type_hints(cls, include_extras=True)[key]
        dataclass(frozen=True, kw_only=True, eq=False, repr=False)(cls)


class LearnerSettings(_Fields):
    """Each annotated attribute of a subclass is a setting, with its default."""

    optimizer: Optimizer = "adam"
    optimizer_epsilon: Positive = 1e-5
    learning_rate: Positive = 3e-4
    learning_rate_floor: Floor = 1.0
    learning_rate_steps: Count | None = None
    max_grad_norm: Positive | None = 0.5
    normalize_observations: bool = False
    observation_band: Annotated[float, Meta(ge=1, le=1e6)] = 1.0
    mute_slow_pixels: bool = False
    longest_hold: Count = 1
    warmup_steps: Natural = 0

    # Giving the first of a pair clears the second, which would otherwise override it.
    clears: ClassVar[dict[str, str]] = {}
    # Those that give the weights their meaning, and so come along with `init_from`.
    shaping: ClassVar[tuple[str, ...]] = ()

    def rate(self, steps: int, horizon: int) -> float:
        """The learning rate after that many steps."""
        return self.warmup(steps) * self.critic_rate(steps, horizon)

    def warmup(self, steps: int) -> float:
        """The policy's share of the rate. It starts slowly, so that a critic can catch up."""
        return max((steps / self.warmup_steps) ** 2, 1e-4) if steps < self.warmup_steps else 1.0

    def critic_rate(self, steps: int, horizon: int) -> float:
        span = self.learning_rate_steps or horizon
        return decay(self.learning_rate, self.learning_rate_floor, steps, span)

    def adaptations(self) -> list[str]:
        """What it will change by itself as it runs, in words for the user."""
        return []

    def optimizer_spec(self) -> OptimizerSpec:
        return OptimizerSpec(self.optimizer, self.optimizer_epsilon, self.max_grad_norm or math.inf)

    def needs(self, run: RunShape) -> Needs:
        """Raises InputError if the settings can't work in such a run."""
        return Needs(minibatch_steps=run.num_envs * run.rollout_length)


def queue_depth(queue_size: int | None, num_envs: int) -> int:
    """Orders that an asynchronous actor may hold, with that many trajectories under way in all."""
    if queue_size is not None and queue_size < num_envs:
        raise InputError(
            f"queue_size must be at least num_envs, {num_envs}: each has one under way."
        )
    return min(2, queue_size // num_envs) if queue_size else 2
