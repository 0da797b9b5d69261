"""Reads demonstrations, from an .npz file or a Minari dataset. Nothing is unpickled."""

import os
import re
import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from briskrl.core.arrays import Array, Arrays, Bools
from briskrl.core.errors import MALFORMED, InputError, require_extra
from briskrl.core.trees import from_paths
from briskrl.storage import files

# Our name for each array, and those that D4RL, Stable-Baselines3 and imitation have for it.
_NAMES = {
    "observations": ("observation", "obs", "states"),
    "actions": ("action", "acts"),
    "rewards": ("reward", "rews"),
    "terminations": ("terminated",),
    "terminals": ("terminal",),
    "dones": ("done",),
    "truncations": ("truncated", "timeouts"),
    "next_observations": ("next_observation", "next_obs", "next_states"),
    "action_masks": ("action_mask",),
    "masks": (),  # action masks or, with one number a step, 1 - done
    "episode_starts": (),
}
_FLAGS = ("terminations", "terminals", "dones", "truncations", "episode_starts", "masks")
_OURS = {alias: name for name, aliases in _NAMES.items() for alias in (name, *aliases)}
_FAULTS = (OSError, EOFError, MemoryError, zipfile.BadZipFile, zlib.error, *MALFORMED)


class Demonstrations(NamedTuple):
    """Episodes end to end, with a row for each step. Observations and actions may be trees."""

    observations: Any
    actions: Any
    ends: Bools | None  # whether an episode ends with this step
    terminations: Bools
    rewards: Array | None
    finals: Any  # each episode's final observation, if they are known
    masks: Any


def read(name: str, most_bytes: int) -> Demonstrations:
    path = Path(name).expanduser()
    root = Path(os.environ.get("MINARI_DATASETS_PATH", "~/.minari/datasets")).expanduser()
    places = (path / "data", path, path.parent if path.is_file() else root / name / "data")
    dataset = next((place for place in places if (place / "metadata.json").is_file()), None)
    try:
        if path.is_file() and (zipfile.is_zipfile(path) or not dataset):
            return _from_npz(path, most_bytes)
        if dataset:
            return _from_minari(dataset, most_bytes)
    except InputError as error:
        raise InputError(f"{name}: {error}") from error
    except _FAULTS as error:
        raise InputError(f"can't read the demonstrations in {name}: {error!s:.200}") from error
    raise InputError(f"{name} is no .npz file, and no Minari dataset that is on this machine.")


def _too_large(most_bytes: int) -> InputError:
    return InputError(f"it is larger than {most_bytes / 1e9:.3g} GB, a third of the usable memory.")


def _mapped(function: Any, *trees: Any) -> Any:
    if isinstance(trees[0], Mapping):
        return {key: _mapped(function, *(tree[key] for tree in trees)) for key in trees[0]}
    if isinstance(trees[0], tuple):
        return tuple(_mapped(function, *inner) for inner in zip(*trees, strict=True))
    return function(*trees)


def _nested(arrays: Arrays) -> Any:
    """Keys are paths, such as `arm/0`. A level that is numbered from 0 is a tuple."""
    by_path: dict[tuple[str | int, ...], Array] = {
        tuple(key.removesuffix("/").split("/")) if key else (): arrays[key] for key in arrays
    }
    return from_paths(by_path, index=str)


def _from_npz(path: Path, most_bytes: int) -> Demonstrations:
    if not zipfile.is_zipfile(path):
        raise InputError("it is not a whole .npz file. Write one with numpy.savez.")
    found: dict[str, Arrays] = {}
    spelt: dict[str, str] = {}  # the file's own name for each
    with np.load(path, allow_pickle=False) as file:
        if sum(entry.file_size for entry in file.zip.infolist()) > most_bytes:
            raise _too_large(most_bytes)
        for key in file:
            first, _, rest = key.partition("/")
            if name := _OURS.get(re.sub(r"[ -]", "_", first.strip().lower())):
                if rest in found.setdefault(name, {}):
                    raise InputError(f"it has {name} twice, once as {key}.")
                spelt[name] = first
                found[name][rest] = _array(file, key, may_be_text=name.endswith("observations"))
        if missing := [name for name in ("observations", "actions") if name not in found]:
            raise InputError(f"it has no array named {missing[0]}. It has: {', '.join(file):.300}.")
    count = len(next(iter(found["actions"].values())))
    if not count:
        raise InputError("`actions` is empty. It needs a row for each step.")
    for name, arrays in found.items():
        for array in arrays.values():
            if len(array) != count:
                raise InputError(
                    f"it has {len(array):,} {spelt[name]} and {count:,} actions. Each needs a "
                    "row for each step. An episode's final observation goes in next_observations."
                )

    if "masks" in found and found["masks"].get("", np.empty(0)).size != count:
        if "action_masks" in found:
            raise InputError(f"it has action_masks twice, once as {spelt['masks']}.")
        found["action_masks"] = found.pop("masks")
    flags = {name: _flags(spelt[name], found[name][""]) for name in _FLAGS if name in found}
    ends, terminations = _endings(flags, count)
    after = found.get("next_observations")
    return Demonstrations(
        observations=_nested(found["observations"]),
        actions=_nested(found["actions"]),
        ends=ends if flags else None,
        terminations=terminations,
        rewards=_one_each("rewards", found["rewards"][""]) if "rewards" in found else None,
        finals=_nested({key: array[ends] for key, array in after.items()}) if after else None,
        masks=_nested(found["action_masks"]) if "action_masks" in found else None,
    )


def _flags(name: str, array: Array) -> Bools:
    values = _one_each(name, np.asarray(array))
    if not (is_flag := (values == 0) | (values == 1)).all():
        row = is_flag.argmin()
        raise InputError(f"row {row} of {name} is {values[row]}, but should be 0 or 1.")
    return values.astype(bool)


def _endings(flags: dict[str, Bools], count: int) -> tuple[Bools, Bools]:
    """Where episodes end, and where they really do, by the conventions that recorders follow."""
    none = np.zeros(count, bool)
    truncations, stops = flags.get("truncations", none), ~flags.get("masks", ~none)
    marks = [flags[name] for name in flags.keys() - {"masks", "episode_starts"}]
    marks += [np.roll(flags["episode_starts"], -1)] if "episode_starts" in flags else []
    ends = np.any([*(marks or [stops]), np.arange(count) == count - 1], axis=0)
    if "terminations" in flags:  # in Gymnasium, a step with both flags is a real ending
        return ends, flags["terminations"]
    if "terminals" in flags:
        terminations = _without_time_limits(flags["terminals"], truncations)
    else:  # Stable-Baselines3's `dones` are true at time limits too
        terminations = flags.get("dones", stops & ends) & ~truncations
    # Masks that are 0 only at episodes' ends say which of those are not to be bootstrapped.
    if "masks" in flags and not (stops & ~ends).any():
        terminations = terminations & stops
    return ends, terminations


def _without_time_limits(terminations: Bools, truncations: Bools) -> Bools:
    """If no truncation is marked alone, then the terminations were copied from `done`."""
    return terminations if (truncations & ~terminations).any() else terminations & ~truncations


def _array(file: Any, key: str, may_be_text: bool) -> Array:
    try:
        array: Array = np.atleast_1d(file[key])
    except ValueError as error:
        if "pickle" not in str(error):
            raise
        array = np.empty(0, object)
    if array.dtype.kind not in "biuf" + "U" * may_be_text:
        raise InputError(
            f"{key} is not an array of numbers. Join the episodes end to end, and give each part "
            "of a Dict an array of its own, such as observations/position."
        )
    return array


def _one_each(name: str, array: Array) -> Array:
    if array.size != len(array):
        raise InputError(f"{name} has shape {array.shape}, but should have one number a step.")
    return array.ravel()


def _from_minari(path: Path, most_bytes: int) -> Demonstrations:
    require_extra("a Minari dataset", "minari", "minari", "h5py")
    import minari

    # Without them, Minari would make the environment that the dataset names, and so run its code.
    described = files.read_json(path / "metadata.json", dict[str, Any])
    if not {"observation_space", "action_space"} <= described.keys():
        raise InputError("its metadata.json doesn't describe its spaces.")
    episodes, sizes = [], [0]

    def measure(array: Any) -> None:
        sizes[0] += np.asarray(array).nbytes

    for episode in minari.MinariDataset(path).iterate_episodes():
        _mapped(measure, episode.observations)
        if sizes[0] > most_bytes:
            raise _too_large(most_bytes)
        episodes += [episode] if len(episode) else []
    if not episodes:
        raise InputError("it has no steps.")

    def joined(trees: Any, rows: slice = slice(None)) -> Any:
        return _mapped(lambda *arrays: np.concatenate([array[rows] for array in arrays]), *trees)

    seen = [e.observations for e in episodes]
    masks = [(e.infos or {}).get("action_mask") for e in episodes]
    return Demonstrations(
        observations=joined(seen, slice(-1)),
        actions=joined(e.actions for e in episodes),
        ends=joined(np.arange(len(e)) == len(e) - 1 for e in episodes),
        terminations=_without_time_limits(
            _flags("terminations", joined(e.terminations for e in episodes)),
            _flags("truncations", joined(e.truncations for e in episodes)),
        ),
        rewards=joined(e.rewards for e in episodes),
        finals=joined(seen, slice(-1, None)),
        masks=None if any(mask is None for mask in masks) else joined(masks, slice(-1)),
    )
