"""The public names for writing an algorithm of your own, or for changing PPO's loss."""

from briskrl.algorithms.definition import Algorithm
from briskrl.algorithms.minibatches import all_steps, deal
from briskrl.algorithms.policy_gradient.ppo import PPO, PPOObjective, PPOSettings
from briskrl.algorithms.settings import LearnerSettings
from briskrl.algorithms.setup import Setup
from briskrl.core.model import Batch
from briskrl.core.rollout import Rollout

__all__ = [
    "PPO",
    "Algorithm",
    "Batch",
    "LearnerSettings",
    "PPOObjective",
    "PPOSettings",
    "Rollout",
    "Setup",
    "all_steps",
    "deal",
]
