"""Writing a file so that a reader, or a crash, sees the old one or the new one and never a part."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO


@contextmanager
def replacing(path: Path, old: Path | None = None) -> Iterator[BinaryIO]:
    """What was at `path` is moved to `old`, if that is given, once the new file is whole."""
    partial = path.with_name(f".{path.name}.partial")
    try:
        with partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        if old and path.exists():
            path.replace(old)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def replace(path: Path, content: bytes, old: Path | None = None) -> None:
    with replacing(path, old) as file:
        file.write(content)


def sync_folder(path: Path) -> None:
    """Makes the renames in it last through a power cut."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
