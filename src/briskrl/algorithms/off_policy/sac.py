"""Soft actor-critic, with a learned temperature (Haarnoja et al. 2018, the second paper)."""

from briskrl.acting.distributions.squashed import SquashedGaussian
from briskrl.algorithms.definition import Algorithm
from briskrl.algorithms.design import Design, Problem
from briskrl.algorithms.off_policy.actor_objectives import SoftActorObjective
from briskrl.algorithms.off_policy.critic_objective import CriticObjective
from briskrl.algorithms.off_policy.learner import OffPolicyLearner
from briskrl.algorithms.off_policy.settings import OffPolicySettings, Rules, actor_and_critics
from briskrl.core.ranges import Positive


class SACSettings(OffPolicySettings):
    temperature: Positive = 1.0
    target_entropy: float | None = -1.0  # for each number of an action; none fixes the temperature

    def rules(self, action_size: int) -> Rules:
        return (
            super()
            .rules(action_size)
            ._replace(
                is_soft=True,
                temperature=float(self.temperature),
                target_entropy=float(self.target_entropy or 0) * action_size,
                learns_temperature=self.target_entropy is not None,
            )
        )


def design(settings: SACSettings, problem: Problem) -> Design:
    return actor_and_critics(settings, problem, SquashedGaussian(problem.actions.size))


SAC = Algorithm(
    name="sac",
    presets="sac",
    settings=SACSettings,
    learner=OffPolicyLearner,
    objectives=(CriticObjective, SoftActorObjective),
    actions=("continuous",),
    design=design,
    needs_hidden_layers=True,
)
