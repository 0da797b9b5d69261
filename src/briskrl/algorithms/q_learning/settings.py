"""The settings and the networks that the Q-learners share."""

from typing import Annotated, Literal

from msgspec import Meta

from briskrl.acting.distributions.epsilon_greedy import EpsilonGreedy
from briskrl.algorithms.design import LIVE_BIAS, Design, Problem
from briskrl.algorithms.experience import HindsightSettings
from briskrl.algorithms.settings import Needs, RunShape
from briskrl.core.ranges import Floor, Fraction, Span
from briskrl.replay.buffer import Window


class QSettings(HindsightSettings):
    gamma: Fraction = 0.99
    normalize_values: bool = False
    n_step: Span = 1
    double: bool = False
    dueling: bool = False
    loss: Literal["huber", "squared"] = "huber"
    target_tau: Floor = 1.0
    prioritized: bool = False
    priority_exponent: Floor = 0.6
    importance_exponent: Fraction = 0.4
    priority_mix: Fraction = 0.9
    rescale_values: bool = False
    sequence_length: Span = 8
    sequence_overlap: Fraction = 0.5
    burn_in: Annotated[int, Meta(ge=0, le=1000)] = 8

    shaping = ("dueling", "rescale_values", "normalize_values")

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


def q_networks(settings: QSettings, problem: Problem) -> Design:
    (choices,) = problem.actions.choices
    value = (problem.value_head(hidden_bias=LIVE_BIAS),) if settings.dueling else ()
    return Design(
        heads=(problem.policy_head(choices, hidden_bias=LIVE_BIAS), *value),
        distribution=EpsilonGreedy(choices),
    )
