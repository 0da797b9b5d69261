"""A run folder as bytes, to travel between machines that share no disk."""

import shutil
from pathlib import Path

from briskrl.storage import files

Parcel = dict[str, bytes]  # by each file's path within the folder


def pack(folder: Path) -> Parcel:
    found = (path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in found}


def unpack(parcel: Parcel, folder: Path) -> None:
    """Makes the folder hold just that. Until the new one is whole, the old one is kept."""
    new, old = (folder.with_name(f".{folder.name}.{age}") for age in ("new", "old"))
    shutil.rmtree(new, ignore_errors=True)
    for name, content in parcel.items():
        files.deliver(new / name, content)
    if folder.exists():
        shutil.rmtree(old, ignore_errors=True)
        folder.rename(old)
    new.rename(folder)
    shutil.rmtree(old, ignore_errors=True)
