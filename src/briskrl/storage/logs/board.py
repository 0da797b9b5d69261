"""TensorBoard's event file."""

import struct
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import google_crc32c
from google.protobuf.message import DecodeError
from tensorboard.compat.proto.event_pb2 import Event, SessionLog

_LONGEST_RECORD = 2**20  # bytes


class Board:
    """Frames the records itself: TensorBoard's own writer takes 0.3 s to import."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def open(self, steps: int) -> None:
        """Drops the points after `steps`, and starts a file to follow those that are there."""
        earlier = list(self._folder.glob("events.out.tfevents.*.briskrl"))
        for path in earlier:
            _cut(path, steps)
        # TensorBoard reads files in the order of their names, whatever the clock says.
        stamps = (path.suffixes[-2][1:] for path in earlier)
        stamp = max([int(time.time()), *(int(s) + 1 for s in stamps if s.isdecimal())])
        self._path = self._folder / f"events.out.tfevents.{stamp}.briskrl"
        self._append(Event(wall_time=time.time(), file_version="brain.Event:2"))
        # One that is open on the run forgets the dropped points at any start but the first.
        start = SessionLog(status=SessionLog.START)
        self._append(
            Event(wall_time=time.time(), step=steps + 1 if steps else 0, session_log=start)
        )

    def write(self, steps: int, scalars: Mapping[str, float]) -> None:
        event = Event(wall_time=time.time(), step=steps)
        for tag, value in scalars.items():
            event.summary.value.add(tag=tag, simple_value=value)
        self._append(event)

    def _append(self, event: Event) -> None:
        data = event.SerializeToString()
        length = struct.pack("<Q", len(data))
        with self._path.open("ab") as file:
            file.write(length + _checksum(length) + data + _checksum(data))


def _cut(path: Path, steps: int) -> None:
    """Ends the file before its first record that is past `steps`, or is not whole."""
    with path.open("r+b") as file:
        size = 0
        with suppress(DecodeError):
            while (head := file.read(12))[8:] == _checksum(head[:8]):
                data = file.read(min(struct.unpack("<Q", head[:8])[0], _LONGEST_RECORD))
                if file.read(4) != _checksum(data) or Event.FromString(data).step > steps:
                    break
                size = file.tell()
        file.truncate(size)


def _checksum(data: bytes) -> bytes:
    """TFRecord's masked CRC-32C."""
    crc = google_crc32c.value(data)
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)
