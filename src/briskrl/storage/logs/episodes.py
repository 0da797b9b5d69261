"""episodes.csv: a row for each episode, under Intel Coach's column names."""

import csv
import io
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np

from briskrl.core.arrays import Doubles, State
from briskrl.core.errors import warn
from briskrl.core.protocols import Status
from briskrl.kernels.moments import add_spread
from briskrl.storage import files
from briskrl.storage.logs import resaved

COLUMNS = (
    *("Episode #", "Training Iter", "Epoch", "In Heatup", "ER #Transitions", "ER #Episodes"),
    *("Episode Length", "Total steps", "Epsilon", "Shaped Training Reward", "Training Reward"),
    *("Update Target Network", "Wall-Clock Time"),
    *("Evaluation Reward", "Shaped Evaluation Reward", "Success Rate"),
)
STATISTICS = ("Mean", "Stdev", "Max", "Min")
MOST_INFO_COLUMNS = 100
_NO_EVALUATION = ",,"
_LONGEST_ROW = 16_384  # bytes
_FIRST_SIGNALS = ("Loss", "Learning Rate", "Grads (unclipped)")


class Spread:
    """Mean, population deviation, maximum and minimum of each signal, in constant memory."""

    def __init__(self, signals: int) -> None:
        self.count, self.width = 0, signals
        self._rows = np.zeros((4, signals))  # mean, summed square error, maximum, minimum

    def add(self, values: Doubles) -> int:
        """Returns the first signal that is not finite, or -1."""
        broken = add_spread(values, self.count, self._rows)
        self.count += len(values)
        return broken

    def take(self) -> Doubles:
        """Returns [signals, 4], and starts again."""
        result = self._rows.T.copy()
        result[:, 1] = np.sqrt(result[:, 1] / self.count)
        self.count = 0
        return result

    def state(self) -> State:
        return {"count": self.count, "rows": self._rows}

    def restore(self, state: State) -> None:
        self.count, self._rows[:] = int(state["count"]), state["rows"]


class Row(NamedTuple):
    number: int
    updates: int
    epoch: int
    length: int
    steps: int
    shaped: float
    score: float
    seconds: float
    info: dict[str, float]
    status: Status = Status()


class EpisodeLog:
    """Updates and evaluations go on the next episode's row. Only whole rows are ever written."""

    def __init__(self, path: Path, signals: Sequence[str]) -> None:
        self._path = path
        self._all_signals = self._given = signals
        self._keep_signals(len(signals))
        self._evaluation = _NO_EVALUATION
        self._info: list[str] = []
        self._first = self._next = 1  # the numbers of the file's first episode, and of the next
        self._syncs = 0  # as of the last row
        self._size = 0  # bytes in the file
        self._last_evaluation: str | None = None  # as the last row was written, if that is known
        self._file: BinaryIO = io.BytesIO()

    def _keep_signals(self, count: int) -> None:
        """An algorithm's new signals come last, so that an older run can keep its columns."""
        given, lost = self._given[:count], self._given[count:]
        signals = [name for name in self._all_signals if name not in lost]
        self._signals = sorted(signals, key=[*_FIRST_SIGNALS, *signals].index)
        self._order = [given.index(name) if name in given else None for name in self._signals]
        self._spread = Spread(len(given))

    def expect(self, signals: Sequence[str]) -> None:
        """In a race, the updates to come have only these. The others' cells stay empty."""
        self._given = signals
        self._keep_signals(len(signals))

    def open(self, episodes: int) -> None:
        """Keeps the rows of that many episodes, with the columns that there were at the time."""
        try:
            self._rewrite(self._rows_up_to(episodes) if episodes >= self._first else ())
        except resaved.Unreadable as fault:
            self._start_anew(episodes + 1, str(fault))
        self._next = episodes + 1
        if self._last_evaluation is not None:  # the ending may have put another one there
            self._amend(self._last_evaluation)

    def add_updates(self, signals: Doubles) -> None:
        kept = self._spread.width
        self._spread.add(signals if signals.shape[1] == kept else signals[:, :kept].copy())

    def add_evaluation(self, score: float, shaped: float, success: float | None) -> None:
        self._evaluation = f"{score!r},{shaped!r},{'' if success is None else success}"

    def write(self, rows: Sequence[Row]) -> None:
        new = dict.fromkeys(key for row in rows for key in row.info if key not in self._info)
        added = list(new)[: MOST_INFO_COLUMNS - len(self._info)]
        if added:  # an `info` key may first turn up long after the run began
            self._mind_other_writers()
            self._info += added
            self._rewrite(row[:-1] + b"," * len(added) + b"\n" for row in self._rows())
        lines = []
        no_updates = "," * (4 * len(self._signals) - 1)
        for row in rows:
            spread = no_updates
            if self._spread.count:
                cells = [
                    "{:.7g},{:.7g},{:.7g},{:.7g}".format(*x) for x in self._spread.take().tolist()
                ]
                spread = ",".join([",,," if k is None else cells[k] for k in self._order])
            info = "".join(f",{row.info.get(key, '')}" for key in self._info)
            in_heatup, held_steps, held_episodes, epsilon, syncs = row.status
            lines.append(
                f"{row.number},{row.updates},{row.epoch},{in_heatup:d},{held_steps},{held_episodes},"
                f"{row.length},{row.steps},{epsilon:.7g},{row.shaped!r},{row.score!r},"
                f"{syncs > self._syncs:d},{row.seconds:.3f},{self._evaluation},{spread}{info}\n"
            )
            self._last_evaluation = self._evaluation
            self._evaluation, self._syncs = _NO_EVALUATION, syncs
        self._next += len(rows)
        self._size += self._file.write("".join(lines).encode())
        self._file.flush()

    def sync(self) -> None:
        self._mind_other_writers()
        os.fsync(self._file.fileno())

    def close(self) -> None:
        with suppress(OSError):  # what a full disk left unwritten has been reported already
            self._file.close()

    def settle_evaluation(self) -> None:
        """No episode will follow, so a waiting evaluation goes on the last row."""
        self._mind_other_writers()
        if self._evaluation != _NO_EVALUATION:
            self._amend(self._evaluation)

    def state(self) -> State:
        evaluations = {"evaluation": self._evaluation, "last_evaluation": self._last_evaluation}
        own = {"spread": self._spread.state(), "info": list(self._info), "syncs": self._syncs}
        return own | evaluations | {"first": self._first}

    def restore(self, state: State) -> None:
        self._keep_signals(state["spread"]["rows"].shape[1])
        self._spread.restore(state["spread"])
        self._evaluation = _cells(state["evaluation"])
        if (last := state.get("last_evaluation")) is not None:
            self._last_evaluation = _cells(last)
        self._syncs, self._first = int(state.get("syncs", 0)), int(state.get("first", 1))
        self._info = [str(key) for key in state["info"][:MOST_INFO_COLUMNS]]

    def _amend(self, evaluation: str) -> None:
        with self._path.open("r+b") as file:
            file.seek(max(0, self._size - _LONGEST_ROW))
            *earlier, row = file.read().splitlines(keepends=True)
            if earlier:  # else `row` is the header
                fields, first = row.split(b","), COLUMNS.index("Evaluation Reward")
                fields[first : first + 3] = [evaluation.encode()]
                file.seek(self._size - len(row))
                file.write(b",".join(fields))
                self._size = file.truncate()

    def _header(self) -> bytes:
        spreads = [f"{signal}/{statistic}" for signal in self._signals for statistic in STATISTICS]
        # The prefix also keeps a spreadsheet from taking the user's key for a formula.
        names = [
            f"Info/{key.encode('unicode_escape').decode() if not key.isprintable() else key}"
            for key in self._info
        ]
        header = io.StringIO()
        csv.writer(header, lineterminator="\n").writerow([*COLUMNS, *spreads, *names])
        return header.getvalue().encode()

    def _start_anew(self, first: int, why: str) -> None:
        self._file.close()
        kept = (
            f" It is kept whole as {files.set_aside(self._path).name}."
            if self._path.exists()
            else ""
        )
        warn(f"{self._path} can't be continued: {why}.{kept} A new one begins at episode {first}.")
        self._first, self._last_evaluation = first, None
        self._rewrite(())

    def _mind_other_writers(self) -> None:
        """A person may save the file from a spreadsheet while the run goes on."""
        ours = os.fstat(self._file.fileno())
        if ours.st_size != self._size:
            self._start_anew(self._next, "it was written to while the run went on")
        elif not (self._path.exists() and os.path.samestat(ours, self._path.stat())):
            kept = (
                f", and kept as {files.set_aside(self._path).name}" if self._path.exists() else ""
            )
            warn(f"{self._path} was replaced while the run went on{kept}. Ours is written again.")
            self._file.seek(0)
            self._file.readline()
            self._rewrite(self._file)

    def _rows(self) -> Iterator[bytes]:
        with self._path.open("rb") as file:
            file.readline()
            yield from file

    def _rows_up_to(self, episodes: int) -> Iterator[bytes]:
        header = next(csv.reader([self._header().decode()]))
        return resaved.rows(self._path, header, numbers=range(self._first, episodes + 1))

    def _rewrite(self, rows: Iterable[bytes]) -> None:
        with files.replacing(self._path) as file:
            file.write(self._header())
            file.writelines(rows)
            self._size = file.tell()
            self._file.close()  # or Windows would not replace it
        self._file = self._path.open("a+b")


def _cells(evaluation: str) -> str:
    """An evaluation from a checkpoint, which must be three numbers or none."""
    score, shaped, success = (cell and repr(float(cell)) for cell in evaluation.split(","))
    return f"{score},{shaped},{success}"
