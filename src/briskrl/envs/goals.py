"""Goal environments: those with an `achieved_goal`, a `desired_goal` and `compute_reward`."""

import copy
import functools
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

import gymnasium
import numpy as np
from gymnasium import spaces

from briskrl.core.arrays import Array, Bools, Doubles
from briskrl.core.errors import Hung, RunError, brief, raised
from briskrl.envs.spaces.codecs import Interface
from briskrl.envs.spaces.storing import Observations
from briskrl.envs.task import EnvSettings
from briskrl.system.user_code import blaming
from briskrl.system.watchdog import watched

_KEYS = ("achieved_goal", "desired_goal")
_TRIED_STEPS = 16
_ARRAY_SPACES = (spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary)


def has_goals(space: spaces.Space[Any]) -> bool:
    return isinstance(space, spaces.Dict) and set(_KEYS) <= space.spaces.keys()


@watched
def _call(method: Callable[..., Any], *arguments: Any) -> Any:
    return method(*arguments)


class _GoalFunction(NamedTuple):
    """`compute_reward` or `compute_terminated`, on rows of goals."""

    name: str
    method: Callable[..., Any]
    takes_batches: bool = False

    def __call__(self, achieved: Array, desired: Array) -> Doubles:
        if self.takes_batches:
            results = _call(self.method, achieved, desired, np.full(len(achieved), {}))
        else:
            results = [
                _call(self.method, *pair, {}) for pair in zip(achieved, desired, strict=True)
            ]
        return np.array(results, np.float64).reshape(len(achieved))

    def tried(self, achieved: Array, desired: Array) -> "_GoalFunction":
        """Takes batches, if that changes no result."""
        singly, batched = self(achieved, desired), self._replace(takes_batches=True)
        with suppress(Exception):  # the user's code may raise anything
            if np.allclose(batched(achieved, desired), singly):
                return batched
        return self


class GoalTrial:
    """Plays briefly, to see that `compute_reward` gives what `step` gives, and takes batches."""

    reward: _GoalFunction  # if it has no fault

    def __init__(self, env: gymnasium.Env[Any, Any]) -> None:
        self.env = env
        self.termination: _GoalFunction | None = None
        try:
            self.fault = self._fault()
        except Exception as error:  # the user's code may raise anything
            self.fault = f"a trial of `compute_reward`, with an empty info, raised {error!r:.200}"
        except Hung as error:
            raise raised("the environment, in a trial of its goals", error) from error

    def _function(self, name: str) -> _GoalFunction:
        return _GoalFunction(name, self.env.get_wrapper_attr(name))

    def _fault(self) -> str | None:
        env = self.env
        if not env.has_wrapper_attr("compute_reward"):
            return "it has no `compute_reward`"
        achieved, desired = (env.observation_space[key] for key in _KEYS)  # type: ignore[index]
        forms = [(type(space), space.shape, spaces.flatdim(space)) for space in (achieved, desired)]
        if forms[0] != forms[1] or not isinstance(achieved, _ARRAY_SPACES):
            return "its achieved_goal and desired_goal are not arrays of one kind and shape"
        compute, actions = self._function("compute_reward"), copy.deepcopy(env.action_space)
        actions.seed(0)
        pairs, is_over = [], True
        for step in range(_TRIED_STEPS):
            if is_over:
                _call(functools.partial(env.reset, seed=step))
            observation, reward, *ends, _ = _call(env.step, actions.sample())
            is_over, pair = any(ends), [np.array(observation[key]) for key in _KEYS]
            again = _call(compute.method, *pair, {})
            if not np.allclose(again, float(reward), rtol=1e-4, atol=1e-5):
                return f"`step` gave a reward of {reward}, where `compute_reward` gives {again}"
            pairs += [pair, [pair[0], pair[0]]]
        goals = [np.array(column) for column in zip(*pairs, strict=True)]
        self.reward = compute.tried(*goals)
        # It may be missing or abstract, or need a real `info`. Endings are then inferred.
        with suppress(Exception):
            self.termination = self._function("compute_terminated").tried(*goals)
        return None


class GoalRewards:
    """A `core.protocols.Goals`, which asks an instance that has passed its trial."""

    def __init__(self, trial: GoalTrial, interface: Interface, rules: EnvSettings) -> None:
        self._reward, self._termination = trial.reward, trial.termination
        self._rules = rules
        self._observations = Observations(interface.leaves)
        by_key = {leaf.path: leaf for leaf in interface.leaves}
        self._leaf, desired = (by_key[key,] for key in _KEYS)
        self._dtype = interface.dtypes[interface.leaves.index(self._leaf)]
        self.achieved, self.desired = map(self._observations.place, (self._leaf, desired))

    def rewards(self, achieved: Array, desired: Array) -> Doubles:
        rewards = self._ask(self._reward, achieved, desired)
        if not np.isfinite(rewards).all():
            raise RunError("`compute_reward` gave a reward that is not finite, for a new goal.")
        return rewards

    def terminations(self, achieved: Array, desired: Array) -> Bools:
        if not self._termination:
            return np.zeros(len(achieved), bool)
        return self._ask(self._termination, achieved, desired).astype(bool)

    def relabelled(self, stored: Array, old: Doubles, new: Doubles) -> Doubles:
        rules = self._rules
        rewards: Doubles = rules.shape_all(new) + (stored - rules.shape_all(old))
        limit = rules.reward_clip
        return rewards.clip(-limit - rules.idle_penalty, limit) if limit else rewards

    def _ask(self, function: _GoalFunction, *stored: Array) -> Doubles:
        goals = [self._observations.read(self._leaf, rows).astype(self._dtype) for rows in stored]
        try:
            with blaming(f"`{function.name}`"):
                return function(*goals)
        except ValueError as error:
            raise RunError(f"{brief(str(error))} To do without it, set hindsight=false.") from error
        except Hung as error:
            raise raised(f"`{function.name}`", error) from error
