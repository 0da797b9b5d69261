"""Names that MLflow accepts, and that stay distinct in any of its stores."""

import itertools
import re
from collections.abc import Iterable

_MOST_BYTES = 240  # of MLflow's 250, which leaves room for a number


def _cleaned(name: str) -> str:
    """It must be fit for a file's path."""
    parts = (re.sub(r"[^\w -]", "", part).strip() or "_" for part in name.split("/"))
    return "/".join(parts).encode()[:_MOST_BYTES].decode(errors="ignore").rstrip("/ ")


def assign(names: Iterable[str], keys: dict[str, str]) -> None:
    """Adds a key to `keys` for each new name. Those that need no cleaning choose first."""
    new = dict.fromkeys(name for name in names if name not in keys)
    for name in sorted(new, key=lambda name: _cleaned(name) != name):
        keys[name] = _unused(_cleaned(name), keys.values())


def _unused(key: str, used: Iterable[str]) -> str:
    """In a file store, a key's file can't be another's folder. Some stores also ignore case."""
    files = {each.casefold() for each in used}
    folders = {each[: slash.start()] for each in files for slash in re.finditer("/", each)}
    *parents, last = key.split("/")
    prefix = ""
    for parent in parents:
        prefix = _numbered(prefix + parent, files) + "/"
    return _numbered(prefix + last, files | folders)


def _numbered(path: str, taken: set[str]) -> str:
    choices = itertools.chain([path], (f"{path}-{number}" for number in itertools.count(2)))
    return next(choice for choice in choices if choice.casefold() not in taken)
