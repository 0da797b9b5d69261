"""Reads episodes.csv back for a run that goes on, as it wrote it or as a spreadsheet saved it."""

import csv
import re
from collections.abc import Iterator
from pathlib import Path

_OURS = re.compile(r"[-+\d.,einaf]*\n")
_NUMBER = re.compile(r"[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|inf|nan)", re.IGNORECASE | re.ASCII)
_COUNTS = (0, 1, 2, 3, 4, 5, 6, 7, 11)  # the columns of whole numbers


class Unreadable(Exception):
    """Going on would lose or misread something that is in the file."""


def rows(path: Path, header: list[str], numbers: range) -> Iterator[bytes]:
    """The rows of those episodes, in our own form. Later rows and Info columns are dropped."""
    try:
        with path.open(encoding="utf-8-sig") as file:
            yield from _rows(iter(file), header, numbers)
    except FileNotFoundError:
        raise Unreadable("it is gone") from None
    except (UnicodeDecodeError, csv.Error):
        raise Unreadable("it is no longer CSV in UTF-8") from None


def _rows(lines: Iterator[str], header: list[str], numbers: range) -> Iterator[bytes]:
    labels = [label.strip().lower() for label in next(csv.reader([next(lines, "")]), [])]
    later = [label for label in labels[len(header) :] if label and not label.startswith("info/")]
    if later or labels[: len(header)] != [label.strip().lower() for label in header]:
        raise Unreadable("its columns have been changed")
    expected = numbers.start
    for line in lines:
        if not line.strip(", \n"):
            continue
        if not line.endswith("\n") and expected >= numbers.stop and _OURS.fullmatch(f"{line}\n"):
            break  # a kill cut it off
        cells = line[:-1].split(",")
        if not (_OURS.fullmatch(line) and len(cells) == len(labels) and "." not in cells[0]):
            cells = _cells(line, len(labels), expected)
        if cells[0] != str(expected):
            raise Unreadable(f"episode {expected} is not in its place")
        if expected < numbers.stop:
            yield f"{','.join(cells[: len(header)])}\n".encode()
        expected += 1
    if expected < numbers.stop:
        raise Unreadable(f"it ends at episode {expected - 1}, of {numbers.stop - 1}")


def _cells(line: str, width: int, episode: int) -> list[str]:
    cells = [cell.strip() for cell in next(csv.reader([line]))]
    if any(cells[width:]) or (len(cells) < width and not line.endswith("\n")):
        raise Unreadable(f"the row of episode {episode} is cut off, or too long")
    cells = cells[:width] + [""] * (width - len(cells))
    for place, cell in enumerate(cells):
        if cell and not _NUMBER.fullmatch(cell):
            raise Unreadable(f"the row of episode {episode} has {cell[:40]!r}, not a plain number")
        if place in _COUNTS and cell and float(cell).is_integer():
            cells[place] = str(int(float(cell)))
    return cells
