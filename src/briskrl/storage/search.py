"""The folder of `briskrl tune`: a run folder for each trial, and a ledger of how they went."""

from pathlib import Path
from typing import Any, Literal

import msgspec
from filelock import BaseFileLock
from msgspec import Struct

from briskrl.core.errors import InputError
from briskrl.storage import files
from briskrl.storage.formats import FORMAT, require_readable

MOST_TRIALS = 10_000
START = 0
"""The number of the trial that has the starting settings."""

Status = Literal["complete", "pruned", "diverged", "failed"]


class Trial(Struct):
    number: int
    values: dict[str, Any]
    status: Status = "failed"
    score: float | None = None
    rungs: list[float | None] = []  # its training score at each chance to be pruned
    seconds: float = 0.0
    error: str | None = None
    is_lost: bool = False  # with its worker, which may be no fault of its settings


class Rerun(Struct):
    """A trial's settings, on a fresh seed."""

    trial: int
    round: int
    score: float | None  # None if it failed


class Ledger(Struct):
    asked: dict[str, str]  # all that must be the same, for a command to resume it
    format: int = FORMAT
    inputs: dict[str, dict[str, str]] = {}  # their fingerprint, which must be the same too
    seconds: float = 0.0  # that it has had
    finished_at: float = 0.0  # the budget that it has used up
    start: dict[str, Any] = {}  # the settings of the candidate that won a race, if there was one
    trials: list[Trial] = []
    reruns: list[Rerun] = []


class SearchFolder:
    def __init__(self, path: Path) -> None:
        self.path, root = path, path.absolute()
        self.ledger = root / "search.json"
        self.best = root / "best.toml"
        self.report = root / "report.html"
        self._lock: BaseFileLock | None = None

    def trial(self, number: int) -> Path:
        return self.ledger.parent / "trials" / f"{number:04}"

    def rerun(self, number: int, round: int) -> Path:
        return self.ledger.parent / "reruns" / f"{number:04}-{round}"

    def claim(self) -> Ledger | None:
        """Writes nothing, unless there is a search here already."""
        if not self.ledger.is_file():
            traces = {".lock", f".{self.ledger.name}.partial"}
            is_free = self.path.is_dir() and {p.name for p in self.path.iterdir()} <= traces
            if self.path.exists() and not is_free:
                raise InputError(
                    f"{self.path} exists and is not empty, but holds no search. Choose another "
                    "with --out."
                )
            return None
        for path in (*self.path.iterdir(), *self.path.glob("*/*")):
            if path.is_symlink():  # in someone else's search, it could have us write anywhere
                raise InputError(f"{path} is a link, so no search is written there.")
        self._take_lock()
        ledger = files.read_json(self.ledger, Ledger)
        require_readable(ledger.format, str(self.ledger))
        return ledger

    def write(self, ledger: Ledger) -> None:
        try:
            self.ledger.parent.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise InputError(f"can't make the folder {self.path}: {error.strerror}.") from error
        self._take_lock()
        files.replace(self.ledger, msgspec.json.encode(ledger) + b"\n")

    def close(self) -> None:
        if lock := self._lock:
            self._lock = None
            lock.release()

    def _take_lock(self) -> None:
        busy = f"{self.path} is in use: another process is searching in it."
        self._lock = self._lock or files.lock(self.ledger.parent, busy)
