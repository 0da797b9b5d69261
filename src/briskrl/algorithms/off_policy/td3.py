"""Twin delayed deep deterministic policy gradients (Fujimoto et al. 2018)."""

from briskrl.acting.distributions.squashed import NoisyTanh
from briskrl.algorithms.definition import Algorithm
from briskrl.algorithms.design import Design, Problem
from briskrl.algorithms.off_policy.actor_objectives import DeterministicActorObjective
from briskrl.algorithms.off_policy.critic_objective import CriticObjective
from briskrl.algorithms.off_policy.learner import OffPolicyLearner
from briskrl.algorithms.off_policy.settings import OffPolicySettings, Rules, actor_and_critics
from briskrl.core.ranges import Weight


class TD3Settings(OffPolicySettings):
    actor_every_updates = 2
    action_noise: Weight = 0.1
    target_noise: Weight = 0.2
    target_noise_clip: Weight = 0.5

    def rules(self, action_size: int) -> Rules:
        noise, clip = float(self.target_noise), float(self.target_noise_clip)
        return super().rules(action_size)._replace(target_noise=noise, target_noise_clip=clip)


def design(settings: TD3Settings, problem: Problem) -> Design:
    distribution = NoisyTanh(problem.actions.size, settings.action_noise)
    return actor_and_critics(settings, problem, distribution)


TD3 = Algorithm(
    name="td3",
    presets="td3",
    settings=TD3Settings,
    learner=OffPolicyLearner,
    objectives=(CriticObjective, DeterministicActorObjective),
    actions=("continuous",),
    design=design,
    needs_hidden_layers=True,
)
