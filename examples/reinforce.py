"""REINFORCE with a baseline (Williams 1992), as an algorithm of your own.

briskrl train CartPole-v1 --algo examples/reinforce.py:Reinforce --steps 150000
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from briskrl.extend import Algorithm, Batch, LearnerSettings, Rollout, Setup, all_steps


class Settings(LearnerSettings):
    gamma: float = 0.99
    entropy_weight: float = 0.01


def discounted_returns(rollout: Rollout, gamma: float) -> NDArray[np.float32]:
    """Where the rollout or a time limit cuts an episode short, the value stands in for the rest.

    `reward[t + 1]` and `terminal[t + 1]` result from `action[t]`.
    """
    returns = rollout.value.copy()
    for t in reversed(range(rollout.length)):
        later = np.where(rollout.terminal[t + 1], 0, returns[t + 1])
        returns[t] = np.where(rollout.last[t], returns[t], rollout.reward[t + 1] + gamma * later)
    return returns


@dataclass
class Objective:
    rollout: Rollout
    returns: NDArray[np.float32]
    entropy_weight: float

    signals = ("Loss", "Value Loss", "Entropy")

    def loss(self, batch: Batch) -> tuple[Tensor, ...]:
        policy = self.rollout.spec.distribution.measure(batch, self.rollout)
        # Every algorithm gets a "policy" head and a "value" head, unless it designs its own.
        error = batch.take(self.returns) - batch.output("value")[:, 0]
        advantage = (error - error.mean()).detach() / (error.std(correction=0).detach() + 1e-8)
        policy_loss = -(policy.log_prob * advantage).mean()
        value_loss, entropy = error.square().mean(), policy.entropy.mean()
        return policy_loss + value_loss - self.entropy_weight * entropy, value_loss, entropy


class Learner:
    signals = (*Objective.signals, "Grads (unclipped)")  # `fit` adds the gradient's norm

    def __init__(self, setup: Setup) -> None:
        self.setup = setup

    def learn(self, rollout: Rollout, steps: int) -> NDArray[np.float64]:
        """Makes one update, from every step of the rollout."""
        settings = self.setup.settings
        returns = discounted_returns(rollout, settings.gamma)
        objective = Objective(rollout, returns, settings.entropy_weight)
        rate = settings.rate(steps, self.setup.horizon)
        return self.setup.model.fit(objective, rollout, [all_steps(rollout)], rate)


Reinforce = Algorithm(
    name="reinforce",
    settings=Settings,
    learner=Learner,
    objectives=(Objective,),
    defaults={"num_envs": 4, "rollout_length": 256, "learning_rate": 5e-3},
)
