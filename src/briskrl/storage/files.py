"""Reading small files, and writing so that a reader or a crash never sees a part of one."""

import json
import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, TypeVar

import msgspec
from filelock import BaseFileLock, FileLock, Timeout

from briskrl.core.errors import InputError

_TRIES = 50
Record = TypeVar("Record")
MOST_SMALL_BYTES = 2**24


@contextmanager
def replacing(path: Path, old: Path | None = None, lasting: bool = True) -> Iterator[BinaryIO]:
    """What was at `path` is moved to `old`, if that is given, once the new file is whole.

    One that isn't `lasting` spares the wait for the disk, and may be lost in a power cut.
    """
    partial = path.with_name(f".{path.name}.partial")
    try:
        partial.unlink(missing_ok=True)  # it could be a link
        with partial.open("wb") as file:
            yield file
            file.flush()
            if lasting:
                os.fsync(file.fileno())
        if old and path.exists():
            _move(path, old)
        _move(partial, path)
    finally:
        partial.unlink(missing_ok=True)


def replace(path: Path, content: bytes, old: Path | None = None, lasting: bool = True) -> None:
    with replacing(path, old, lasting) as file:
        file.write(content)


def destination(name: str, flag: str, suffixes: tuple[str, ...]) -> Path:
    """Checks a file that the user wants written. The suffix keeps a slip from replacing data."""
    path = Path(name).expanduser()
    if path.suffix.lower() not in suffixes:
        raise InputError(f"{flag} must end in {' or '.join(suffixes)}, but is {name}.")
    if path.is_dir():
        raise InputError(f"{flag} must name a file, and {name} is a folder.")
    nearest = next(parent for parent in path.absolute().parents if parent.exists())
    if not (nearest.is_dir() and os.access(nearest, os.W_OK)):
        raise InputError(f"can't write {name}: {nearest} is not a folder that can be written to.")
    return path


def deliver(path: Path, content: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    replace(path, content)


def read_small(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            content = file.read(MOST_SMALL_BYTES + 1)
    except OSError as error:
        raise InputError(f"can't read {path}: {error.strerror}.") from error
    if len(content) > MOST_SMALL_BYTES:
        raise InputError(f"{path} is larger than the limit of {MOST_SMALL_BYTES // 2**20} MB.")
    return content


def read_json(path: Path, kind: type[Record]) -> Record:
    content = read_small(path)
    try:
        return msgspec.convert(json.loads(content), kind, str_keys=True)
    except (ValueError, RecursionError, msgspec.ValidationError) as error:
        raise InputError(f"{path} is cut off or malformed: {error!s:.200}") from error


def set_aside(path: Path) -> Path:
    """Gives a file that a person has changed another name, under which nothing will touch it."""
    return path.rename(path.with_stem(f"{path.stem}.{time.time_ns()}"))


def lock(folder: Path, busy: str) -> BaseFileLock:
    """It holds until it is released or the process ends, however that comes about.

    filelock keeps it from any child that an environment forks.
    """
    held = FileLock(folder / ".lock", blocking=False, thread_local=False)
    try:
        held.acquire()
    except Timeout:
        raise InputError(busy) from None
    return held


def sync_folder(path: Path) -> None:
    """Makes the renames in it last through a power cut. Windows has no call for that."""
    if sys.platform == "win32":
        return
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _move(source: Path, target: Path) -> None:
    """Windows moves no file that another program has open, as a reader or a virus scanner may."""
    for _ in range(_TRIES if sys.platform == "win32" else 0):
        with suppress(PermissionError):
            source.replace(target)
            return
        time.sleep(0.1)
    source.replace(target)
