"""What a tracker's run has been sent, kept in the run folder for when the run resumes."""

from contextlib import suppress
from pathlib import Path

import msgspec

from briskrl.storage import files


class Sent(msgspec.Struct):
    id: str = ""  # of the tracker's run
    last_steps: dict[str, int] = {}  # of each curve, for a tracker that can't be asked
    metric_keys: dict[str, str] = {}  # what the tracker calls each of our names
    parameter_keys: dict[str, str] = {}

    @classmethod
    def read(cls, folder: Path, tracker: str) -> "Sent":
        id = ""
        with suppress(FileNotFoundError, msgspec.DecodeError):
            id = (folder / f"{tracker}.id").read_text().strip()
            sent = msgspec.json.decode((folder / f"{tracker}.json").read_bytes(), type=cls)
            if sent.id == id:
                return sent
        return cls(id)

    def write(self, folder: Path, tracker: str) -> None:
        files.replace(folder / f"{tracker}.id", f"{self.id}\n".encode(), lasting=False)
        files.replace(folder / f"{tracker}.json", msgspec.json.encode(self), lasting=False)
