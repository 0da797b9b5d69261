"""Reads the parts of a step's result: a reward, a flag, and the numbers in an `info`."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from briskrl.core.errors import InputError, short_repr

LARGEST_REWARD = float(np.finfo(np.float32).max)
MOST_INFO_NESTING = 4
RAW_SCORE = "briskrl_raw_score"
"""In an episode's report: its score, where that is not the sum of the rewards for learning."""


def reward_of(reward: Any) -> float:
    if type(reward) in (float, int) and -LARGEST_REWARD < reward < LARGEST_REWARD:
        return float(reward)
    try:
        # NumPy no longer takes an array of one element for a number.
        number = reward.item() if type(reward) is np.ndarray else reward
        number = None if isinstance(number, str | bytes | complex) else float(number)
    except (TypeError, ValueError, OverflowError, RuntimeError):
        number = None
    if number is None:
        raise InputError(f"the reward is {short_repr(reward)}, but should be one number.")
    if not -LARGEST_REWARD < number < LARGEST_REWARD:
        raise InputError(f"the reward is {number}.")
    return float(number)


def is_flag(value: Any) -> bool:
    return (
        value is True
        or value is False
        or value is None
        or (np.size(value) == 1 and value in (0, 1))
    )


def _is_vector(value: Any, longest: int) -> bool:
    is_short = isinstance(value, np.ndarray | list | tuple) and 0 < len(value) <= longest
    return is_short and np.isscalar(value[0])


def info_numbers(
    info: Mapping[Any, Any], prefix: str = "", depth: int = 0, longest: int = 0
) -> Iterator[tuple[str, float]]:
    """The entries of a vector up to `longest` long are named by their places."""
    for key, value in info.items():
        if isinstance(value, int | float | np.integer | np.floating | np.bool_):
            yield f"{prefix}{key}", float(value)
        elif isinstance(value, np.ndarray) and value.size == 1:
            if value.dtype.kind in "biuf":
                yield f"{prefix}{key}", float(value.item())
        elif isinstance(value, Mapping) and depth < MOST_INFO_NESTING:
            yield from info_numbers(value, f"{prefix}{key}/", depth + 1, longest)
        elif _is_vector(value, longest):
            yield from info_numbers(dict(enumerate(value)), f"{prefix}{key}/", depth + 1)
