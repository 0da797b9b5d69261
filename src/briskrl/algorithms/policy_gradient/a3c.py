"""Asynchronous advantage actor-critic (Mnih et al. 2016).

Each actor works out its own gradient, from the weights that it was last sent. The learner applies
each one as it arrives, with one optimiser whose statistics all the actors share.
"""

import numpy as np

from briskrl.algorithms.definition import Algorithm
from briskrl.algorithms.minibatches import all_steps
from briskrl.algorithms.policy_gradient.a2c import A2CObjective
from briskrl.algorithms.policy_gradient.actor_critic import (
    ActorCritic,
    ActorCriticSettings,
)
from briskrl.algorithms.settings import Needs, RunShape
from briskrl.algorithms.setup import Setup
from briskrl.core.arrays import Arrays, Doubles, Shapes, State
from briskrl.core.errors import InputError
from briskrl.core.model import GRAD_NORM
from briskrl.core.ranges import Count
from briskrl.core.rollout import Rollout


class A3CSettings(ActorCriticSettings):
    envs_per_actor: Count = 1

    def needs(self, run: RunShape) -> Needs:
        if run.num_envs % self.envs_per_actor:
            raise InputError(
                f"envs_per_actor ({self.envs_per_actor}) must divide num_envs ({run.num_envs})."
            )
        return Needs(
            minibatch_steps=self.envs_per_actor * run.rollout_length,
            gradients_per_actor=1,
            is_asynchronous=True,
            envs_per_actor=self.envs_per_actor,
            skips_first_rollout=False,  # each actor has a first one; see `A3CLearner.learn`
        )


class Gradients:
    """The actors' side. A process may hold several actors, and each gets a gradient of its own."""

    def __init__(self, setup: Setup, width: int) -> None:
        self._setup = setup
        self._actor_critic = ActorCritic(setup)
        self._width = setup.settings.envs_per_actor
        self._actors = width // self._width

    def shapes(self) -> Shapes:
        return {
            "gradients": ((self._actors, len(self._setup.model.weights())), "float32"),
            "signals": ((self._actors, len(self._setup.objectives[0].signals)), "float64"),
            "has_steps": ((self._actors,), "bool"),
        }

    def work(self, rollout: Rollout, arrays: Arrays) -> None:
        model, actor_critic = self._setup.model, self._actor_critic
        model.weights()[:] = arrays["weights"]
        self._setup.normalizer.scaling.vector[:] = arrays["scaling"]
        self._setup.horizon = int(arrays["horizon"][0])
        steps = int(arrays["steps"][0])
        objective = actor_critic.objective(rollout, actor_critic.gae(rollout, steps), steps)
        for actor, gradient in enumerate(arrays["gradients"]):
            columns = slice(actor * self._width, (actor + 1) * self._width)
            arrays["has_steps"][actor] = not rollout.last[:-1, columns].all()
            if arrays["has_steps"][actor]:
                minibatch = all_steps(rollout, self._setup.settings.sequence_length, columns)
                arrays["signals"][actor] = model.backward(objective, rollout, minibatch, gradient)


class A3CLearner:
    def __init__(self, setup: Setup) -> None:
        self._setup = setup
        self._actor_critic = ActorCritic(setup)
        self._updates = 0
        self.signals: tuple[str, ...] = (
            *setup.objectives[0].signals,
            GRAD_NORM,
            "Learning Rate",
            "Policy Lag",
        )

    def learn(self, rollout: Rollout, steps: int) -> Doubles:
        setup, sent, rows = self._setup, rollout.extras, []
        # An actor's first order went out before there was any scaling of observations.
        if sent["steps"][0] or not setup.settings.normalize_observations:
            rate = setup.settings.rate(steps, setup.horizon)
            for actor in np.flatnonzero(sent["has_steps"]):
                norm = setup.model.step(sent["gradients"][actor], rate)
                rows.append((*sent["signals"][actor], norm, rate, self._updates - rollout.version))
                self._updates += 1
        self._actor_critic.update_value_scale(rollout, self._actor_critic.gae(rollout, steps))
        return np.array(rows)

    def state(self) -> State:
        return {"updates": self._updates}

    def restore(self, state: State) -> None:
        self._updates = int(state["updates"])


A3C = Algorithm(
    name="a3c",
    presets="a3c",
    settings=A3CSettings,
    learner=A3CLearner,
    objectives=(A2CObjective,),
    postprocess=Gradients,
)
