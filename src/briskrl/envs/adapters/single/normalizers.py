"""Recognises the wrappers that keep running statistics, or that rescale rewards for learning."""

import re
from typing import Any

import gymnasium
from gymnasium.vector import VectorObservationWrapper, VectorRewardWrapper
from gymnasium.wrappers import OrderEnforcing, PassiveEnvChecker, TimeLimit

from briskrl.envs.families import family_of, layers

RESCALES_REWARDS = re.compile(
    r"(norm|clip|standardi)\w*(rew|return)|(rew|return)\w*(norm|clip|standardi)", re.IGNORECASE
)
"""The name of a wrapper that does."""

_MOMENTS = {"mean", "var", "variance", "std", "m2"}
# Python reads an object's attributes more slowly once `vars` has seen it.
_PLAIN = (OrderEnforcing, PassiveEnvChecker, TimeLimit)
_OF_OBSERVATIONS = (gymnasium.ObservationWrapper, VectorObservationWrapper)
_OF_REWARDS = (gymnasium.RewardWrapper, VectorRewardWrapper)


def _holds_moments(holder: object) -> bool:
    """As Gymnasium's and Stable-Baselines3's RunningMeanStd do, and most copies of it."""
    words = {word for name in getattr(holder, "__dict__", ()) for word in name.split("_")}
    return bool(words & _MOMENTS) and len(words & {*_MOMENTS, "count", "n"}) > 1


def _statistics(wrapper: Any) -> set[str]:
    """What it keeps running statistics of: "observations", "rewards", both or neither."""
    if type(wrapper) in _PLAIN:
        return set()
    names = [
        name
        for name, value in vars(wrapper).items()
        for each in (value.values() if type(value) is dict else [value])
        if _holds_moments(each) and not family_of(each)
    ]
    if isinstance(wrapper, _OF_REWARDS) or "reward" in type(wrapper).__name__.lower():
        return {"rewards"} if names or _holds_moments(wrapper) else set()
    is_of_observations = isinstance(wrapper, _OF_OBSERVATIONS)
    return {
        "observations" if is_of_observations or re.search("(^|_)ob|state", name) else "rewards"
        for name in names
    }


def rescales_rewards(wrapper: Any) -> bool:
    """Any other wrapper that changes rewards is taken for a part of the task."""
    return bool(RESCALES_REWARDS.search(type(wrapper).__name__)) or "rewards" in _statistics(
        wrapper
    )


def has_running_statistics(env: Any) -> bool:
    *wrappers, _ = layers(env)
    return any(map(_statistics, wrappers))


def hides_normalized_rewards(env: Any) -> bool:
    """Whether it keeps an environment of its own inside, whose raw rewards can't be told apart."""
    held = (each for each in vars(env.unwrapped).values() if isinstance(each, gymnasium.Wrapper))
    return any("rewards" in _statistics(layer) for each in held for layer in [*layers(each)][:-1])


def of_observations(env: Any) -> list[str]:
    """The names of the wrappers that keep statistics of observations, in a batch's copies too."""
    *wrappers, inner = layers(env)
    if isinstance(copies := getattr(inner, "envs", None), list) and copies:
        wrappers += list(layers(copies[0]))[:-1]
    return [type(each).__name__ for each in wrappers if "observations" in _statistics(each)]
