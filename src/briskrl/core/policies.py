"""Several policies' arrays in one flat dict, as orders, slots and checkpoints hold them.

The first policy's names are plain. Those of policy 1 end in "@1", and so on.
"""

from collections.abc import Iterable, Mapping
from typing import TypeVar

Value = TypeVar("Value")


def together(each: Iterable[Mapping[str, Value]]) -> dict[str, Value]:
    return {
        f"{name}@{policy}" if policy else name: value
        for policy, values in enumerate(each)
        for name, value in values.items()
    }


def of_policy(policy: int, values: dict[str, Value]) -> dict[str, Value]:
    """That policy's values by their plain names, with any that all policies share."""
    if not policy:
        return values
    mark = f"@{policy}"
    return values | {key.removesuffix(mark): values[key] for key in values if key.endswith(mark)}
