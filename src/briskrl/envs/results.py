"""Reads the parts of a step's result: a reward, a flag, and the numbers in an `info`."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from briskrl.core.errors import InputError, short_repr
from briskrl.core.rollout import SUM

LARGEST_REWARD = float(np.finfo(np.float32).max)
MOST_INFO_NESTING = 4
_NUMBERS = (np.float64, int, float, np.float32)
RAW_SCORE = "briskrl_raw_score"
"""In an episode's report: its score, where that is not the sum of the rewards for learning."""


def reward_of(reward: Any) -> float:
    if type(reward) in _NUMBERS and -LARGEST_REWARD < reward < LARGEST_REWARD:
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


def find(info: Any, key: str) -> Any:
    """None if it isn't there. `a/b` may be `b` within `a`, as `info_numbers` names it."""
    if not isinstance(info, Mapping):
        return None
    outer, _, inner = key.partition("/")
    return info[key] if key in info else find(info.get(outer), inner) if inner else None


class Summed(NamedTuple):
    """The keys of `info` that are added up over each episode. The first few are limited costs."""

    keys: tuple[str, ...] = ()
    costs: int = 0

    def read(self, info: Any) -> list[float]:
        """One step's. A key that it lacks counts as 0."""
        numbers = []
        for key in self.keys:
            value = find(info, key)
            try:
                numbers.append(0.0 if value is None else reward_of(value))
            except InputError:
                raise InputError(
                    f"info[{key!r}] is {short_repr(value)}, but should be one finite number."
                ) from None
        return numbers

    def report(self, sums: Iterable[float]) -> dict[str, float]:
        return {SUM + key: total for key, total in zip(self.keys, sums, strict=True)}


NOTHING_SUMMED = Summed()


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
