"""Asynchronous advantage actor-critic (Mnih et al. 2016).

Each actor works out its own gradient, from the weights that it was last sent. The learner applies
each one as it arrives, with one optimiser whose statistics all the actors share.
"""

from typing import ClassVar

import numpy as np

from briskrl.algorithms.a2c import loss
from briskrl.algorithms.minibatches import all_steps
from briskrl.algorithms.on_policy import OnPolicyLearner, OnPolicySettings
from briskrl.core.arrays import Arrays, Doubles, Shapes, State
from briskrl.core.learning import ENGINE_SIGNALS
from briskrl.core.ranges import Count
from briskrl.core.rollout import Rollout


class A3CSettings(OnPolicySettings, frozen=True, kw_only=True):
    is_asynchronous: ClassVar[bool] = True
    envs_per_actor: Count = 1


class Gradients:
    """The actors' side. A process may hold several actors, and each gets a gradient of its own."""

    def __init__(self, settings: A3CSettings, learner: OnPolicyLearner, width: int) -> None:
        self._learner = learner
        self._width = settings.envs_per_actor
        self._actors = width // self._width

    def shapes(self) -> Shapes:
        return {
            "gradients": ((self._actors, len(self._learner.engine.weights())), "float32"),
            "signals": ((self._actors, len(ENGINE_SIGNALS)), "float64"),
            "has_steps": ((self._actors,), "bool"),
        }

    def work(self, rollout: Rollout, arrays: Arrays) -> None:
        learner = self._learner
        for name, mine in learner.parameters().items():
            mine[:] = arrays[name]
        targets = learner.targets(learner.gae(rollout))
        terms = learner.terms(int(arrays["steps"][0]), ratio=False)
        for actor, gradient in enumerate(arrays["gradients"]):
            columns = slice(actor * self._width, (actor + 1) * self._width)
            arrays["has_steps"][actor] = not rollout.last[:-1, columns].all()
            if arrays["has_steps"][actor]:
                job = (rollout, targets, all_steps(rollout, learner.run_length, columns))
                arrays["signals"][actor] = learner.engine.gradient(*job, loss, terms, gradient)


class A3C:
    store = None

    def __init__(self, settings: A3CSettings, learner: OnPolicyLearner) -> None:
        self._settings = settings
        self._learner = learner
        self._updates = 0
        self.signals: tuple[str, ...] = (*ENGINE_SIGNALS, "Learning Rate", "Policy Lag")

    def learn(self, rollout: Rollout, steps: int) -> Doubles:
        learner, sent, rows = self._learner, rollout.extras, []
        # An actor's first order went out before there was any scaling of observations.
        if sent["steps"][0] or not self._settings.normalize_observations:
            rate = learner.rate(steps)
            for actor in np.flatnonzero(sent["has_steps"]):
                norm = learner.engine.apply(sent["gradients"][actor], rate)
                lag = self._updates - rollout.version
                rows.append((*sent["signals"][actor, :-1], norm, rate, lag))
                self._updates += 1
        if sent["has_steps"].any():
            learner.observe(rollout, learner.gae(rollout))
            learner.finish(rollout)
        return np.array(rows).reshape(-1, len(self.signals))

    def parameters(self) -> Arrays:
        return self._learner.parameters()

    def state(self) -> State:
        return self._learner.state() | {"updates": self._updates}

    def restore(self, state: State) -> None:
        self._learner.restore(state)
        self._updates = int(state["updates"])
