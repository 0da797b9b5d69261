"""A replay on disk. Each save adds the rows that are new, and drops the files that are outworn."""

from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np
import zstandard

from briskrl.core.arrays import Arrays, State
from briskrl.core.errors import MALFORMED
from briskrl.core.protocols import Buffer
from briskrl.storage import checkpoints, files


class _Entry(NamedTuple):
    """One file, with some rows of neighbouring columns."""

    number: int
    first: int  # column
    width: int
    stop: int  # the number of the row after its last


def _path(folder: Path, entry: _Entry) -> Path:
    return folder / f"{entry.number}.safetensors"


def _entries(state: State) -> list[_Entry]:
    try:
        entries = msgspec.convert(state["files"], list[_Entry])
    except MALFORMED as error:
        raise checkpoints.Damaged(f"the replay's list of files is malformed: {error}") from error
    if len({entry.number for entry in entries}) < len(entries):
        raise checkpoints.Damaged("a file of the replay is listed twice")
    return entries


def _pack(rows: Arrays) -> Arrays:
    """A game's frames shrink many times over, in less time than they would take to write."""
    return {
        name: np.frombuffer(zstandard.compress(np.ascontiguousarray(array).data, 1), np.uint8)
        if array.dtype == np.uint8
        else array
        for name, array in rows.items()
    }


def _unpack(block: Arrays, rows: Arrays) -> Arrays:
    """`rows` has the shapes that are due, so a small file can't ask for much memory."""
    for name, like in rows.items():
        if like.dtype == np.uint8:
            try:
                with zstandard.ZstdDecompressor().stream_reader(block[name].tobytes()) as reader:
                    block[name] = np.frombuffer(reader.read(like.size), np.uint8).reshape(
                        like.shape
                    )
            except zstandard.ZstdError as error:
                raise ValueError(str(error)) from error
    return block


class Archive:
    def __init__(self, folder: Path, replay: Buffer) -> None:
        self._folder = folder
        self._replay = replay
        self._saved = np.zeros_like(replay.written)  # each column's newest row, at the last save
        self._entries: list[_Entry] = []
        self._before: list[_Entry] = []  # those of the checkpoint before
        # No number is used twice, so an old checkpoint can't take a new file for one of its own.
        stems = (path.stem for path in folder.glob("*.safetensors"))
        self._count = max((int(stem) for stem in stems if stem.isdecimal()), default=0)

    def save(self, steps: int) -> State:
        """Returns what a checkpoint must hold to bring the replay back."""
        replay = self._replay
        self._folder.mkdir(parents=True, exist_ok=True)
        self._count = max(self._count, steps)  # even if the old files have been deleted
        entries = [e for e in self._entries if replay.holds(e.first, e.width, e.stop - 1)]
        for first, width, start, stop in replay.news(self._saved):
            self._count += 1
            entries.append(_Entry(self._count, first, width, stop))
            rows = replay.copy_out(first, width, start, stop)
            checkpoints.write(_path(self._folder, entries[-1]), _pack(rows))
        files.sync_folder(self._folder)
        self._before, self._entries = self._entries, entries
        self._saved[:] = replay.written
        return replay.state() | {"files": [list(entry) for entry in entries]}

    def tidy(self) -> None:
        """Call once the checkpoint is written. It and the one before keep their files."""
        needed = {_path(self._folder, entry) for entry in (*self._before, *self._entries)}
        for path in set(self._folder.glob("*.safetensors*")) - needed:
            path.unlink()

    def clear(self) -> None:
        self._replay.clear()
        self._entries, self._saved[:] = [], 0

    def restore(self, state: State) -> None:
        """If a file is damaged, it raises that. Then `clear` what was read."""
        entries = _entries(state)
        for entry in entries:
            block = checkpoints.read(_path(self._folder, entry))
            height = min(len(block["age"]), len(self._replay.episode_step))
            rows = self._replay.copy_out(entry.first, entry.width, 0, height)
            self._replay.copy_in(entry.first, entry.stop, _unpack(block, rows))
        self._replay.restore(state)
        self._entries = entries
        self._saved[:] = self._replay.written
