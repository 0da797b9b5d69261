"""A run, cut down to what a page shows of it. Its size doesn't grow with the run's length."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from briskrl.core.arrays import Array, Doubles
from briskrl.insight.costs import Cost
from briskrl.insight.diagnosis.checks import Diagnosis
from briskrl.insight.diagnosis.findings import Finding
from briskrl.insight.history import History
from briskrl.insight.score import FinalScore
from briskrl.insight.table import EXTREMES, SCORE, SECONDS, STEPS, Table
from briskrl.storage.folder import Entry, Vitals

_MOST_POINTS, _FEWEST_POINTS = 400, 10  # of one curve
_AXES = (STEPS, SECONDS, "episode #", "epoch")
_MOST_VIDEO_BYTES = 50 * 2**20


@dataclass
class Digest:
    path: Path
    group: Path | None
    env: str
    status: str
    failure: str | None
    settings: dict[str, Any]
    steps: int
    episodes: int
    seconds: float | None
    time: dict[str, float]
    final: FinalScore | None
    training: float | None  # the mean of its last training episodes
    random: float | None
    is_evaluated: bool  # or `final` is from training
    reservations: list[str]
    is_altered: bool  # whether its scores are not raw
    verdict: str
    all_clear: str
    is_unfinished: bool
    findings: list[Finding]
    curves: dict[str, Any]
    video: Path | None
    race: list[Entry]
    leader: int
    given: list[str]  # in a race, the settings that all candidates share
    has_held_out: bool
    sums: dict[str, float]  # of the best checkpoint
    costs: dict[str, Cost]
    name: str = ""
    colour: str = ""
    compared: float | None = None  # `final` or `training`, whichever its rivals have too


def digest(history: History, room: int) -> Digest:
    """`room` is how many points all its curves may have together."""
    diagnosis, source, summary = Diagnosis(history), history.source, history.summary
    scores, best = diagnosis.scores, summary.best if summary else None
    vitals = history.vitals or Vitals()
    training = scores.final.mean if scores else None
    return Digest(
        source.path,
        source.group,
        str(history.settings.get("env") or history.table.env or ""),
        history.status,
        history.failure,
        history.settings,
        history.steps,
        len(history.table.steps),
        history.seconds,
        history.time,
        FinalScore.of(best, summary.recent_mean if summary else training),
        training,
        scores.random.mean if scores and not history.table.is_monitor else None,
        best is not None,
        best.reservations() if best else [],
        bool(best and best.altered_scores),
        diagnosis.verdict(),
        diagnosis.all_clear(),
        history.is_unfinished,
        diagnosis.findings(),
        curves(history.table, room),
        _video(source.path),
        vitals.race,
        vitals.leader,
        vitals.given,
        history.has_held_out,
        best.info_sums if best else {},
        best.costs if best else {},
    )


def _video(folder: Path) -> Path | None:
    """The newest. A link could put any file of this machine into the page."""
    found = [
        path
        for path in (folder.iterdir() if folder.is_dir() else ())
        if path.suffix.lower() in (".mp4", ".gif") and path.is_file() and not path.is_symlink()
        if path.stat().st_size <= _MOST_VIDEO_BYTES and not path.name.startswith(".")
    ]
    return max(found, key=lambda path: path.stat().st_mtime, default=None)


def _listed(values: Doubles, digits: int) -> list[float | None]:
    return [float(f"{x:.{digits}g}") if math.isfinite(x) else None for x in values.tolist()]


def curves(table: Table, room: int) -> dict[str, Any]:
    """Every column's mean and deviation, in bins of rows that are narrow by episodes and steps."""
    shown = {
        key: column
        for key, column in table.columns.items()
        if key not in (*_AXES, *EXTREMES) and len(column.rows)
        if not (key.endswith("/stdev") and f"{key[:-5]}mean" in table.columns)
        if key == SCORE or key.startswith("info/sum/") or column.values.any()
    }
    if not (count := len(table.steps)):
        return {"axes": {}, "counts": [], "score": None, "signals": []}
    points = min(max(room // (len(shown) + 2), _FEWEST_POINTS), _MOST_POINTS)
    cuts = np.linspace(0, 1, points // 2, endpoint=False)
    starts = np.union1d(
        (cuts * count).astype(int), table.steps.searchsorted(cuts * table.steps[-1])
    )
    starts = np.arange(count) if count <= points else starts
    bins = np.repeat(np.arange(len(starts)), np.diff(starts, append=count))

    def means(rows: Array, values: Array) -> Doubles:
        is_finite = np.isfinite(values)
        places, values = bins[rows[is_finite]], values[is_finite]
        result: Doubles = np.bincount(places, values, len(starts)) / np.bincount(
            places, minlength=len(starts)
        )
        return result

    signals, score, every = [], None, np.arange(count)
    with np.errstate(all="ignore"):  # an empty bin is NaN
        for key, (label, rows, values) in shown.items():
            mean = means(rows, values)
            variance = means(rows, np.square(values - mean[bins[rows]]))
            if key.endswith("/mean"):
                label, within = label[:-5], table[f"{key[:-4]}stdev"]
                variance += np.nan_to_num(means(within.rows, np.square(within.values)))
            signal = {"name": label, "mean": _listed(mean, 6), "spread": _listed(variance**0.5, 3)}
            signals.append(signal)
            score = signal if key == SCORE else score
        axes = {"steps": means(every, table.steps), "episodes": means(every, every + 1.0)}
        if len(table[SECONDS].rows):
            axes["seconds"] = means(*table[SECONDS][1:])
    return {
        "axes": {name: _listed(values, 7) for name, values in axes.items()},
        "counts": np.diff(starts, append=count).tolist(),
        "score": score,
        "signals": [signal for signal in signals if signal is not score],
    }
