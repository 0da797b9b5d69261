"""Goal environments: those with an `achieved_goal`, a `desired_goal` and `compute_reward`."""

import copy
from collections.abc import Callable
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from briskrl.core.arrays import Array, Doubles
from briskrl.core.errors import RunError, brief
from briskrl.core.user_code import blaming
from briskrl.envs.spaces.codecs import Interface
from briskrl.envs.spaces.observations import Observations
from briskrl.envs.task import EnvSettings

_KEYS = ("achieved_goal", "desired_goal")
_TRIED_STEPS = 16
_ARRAY_SPACES = (spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary)


def has_goals(space: spaces.Space[Any]) -> bool:
    return isinstance(space, spaces.Dict) and set(_KEYS) <= space.spaces.keys()


class GoalTrial:
    """Plays briefly, to see that `compute_reward` gives what `step` gives, and takes batches."""

    def __init__(self, env: gymnasium.Env[Any, Any]) -> None:
        self.env = env
        self.takes_batches = False
        try:
            self.fault = self._fault()
        except Exception as error:  # the user's code may raise anything
            self.fault = f"a trial of `compute_reward`, with an empty info, raised {error!r:.200}"

    def _fault(self) -> str | None:
        env = self.env
        if not env.has_wrapper_attr("compute_reward"):
            return "it has no `compute_reward`"
        achieved, desired = (env.observation_space[key] for key in _KEYS)  # type: ignore[index]
        forms = [(type(space), space.shape, spaces.flatdim(space)) for space in (achieved, desired)]
        if forms[0] != forms[1] or not isinstance(achieved, _ARRAY_SPACES):
            return "its achieved_goal and desired_goal are not arrays of one kind and shape"
        compute, actions = env.get_wrapper_attr("compute_reward"), copy.deepcopy(env.action_space)
        actions.seed(0)
        pairs, is_over = [], True
        for step in range(_TRIED_STEPS):
            if is_over:
                env.reset(seed=step)
            observation, reward, *ends, _ = env.step(actions.sample())
            is_over, pair = any(ends), [np.array(observation[key]) for key in _KEYS]
            if not np.allclose(again := compute(*pair, {}), float(reward), rtol=1e-4, atol=1e-5):
                return f"`step` gave a reward of {reward}, where `compute_reward` gives {again}"
            pairs += [pair, [pair[0], pair[0]]]
        self.takes_batches = _takes_batches(compute, *map(np.array, zip(*pairs, strict=True)))
        return None


def _takes_batches(compute: Callable[..., Any], achieved: Array, desired: Array) -> bool:
    try:
        together = np.ravel(compute(achieved, desired, np.full(len(achieved), {})))
    except Exception:  # the user's code may raise anything
        return False
    singly = np.ravel([compute(*pair, {}) for pair in zip(achieved, desired, strict=True)])
    return together.shape == singly.shape and np.allclose(together, singly)


class GoalRewards:
    """A `core.protocols.Goals`, which asks an instance that has passed its trial."""

    def __init__(self, trial: GoalTrial, interface: Interface, rules: EnvSettings) -> None:
        self._compute = trial.env.get_wrapper_attr("compute_reward")
        self._takes_batches = trial.takes_batches
        self._rules = rules
        self._observations = Observations(interface.leaves)
        by_key = {leaf.path: leaf for leaf in interface.leaves}
        self._leaf, desired = (by_key[key,] for key in _KEYS)
        self._dtype = interface.dtypes[interface.leaves.index(self._leaf)]
        self.achieved, self.desired = map(self._observations.place, (self._leaf, desired))

    def rewards(self, achieved: Array, desired: Array) -> Doubles:
        goals = [
            self._observations.read(self._leaf, g).astype(self._dtype) for g in (achieved, desired)
        ]
        try:
            with blaming("`compute_reward`"):
                if self._takes_batches:
                    raw = self._compute(*goals, np.full(len(achieved), {}))
                else:
                    raw = [self._compute(*pair, {}) for pair in zip(*goals, strict=True)]
                rewards = np.asarray(raw, np.float64).reshape(len(achieved))
        except ValueError as error:
            raise RunError(f"{brief(str(error))} To do without it, set hindsight=false.") from error
        if not np.isfinite(rewards).all():
            raise RunError("`compute_reward` gave a reward that is not finite, for a new goal.")
        return self._rules.shape_all(rewards)
