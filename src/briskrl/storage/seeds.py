"""The folder of `train --seeds`: a run folder for each seed, and a note of those that failed."""

import os
import re
import zlib
from pathlib import Path
from typing import Annotated

import msgspec
from filelock import BaseFileLock

from briskrl.core.errors import InputError
from briskrl.storage import files

MOST_SEEDS = 1000
Seeds = Annotated[int, msgspec.Meta(ge=1, le=MOST_SEEDS)]
_OURS = re.compile(r"seed-\d+|\.lock|\.?seeds\.json(\.partial)?")


class Roll(msgspec.Struct):
    seeds: Seeds = 1
    failures: dict[int, str] = {}
    overwrite: str | None = None  # the id of a command with --overwrite, until all its seeds end

    def begin(self, command: str, overwrites: bool) -> bool:
        """Whether to overwrite. A command that was stopped goes on, with the flag or without it."""
        mark = f"{zlib.crc32(command.encode(errors='replace')):08x}-"
        if not (self.overwrite or "").startswith(mark):
            self.overwrite = mark + os.urandom(4).hex() if overwrites else None
        return self.overwrite is not None


class SeedsFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.roll = path / "seeds.json"
        self._lock: BaseFileLock | None = None

    def run(self, seed: int) -> Path:
        return self.path / f"seed-{seed}"

    def claim(self) -> Roll:
        """What is known of the seeds so far."""
        if self.roll.is_file():
            self._take_lock()
            return self.read()
        is_free = self.path.is_dir() and all(_OURS.fullmatch(p.name) for p in self.path.iterdir())
        if self.path.exists() and not is_free:
            raise InputError(
                f"{self.path} exists and is not empty, but holds no seeds. Choose another with "
                "--out."
            )
        return Roll()

    def read(self) -> Roll:
        return files.read_json(self.roll, Roll)

    def write(self, roll: Roll) -> None:
        self.path.mkdir(parents=True, exist_ok=True)
        self._take_lock()
        files.replace(self.roll, msgspec.json.encode(roll) + b"\n")

    def close(self) -> None:
        if self._lock:
            self._lock.release()

    def _take_lock(self) -> None:
        busy = f"{self.path} is in use: another process is training its seeds."
        self._lock = self._lock or files.lock(self.path, busy)
