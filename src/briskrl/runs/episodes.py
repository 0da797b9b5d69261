"""episodes.csv: a row for each episode, under Intel Coach's column names."""

import csv
import io
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from briskrl.core.arrays import Doubles, State
from briskrl.core.learning import Status
from briskrl.runs import files
from briskrl.runs.spread import Spread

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
        self._signals = sorted(signals, key=[*_FIRST_SIGNALS, *signals].index)
        self._order = [signals.index(name) for name in self._signals]
        self._spread = Spread(len(signals))
        self._evaluation = _NO_EVALUATION
        self._info: list[str] = []
        self._syncs = 0  # as of the last row
        self._size = 0  # bytes in the file
        self._file = path.open("ab")

    def add_updates(self, signals: Doubles) -> None:
        self._spread.add(signals)

    def add_evaluation(self, score: float, shaped: float, success: float) -> None:
        self._evaluation = f"{score!r},{shaped!r},{success!r}"

    def write(self, rows: Sequence[Row]) -> None:
        new = dict.fromkeys(key for row in rows for key in row.info if key not in self._info)
        added = list(new)[: MOST_INFO_COLUMNS - len(self._info)]
        if added or not self._size:
            self._widen(added)
        lines = []
        no_updates = "," * (4 * len(self._signals) - 1)
        for row in rows:
            spread = no_updates
            if self._spread.count:
                spread = ",".join(
                    f"{x:.7g}" for x in self._spread.take()[self._order].ravel().tolist()
                )
            info = "".join(f",{row.info.get(key, '')}" for key in self._info)
            in_heatup, held_steps, held_episodes, epsilon, syncs = row.status
            lines.append(
                f"{row.number},{row.updates},{row.epoch},{in_heatup:d},{held_steps},{held_episodes},"
                f"{row.length},{row.steps},{epsilon:.7g},{row.shaped!r},{row.score!r},"
                f"{syncs > self._syncs:d},{row.seconds:.3f},{self._evaluation},{spread}{info}\n"
            )
            self._evaluation, self._syncs = _NO_EVALUATION, syncs
        self._size += self._file.write("".join(lines).encode())
        self._file.flush()

    def close(self) -> None:
        self._file.close()

    def settle_evaluation(self) -> None:
        """No episode will follow, so a waiting evaluation goes on the last row."""
        if self._evaluation == _NO_EVALUATION:
            return
        with self._path.open("r+b") as file:
            file.seek(max(0, self._size - _LONGEST_ROW))
            *earlier, row = file.read().splitlines(keepends=True)
            if earlier:  # else `row` is the header
                fields, first = row.split(b","), COLUMNS.index("Evaluation Reward")
                fields[first : first + 3] = [self._evaluation.encode()]
                file.seek(self._size - len(row))
                file.write(b",".join(fields))
                self._size = file.truncate()
                self._evaluation = _NO_EVALUATION

    def state(self) -> State:
        pending = {"spread": self._spread.state(), "evaluation": self._evaluation}
        return pending | {"info": list(self._info), "syncs": self._syncs}

    def restore(self, state: State) -> None:
        self._spread.restore(state["spread"])
        self._evaluation = state["evaluation"]
        self._syncs = state.get("syncs", 0)
        self._widen([key for key in state["info"] if key not in self._info])

    def _widen(self, keys: list[str]) -> None:
        """Writes the header. An `info` key may first turn up long after the run began."""
        old_rows = self._path.read_bytes().partition(b"\n")[2] if self._size else b""
        self._info += keys
        spreads = [f"{signal}/{statistic}" for signal in self._signals for statistic in STATISTICS]
        # The prefix also keeps a spreadsheet from taking the user's key for a formula.
        names = [
            f"Info/{key.encode('unicode_escape').decode() if not key.isprintable() else key}"
            for key in self._info
        ]
        header = io.StringIO()
        csv.writer(header, lineterminator="\n").writerow([*COLUMNS, *spreads, *names])
        content = header.getvalue().encode() + old_rows.replace(b"\n", b"," * len(keys) + b"\n")
        files.replace(self._path, content)
        self._size = len(content)
        self._file.close()
        self._file = self._path.open("ab")
