"""A folder with one policy of the user's own choosing. It is read as a run's folder is."""

import os
from pathlib import Path

import msgspec

from briskrl.core.arrays import State
from briskrl.core.errors import InputError
from briskrl.storage import checkpoints, files
from briskrl.storage.folder import RunFolder, Vitals


def save_policy(policy: State, config: str, vitals: Vitals, path: str | os.PathLike[str]) -> Path:
    folder = RunFolder(path)
    is_used = folder.root.exists() and (folder.root.is_file() or any(folder.root.iterdir()))
    if is_used and not folder.is_policy.is_file():
        raise InputError(f"{folder.path} is not empty, and is not a policy that was saved before.")
    known = Vitals(has_masks=vitals.has_masks, longest_episode=vitals.longest_episode)
    try:
        folder.root.mkdir(parents=True, exist_ok=True)
        folder.is_policy.touch()
        folder.best.parent.mkdir(exist_ok=True)
        folder.write_config(config)
        files.replace(folder.vitals, msgspec.json.encode(known))
        checkpoints.write(folder.best, {"policy": policy})
    except OSError as error:
        raise InputError(f"can't save the policy in {folder.path}: {error.strerror}.") from error
    return folder.path
