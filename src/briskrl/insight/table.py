"""Reads a log of episodes: ours, Intel Coach's, or a Stable-Baselines3 monitor file."""

import csv
import os
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow
import pyarrow.csv

from briskrl.core.arrays import Array, Doubles
from briskrl.core.errors import InputError
from briskrl.core.rollout import AGAINST_RANDOM, CANDIDATE

MOST_BYTES = 4 * 10**9
MOST_COLUMNS = 1000
_MOST_TRIES = 8
_HEAD_BYTES, _HEAD_LINES = 2**18, 100  # in which the header must be

SCORE, LENGTH, STEPS, SECONDS = (
    "training reward",
    "episode length",
    "total steps",
    "wall-clock time",
)
_NUMBER = "episode #"
_MONITOR = {"r": SCORE, "l": LENGTH, "t": SECONDS}
_KNOWN = (
    *(SCORE, LENGTH, STEPS, SECONDS, _NUMBER, "training iter", "epsilon"),
    *("shaped training reward", "evaluation reward"),
)
EXTREMES = ("loss/min", "entropy/max")  # the others are of no use, and are not read


class Column(NamedTuple):
    """The cells that aren't empty."""

    label: str
    rows: Array
    values: Doubles


@dataclass
class Table:
    steps: Doubles = field(default_factory=lambda: np.zeros(0))  # by the end of each row
    columns: dict[str, Column] = field(default_factory=dict)  # by name, in lower case
    is_monitor: bool = False
    env: str | None = None

    def __getitem__(self, name: str) -> Column:
        return self.columns.get(name) or Column(name, np.zeros(0, int), np.zeros(0))

    def keep_candidate(self, number: int) -> None:
        """Empties the rows of a race's other candidates, but for the axes and the evaluations."""
        _, rows, owners = self.columns.pop(f"info/{CANDIDATE.lower()}", self[""])
        others = np.zeros(len(self.steps), bool)
        others[rows[owners != number]] = True
        for key, (label, rows, values) in self.columns.items():
            if key not in (STEPS, SECONDS, _NUMBER) and "evaluation" not in key:
                self.columns[key] = Column(label, rows[~others[rows]], values[~others[rows]])

    def dense(self, name: str) -> Doubles:
        """With NaN for the empty cells."""
        values, column = np.full(len(self.steps), np.nan), self[name]
        values[column.rows] = column.values
        return values


class _Header(NamedTuple):
    end: int  # the byte after it
    delimiter: str
    labels: list[str]
    above: str
    below: list[list[str]]


class _NotANumber(InputError):
    def __init__(self, place: int, header: _Header, cell: str) -> None:
        super().__init__(
            f"the column {header.labels[place].strip()!r:.80} has {cell[:40]!r}, which is not a "
            "plain number. Save numbers with no unit and no thousands separator."
        )
        self.place = place


def read(path: Path, is_live: bool = False, may_be_empty: bool = False) -> Table:
    """The last row of a log that `is_live` may be only partly written."""
    try:
        if not path.is_file():
            raise InputError("there is no such file or folder.")
        if path.stat().st_size > MOST_BYTES:
            raise InputError(f"a log may be up to {MOST_BYTES / 1e9:g} GB.")
        table = _read(path, is_live)
        if not (len(table[SCORE].rows) or may_be_empty):
            raise InputError("it has a header, but no episode with a score.")
    except OSError as error:
        raise InputError(f"can't read {path}: {error.strerror}.") from error
    except (InputError, csv.Error) as error:
        raise InputError(f"{path}: {error}") from error
    return table


def _key(label: str) -> str:
    return " ".join(label.lower().split())


def _find_header(head: bytes) -> _Header:
    lines = head.splitlines(keepends=True)[:_HEAD_LINES]
    texts = [line.decode("utf-8-sig", "replace") for line in lines]
    if not "".join(texts).strip():
        raise InputError("the file is empty.")
    for number, text in enumerate(texts):
        for delimiter in ",;\t":
            labels = next(csv.reader([text], delimiter=delimiter, skipinitialspace=True), [])
            keys = set(map(_key, labels))
            if len(keys & {*_KNOWN}) > 1 or len(keys & {*_MONITOR}) > 1:
                below = list(csv.reader(texts[number + 1 :], delimiter=delimiter))
                end = sum(map(len, lines[: number + 1]))
                return _Header(end, delimiter, labels, "".join(texts[:number]), below)
    if "t_start" in texts[0] and len(texts) < 3:
        raise InputError("it is cut off before the end of its header.")
    raise InputError(
        "it is not a log of episodes in UTF-8 CSV. No row names Coach's columns (Episode Length, "
        "Training Reward) or a monitor file's (r, l, t)."
    )


def _is_numeric(cell: str) -> bool:
    return bool(re.fullmatch(r"[-+\d.,eE\s]*|-?inf|nan", cell))


def _is_known(key: str) -> bool:
    is_signal = key.endswith(("/mean", "/stdev")) and not key.startswith("info/")
    return is_signal or key in _KNOWN or key in EXTREMES


def _wanted(header: _Header, is_monitor: bool) -> dict[str, int]:
    """The place of each column to read. One that we don't know is read if it holds numbers."""
    if len(header.labels) > MOST_COLUMNS:
        raise InputError(f"a log may have up to {MOST_COLUMNS} columns.")
    places: dict[str, int] = {}
    for place, key in enumerate(map(_key, header.labels)):
        key = _MONITOR.get(key, key) if is_monitor else key
        is_known = _is_known(key)
        if is_known and key in places:
            raise InputError(f"it has two columns named {header.labels[place]!r:.80}.")
        is_idle = not key or (key.endswith(("/min", "/max")) and not key.startswith("info/"))
        cells = (row[place] for row in header.below if place < len(row))
        if is_known or (not is_idle and all(map(_is_numeric, cells))):
            places.setdefault(key, place)
    if SCORE not in places:
        raise InputError(f"it has no column of scores: {'r' if is_monitor else 'Training Reward'}.")
    if not {LENGTH, STEPS} & set(places):
        raise InputError(f"it has no column of lengths: {'l' if is_monitor else 'Episode Length'}.")
    return places


def _parse(path: Path, header: _Header, places: list[int], is_live: bool) -> Any:
    cells = [row[place] for row in header.below for place in places if place < len(row)]
    commas, points = (sum(mark in cell for cell in cells) for mark in ",.")
    has_commas = commas > points or (commas == points and header.delimiter == ";")
    uneven = []

    def on_uneven(row: Any) -> str:
        is_partial = is_live and row.actual_columns < row.expected_columns
        if is_partial or not row.text.strip(f" \t{header.delimiter}"):
            return "skip"
        uneven.append(row)
        return "error"

    with path.open("rb") as file:
        file.seek(header.end)
        try:
            return pyarrow.csv.read_csv(
                file,
                pyarrow.csv.ReadOptions(
                    column_names=[str(place) for place in range(len(header.labels))],
                    block_size=2**23,
                ),
                pyarrow.csv.ParseOptions(delimiter=header.delimiter, invalid_row_handler=on_uneven),
                pyarrow.csv.ConvertOptions(
                    column_types={str(place): pyarrow.float64() for place in places},
                    include_columns=[str(place) for place in places],
                    null_values=["", " "],
                    decimal_point="," if has_commas else ".",
                ),
            )
        except pyarrow.ArrowInvalid as error:
            found = re.search(r"column #(\d+).*invalid value '(.*)'", str(error), re.DOTALL)
            if found and not uneven:
                raise _NotANumber(int(found[1]), header, found[2]) from error
            raise InputError(_explain(str(error), uneven)) from error


def _explain(error: str, uneven: list[Any]) -> str:
    for row in uneven:
        cause = "is cut off" if row.actual_columns < row.expected_columns else "is too long"
        return (
            f"the row {row.text[:40]!r} {cause}: it has {row.actual_columns} of the header's "
            f"{row.expected_columns} fields."
        )
    return f"it can't be read as CSV: {error!r:.200}"


def _parse_numbers(path: Path, header: _Header, places: dict[str, int], is_live: bool) -> Any:
    """Drops from `places` the columns that we don't know, and that turn out to hold text."""
    for _ in range(_MOST_TRIES - 1):
        try:
            return _parse(path, header, list(places.values()), is_live)
        except _NotANumber as error:
            key = next(key for key, place in places.items() if place == error.place)
            if _is_known(key):
                raise
            del places[key]
    return _parse(path, header, list(places.values()), is_live)


def _was_sorted(parsed: Any, column: str, falls: int) -> bool:
    """By a spreadsheet, on the column's reverse or on a score or length."""
    if falls == len(parsed) - 1 > 1:
        return True
    changes = (np.diff(parsed[name].to_numpy()) for name in parsed.column_names if name != column)
    is_monotonic = any(d.any() and ((d >= 0).all() or (d <= 0).all()) for d in changes)
    return is_monotonic and falls > (len(parsed) - 1) / 3


def _in_order(parsed: Any, column: str, may_restart: bool, is_ended: bool) -> Any:
    """Sorts the rows by `column`. But a monitor file's clock starts again each time that the file
    is added to, so there the file's own order stands, unless it was plainly sorted another way.
    """
    values = np.array(parsed[column].to_numpy())
    falls = np.flatnonzero(values[1:] < values[:-1]) + 1
    has_restarts = may_restart and not (len(falls) and _was_sorted(parsed, column, len(falls)))
    if has_restarts and not is_ended and not values[-1] >= values[-2:][0]:
        raise InputError("it is cut off in its last row.")
    if not has_restarts:
        return parsed.sort_by(column) if len(falls) else parsed
    lost = np.zeros(len(values))
    lost[falls] = values[falls - 1]
    place = parsed.column_names.index(column)
    return parsed.set_column(place, column, pyarrow.array(values + lost.cumsum(), from_pandas=True))


def _read(path: Path, is_live: bool) -> Table:
    with path.open("rb") as file:
        header = _find_header(file.read(_HEAD_BYTES))
        file.seek(-1, os.SEEK_END)
        is_ended = file.read(1) in b"\r\n"
    is_monitor = len({*map(_key, header.labels)} & {*_KNOWN}) < 2
    places = _wanted(header, is_monitor)
    named = re.search(r'env_id"*:[ "]*([\w/.:-]{1,80})', header.above)
    table = Table(is_monitor=is_monitor, env=named[1] if named else None)
    if not header.below:
        return table

    parsed = _parse_numbers(path, header, places, is_live)
    count_key = STEPS if STEPS in places else LENGTH
    counts, scores = (parsed[str(places[key])] for key in (count_key, SCORE))
    is_row = counts.is_valid().to_numpy() | scores.is_valid().to_numpy()
    if not is_row.all():
        parsed = parsed.filter(is_row)
    if order := next((key for key in (_NUMBER, STEPS, SECONDS) if key in places), None):
        parsed = _in_order(parsed, str(places[order]), order == SECONDS, is_ended)
    for key, place in places.items():
        cells, parsed = parsed[str(place)], parsed.drop_columns(str(place))
        rows = np.flatnonzero(cells.is_valid().to_numpy()).astype(np.int32)
        label = key.capitalize() if is_monitor and key in _KNOWN else header.labels[place].strip()
        table.columns[key] = Column(label, rows, np.array(cells.drop_null().to_numpy()))
        if key == count_key:
            table.steps = np.array(cells.to_numpy())

    for key, values in ((count_key, table.steps), (SCORE, table[SCORE].values)):
        is_bad = ~(np.abs(values) < 1e150) | ((values < 0) & (key != SCORE))
        for value in values[is_bad][:1].tolist():
            row = (table[SCORE].rows[is_bad] if key == SCORE else np.flatnonzero(is_bad))[0]
            what = "missing or NaN" if np.isnan(value) else f"{value:g}"
            raise InputError(f"the {key} of episode {row + 1} is {what}.")
    if len((flags := table[f"info/{AGAINST_RANDOM.lower()}"]).rows):  # the rest of self-play is 0
        label, rows, values = table[SCORE]
        counts = np.isin(rows, flags.rows[flags.values == 1])
        table.columns[SCORE] = Column(label, rows[counts], values[counts])
    # Coach's Bootstrapped DQN logs the index of a head there.
    if not (np.abs(table["epsilon"].values - 0.5) <= 0.5).all():
        table.columns["epsilon, which is no probability"] = table.columns.pop("epsilon")
    table.steps = np.maximum.accumulate(table.steps) if count_key == STEPS else table.steps.cumsum()
    return table
