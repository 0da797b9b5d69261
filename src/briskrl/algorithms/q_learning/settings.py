"""The settings and the networks that the Q-learners share."""

from typing import Annotated, Literal

from msgspec import Meta
from msgspec.structs import replace

from briskrl.acting.distributions.epsilon_greedy import EpsilonGreedy
from briskrl.acting.distributions.histogram import Bins, HistogramGreedy
from briskrl.algorithms.design import LIVE_BIAS, Design, Problem
from briskrl.algorithms.experience import HindsightSettings
from briskrl.algorithms.q_learning.targets import Backup
from briskrl.algorithms.settings import LearnerSettings, Needs, RunShape, ramp
from briskrl.core.distribution import Distribution, Exploration
from briskrl.core.errors import InputError
from briskrl.core.ranges import Count, Floor, Fraction, Positive, Span
from briskrl.kernels.value_rescaling import rescale
from briskrl.replay.buffer import Window

_LEAST_DISCOUNTING = 1e-3


class QValueSettings(LearnerSettings):
    """What an action value is, and how it is learned."""

    gamma: Fraction = 0.99
    normalize_values: bool = False
    dueling: bool = False
    layer_norm: bool = False
    loss: Literal["huber", "squared"] = "huber"
    rescale_values: bool = False
    value_bins: Bins | None = None
    value_range: Positive | None = None
    munchausen: Fraction = 0.0
    munchausen_temperature: Positive = 0.03

    shaping = (
        *("dueling", "rescale_values", "normalize_values"),
        *("layer_norm", "value_bins", "value_range"),
    )

    @property
    def backup(self) -> Backup:
        return Backup(self.rescale_values, self.munchausen_temperature if self.munchausen else 0.0)


class EpsilonSettings(LearnerSettings):
    """One falling epsilon, for all the environments."""

    epsilon_start: Fraction = 1.0
    epsilon_end: Fraction = 0.05
    epsilon_fraction: Floor = 0.1
    epsilon_steps: Count | None = None
    epsilon_hold: Count = 1

    clears = {"epsilon_fraction": "epsilon_steps"}

    def epsilon_at(self, steps_since_heatup: int, horizon: int) -> float:
        span = self.epsilon_steps or self.epsilon_fraction * horizon
        return ramp(self.epsilon_start, self.epsilon_end, steps_since_heatup, span)

    def exploration(self, run: RunShape) -> Exploration:
        if self.epsilon_hold > run.rollout_length:
            raise InputError(
                f"epsilon_hold must be at most rollout_length, which is {run.rollout_length}."
            )
        return Exploration(powers=[1.0] * run.num_envs, hold=self.epsilon_hold)


class QSettings(QValueSettings, HindsightSettings):
    """For those that learn from a replay."""

    n_step: Span = 1
    double: bool = False
    target_tau: Floor = 1.0
    priority_exponent: Floor = 0.6
    importance_exponent: Fraction = 0.4
    priority_mix: Fraction = 0.9
    sequence_length: Span = 8
    sequence_overlap: Fraction = 0.5
    burn_in: Annotated[int, Meta(ge=0, le=1000)] = 8

    def window(self, has_memory: bool) -> Window:
        burn_in, length = (self.burn_in, self.sequence_length) if has_memory else (0, 1)
        return Window(burn_in, length, self.n_step)

    def importance(self, steps: int, horizon: int) -> float:
        """The exponent of the importance-sampling weights."""
        return self.importance_exponent

    def needs(self, run: RunShape) -> Needs:
        stride = max(1, round(self.window(run.has_memory).length * (1 - self.sequence_overlap)))
        exponent = self.priority_exponent if self.prioritized else 0.0
        return self.replay_needs(run, reach=stride - 1, priority_exponent=exponent, stride=stride)


def q_networks(settings: QValueSettings, problem: Problem) -> Design:
    s, (choices,) = settings, problem.actions.choices
    distribution: Distribution = EpsilonGreedy(choices)
    if s.value_bins:
        # By default, twice the return of one unit on every step. `QFunction` sets the unit.
        reach = s.value_range or round(2 / max(1 - s.gamma, _LEAST_DISCOUNTING))
        limit = rescale(float(reach)) if s.rescale_values else float(reach)
        distribution = HistogramGreedy(choices, s.value_bins, limit, s.dueling)
    heads = [problem.policy_head(distribution.outputs, hidden_bias=LIVE_BIAS)]
    if s.dueling and not s.value_bins:
        heads.append(problem.value_head(hidden_bias=LIVE_BIAS))
    return Design(
        heads=tuple(replace(head, norm=s.layer_norm) for head in heads),
        distribution=distribution,
        encoder_norm=s.layer_norm,
    )
