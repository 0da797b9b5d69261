"""Checksums of the data files that an environment names."""

import functools
import itertools
import os
import re
import zlib
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path, PurePath

_MOST_FILES = 1024  # of one folder
_BLOCK, _MOST_BLOCKS = 2**20, 256  # a larger file is sampled
_PATH_NAME = re.compile(r"dir|folder|path|file|data|root", re.IGNORECASE)


def names_a_path(name: str, value: object) -> bool:
    """A bare word such as "val" is taken for one only if the `name` that it has says so."""
    if not isinstance(value, str):
        return isinstance(value, PurePath)
    is_shaped = bool(set(value.strip(".")) & {".", "/", os.sep})
    return 0 < len(value) < 1000 and (is_shaped or bool(_PATH_NAME.search(name)))


def checksums(path: str | PurePath, bases: Iterable[Path]) -> Iterator[tuple[str, int]]:
    """Of that file, or of that folder's list and files, by their names. Most text names none."""
    bases = list(bases)
    for base in bases:
        with suppress(OSError, ValueError, RuntimeError):
            found = base / Path(path).expanduser()
            if found.is_file() and found.suffix != ".py":
                yield str(path), _checksum(found)
            # The folder of the code, or one above it, holds much that is no data.
            elif found.is_dir() and not any(
                b.resolve().is_relative_to(found.resolve()) for b in bases
            ):
                names = list(itertools.islice(_files_in(found), _MOST_FILES))
                yield f"list of {path}", zlib.crc32(repr(names).encode())
                yield from ((str(Path(path, name)), _checksum(found / name)) for name in names)


def _files_in(folder: Path) -> Iterator[str]:
    for parent, folders, files in os.walk(folder):
        folders[:] = sorted(name for name in folders if not name.startswith((".", "__")))
        for path in (Path(parent, name) for name in sorted(files) if not name.startswith(".")):
            if path.suffix != ".py" and path.is_file():
                yield path.relative_to(folder).as_posix()


def _checksum(file: Path) -> int:
    status = file.stat()
    return _read(file.resolve(), status.st_size, (status.st_mtime_ns, status.st_ctime_ns))


@functools.lru_cache(maxsize=8192)
def _read(path: Path, size: int, _stamp: tuple[int, int]) -> int:
    checksum = size % 2**32
    with path.open("rb") as file:
        for start in range(0, size, max(_BLOCK, size // _MOST_BLOCKS)):
            file.seek(start)
            checksum = zlib.crc32(file.read(_BLOCK), checksum)
    return checksum
