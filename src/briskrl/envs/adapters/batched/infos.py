"""A batch's `info`, whether that is a dict of arrays or a list with a dict for each copy."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from briskrl.core.arrays import Array, Bools, Doubles, Ints
from briskrl.core.errors import InputError
from briskrl.envs.adapters.batched.libraries import to_numpy
from briskrl.envs.adapters.single.raw_rewards import LIFE_LOST, RAW_REWARD
from briskrl.envs.results import MOST_INFO_NESTING, Summed, find, info_numbers

FINAL_KEYS = ("final_obs", "final_observation", "terminal_observation")
_NOT_LOGGED = {*FINAL_KEYS, "final_info", "env_id", "players", "elapsed_step", "action_mask"}
_NOT_LOGGED |= {"TimeLimit.truncated", RAW_REWARD, LIFE_LOST}


def as_dict(info: Any, width: int) -> Mapping[str, Any]:
    """From a list, it takes the masks and final observations, and keeps the rest as `final_info`.

    A list of any other length, as PufferLib's logs are, says nothing about a copy.
    """
    if isinstance(info, Mapping):
        return info
    if info and isinstance(info[0], list):  # SuperSuit's, with a list for each process
        info = [each for part in info for each in part]
    if len(info) != width:
        return {}
    each = [entry if isinstance(entry, Mapping) else {} for entry in info]
    keys = set[str]().union(*each).intersection(("action_mask", *FINAL_KEYS))
    found = {key: [to_numpy(entry.get(key)) for entry in each] for key in keys}
    return found | {"final_info": [entry.get("final_info", entry) for entry in each]}


def is_list(values: Any) -> bool:
    """Whether it has an entry of any type for each copy."""
    return isinstance(values, list) or (isinstance(values, np.ndarray) and values.dtype == object)


def column(info: Any, key: str) -> tuple[Any, Bools | None]:
    """Each copy's value, or None if none has one; and the copies that have one, or None for all."""
    if isinstance(info, Mapping):
        return info.get(key), to_numpy(info.get(f"_{key}"))
    if not is_list(info):
        return None, None
    values = [entry.get(key) if isinstance(entry, Mapping) else None for entry in info]
    is_there = np.array([value is not None for value in values])
    return (values, is_there) if is_there.any() else (None, None)


def step_numbers(info: Mapping[str, Any], key: str, width: int) -> Doubles:
    """Each copy's value on this step, or 0. One that has been reset has it in its final info."""
    values = np.zeros(width)
    sources: list[Any] = [info, info.get("final_info")]
    for source in sources:
        if is_list(source):
            given = np.array([isinstance(entry, Mapping) for entry in source])
            own = np.array([Summed((key,)).read(to_numpy(entry))[0] for entry in source])
        elif (found := find(source, key)) is not None:
            own = np.asarray(to_numpy(found))
            if own.size != width or own.dtype.kind not in "biuf" or not np.isfinite(own).all():
                raise InputError(f"info[{key!r}] should have one finite number for each copy.")
            outer, slash, inner = key.rpartition("/")
            flags = find(source, f"_{key}" if key in source else f"{outer}{slash}_{inner}")
            given = np.ones(width, bool) if flags is None else to_numpy(flags)
        else:
            continue
        values = np.where(given, own.ravel(), values)
    return values


def numbers(info: Any, copies: Ints, width: int) -> list[dict[str, float]]:
    """Those of each of the `copies`, to be logged."""
    if is_list(info):
        entries = (info[copy] or {} for copy in copies.tolist())
        logged = ({k: to_numpy(v) for k, v in each.items() if _is_logged(k)} for each in entries)
        return [dict(info_numbers(each)) for each in logged]
    reports: list[dict[str, float]] = [{} for _ in range(len(copies))]
    for key, values, is_there in _number_columns(info, width):
        for place in np.flatnonzero(is_there[copies]).tolist():
            reports[place][key] = float(values[copies[place]])
    return reports


def _is_logged(key: Any) -> bool:
    return key not in _NOT_LOGGED and not str(key).startswith("_")


def _number_columns(
    info: Any, width: int, prefix: str = "", depth: int = 0
) -> Iterator[tuple[str, Array, Bools]]:
    """Each key with a number for each copy, and the flags of the copies that gave one."""
    for key, value in info.items() if isinstance(info, Mapping) else ():
        if not _is_logged(key):
            continue
        if isinstance(value, Mapping):
            if depth < MOST_INFO_NESTING:
                yield from _number_columns(value, width, f"{prefix}{key}/", depth + 1)
        elif getattr(value, "shape", None) == (width,):
            values, is_there = to_numpy((value, info.get(f"_{key}", np.ones(width, bool))))
            if values.dtype.kind in "biuf":
                yield f"{prefix}{key}", values, is_there
