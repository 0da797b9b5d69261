"""Dicts and tuples within one another, whose leaves are found by paths of keys."""

from collections.abc import Mapping
from typing import Any

Path = tuple[str | int, ...]


def path_name(root: str, path: Path) -> str:
    """As Python would index it: observation['arm'][0]."""
    return root + "".join(f"[{key!r}]" for key in path)


def from_paths(leaves: Mapping[Path, Any], index: type[int] | type[str] = int) -> Any:
    """A level whose keys are numbered from 0, as values of type `index`, becomes a tuple."""
    if () in leaves:
        return leaves[()]
    levels: dict[str | int, dict[Path, Any]] = {}
    for path, leaf in leaves.items():
        levels.setdefault(path[0], {})[path[1:]] = leaf
    inner = {key: from_paths(level, index) for key, level in levels.items()}
    numbers = [index(number) for number in range(len(inner))]
    return tuple(inner[number] for number in numbers) if inner.keys() == set(numbers) else inner
