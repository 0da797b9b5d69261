"""All that is known of one run, from its folder or from another tool's log. It runs no code."""

import tomllib
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from msgspec import Struct

from briskrl.core import secrets
from briskrl.core.errors import InputError
from briskrl.insight import table
from briskrl.insight.score import Score
from briskrl.storage import files
from briskrl.storage.folder import RunFolder, Vitals
from briskrl.storage.formats import require_readable
from briskrl.storage.seeds import SeedsFolder


class Summary(Struct):
    """What is used of summary.json."""

    stopped_by: str
    steps: int
    seconds: float
    updates: int = 0
    time: dict[str, float] = {}
    best: Score | None = None
    recent_mean: float | None = None
    error: str | None = None
    diverged: bool = False
    broken_limits: str | None = None


class Source(NamedTuple):
    path: Path
    group: Path | None = None  # the folder of its seeds
    failure: str | None = None  # as that folder has it


@dataclass
class History:
    source: Source
    table: table.Table
    settings: dict[str, Any] = field(default_factory=dict)  # empty for another tool's log
    summary: Summary | None = None
    vitals: Vitals | None = None

    @property
    def steps(self) -> int:
        logged = int(self.table.steps[-1]) if len(self.table.steps) else 0
        if self.summary:
            return self.summary.steps
        return max(logged, self.vitals.steps if self.vitals else 0)

    @property
    def seconds(self) -> float | None:
        if self.summary:
            return self.summary.seconds
        logged = self.table[table.SECONDS].values[-1:].tolist()
        return max([*logged, sum(self.time.values())]) or None

    @property
    def time(self) -> dict[str, float]:
        record = self.summary or self.vitals
        return {phase: max(spent, 0.0) for phase, spent in record.time.items()} if record else {}

    @property
    def failure(self) -> str | None:
        if self.summary and self.summary.stopped_by == "error":
            said = self.summary.error or self.source.failure
            return secrets.scrubbed(said or "it ended with an error.")
        return self.source.failure if self._is_cut_short else None

    @property
    def _is_cut_short(self) -> bool:
        return (
            self.summary.stopped_by == "interrupt"
            if self.summary
            else self.source.path.is_dir() or bool(self.source.group)
        )

    @property
    def is_pretrained(self) -> bool:
        """If so, its first episodes were not played at random."""
        return any(
            self.settings.get(key, "none") != "none" for key in ("init_from", "demonstrations")
        )

    @property
    def has_held_out(self) -> bool:
        """If so, evaluation was on another environment than training."""
        is_named = self.settings.get("eval_env", "none") != "none"
        return is_named or any(key.startswith("eval_env_args.") for key in self.settings)

    @property
    def is_unfinished(self) -> bool:
        return self._is_cut_short and not self.failure

    @property
    def status(self) -> str:
        if self.failure:
            return "failed"
        if self.summary:
            return f"stopped by {self.summary.stopped_by}"
        if self.settings:
            return "running, or killed"
        if not self.source.path.is_file():
            return "not started"
        return "Stable-Baselines3 monitor" if self.table.is_monitor else "Coach log"

    def number(self, setting: str, default: float) -> float:
        value = self.settings.get(setting)
        return float(value) if isinstance(value, int | float) and 0 < value < 1e30 else default


def find(path: Path) -> list[Source]:
    """The run or log at `path`, its seeds, or the runs in that folder."""
    if not path.is_dir() or RunFolder(path).config.is_file():
        return [Source(path)]
    if (seeds := SeedsFolder(path)).roll.is_file():
        roll = seeds.read()
        return [Source(seeds.run(k), path, roll.failures.get(k)) for k in range(roll.seeds)]
    marks = sorted([*path.glob("*/config.toml"), *path.glob("*/seeds.json")])
    marks = marks or sorted(path.glob("reruns/*/config.toml"))  # a search's
    if not marks:
        raise InputError(f"there is no briskrl run in {path}. To read a CSV, name the file.")
    return [source for mark in marks for source in find(mark.parent)]


def read(source: Source) -> History:
    folder = RunFolder(source.path)
    if not folder.config.is_file():
        return History(source, table.Table() if source.group else table.read(source.path))
    history = History(source, table.Table(), _read_settings(folder.config))
    if folder.summary.is_file():
        history.summary = files.read_json(folder.summary, Summary)
    history.vitals = folder.read_vitals()
    if crash := folder.how_it_crashed():
        history.source = source._replace(failure=crash)
    if history.summary or folder.episodes.exists():
        history.table = table.read(folder.episodes, not history.summary, may_be_empty=True)
    if history.vitals and history.vitals.race:
        history.table.keep_candidate(history.vitals.leader)
    return history


def read_among(source: Source, count: int) -> History:
    """One run that can't be read is flagged, and doesn't keep the user from `count` others."""
    try:
        return read(source)
    except InputError as error:
        if count == 1 or not source.path.is_dir():
            raise
        history = History(
            source._replace(failure=f"its files can't be read: {error}"), table.Table()
        )
    folder = RunFolder(source.path)
    with suppress(InputError):
        history.settings = _read_settings(folder.config)
        history.table = table.read(folder.episodes, is_live=True, may_be_empty=True)
    return history


def _read_settings(path: Path) -> dict[str, Any]:
    try:
        settings = tomllib.loads(files.read_small(path).decode("utf-8-sig"))
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} can't be read as TOML: {error}") from error
    settings = {key.strip().lower(): value for key, value in settings.items()}
    require_readable(settings.pop("format", None), str(path))
    for name in ("env_args", "eval_env_args"):
        if isinstance(arguments := settings.pop(name, {}), dict):
            secrets.remember(arguments)  # an older release saved them as they were, and in errors
            settings |= {f"{name}.{key}": value for key, value in secrets.shown(arguments).items()}
    return settings
