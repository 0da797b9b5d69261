"""Each section of a config.json, unchanged, for ten minutes. SECTIONS names the file."""

import csv
import json
import os
from collections import defaultdict
from pathlib import Path
from statistics import fmean

from benchmarks.harness import Result, train

_SECONDS, _SECONDS_PER_POINT = 600, 120
_FRAME_BYTES = 84 * 84  # the least that a replay holds for a step, so the rest errs high


def _section(config: str, name: str) -> Result:
    run = train("--config", config, "--section", name, "--seconds", _SECONDS)
    summary = json.loads(Path(run["out"], "summary.json").read_text())
    scores, held = defaultdict(list), 0
    with Path(run["out"], "episodes.csv").open() as file:
        for row in csv.DictReader(file):
            point = min(float(row["Wall-Clock Time"]), _SECONDS - 1) // _SECONDS_PER_POINT
            scores[point].append(float(row["Training Reward"]))
            held = int(row["ER #Transitions"])
    return run | {
        **{key: summary[key] for key in ("env", "updates", "steps_per_second")},
        "peak_mb_beside_replay": run["peak_mb"] - held * _FRAME_BYTES / 1e6,
        "curve": [fmean(part) for part in scores.values()],
    }


def sections() -> Result:
    if not (config := os.environ.get("SECTIONS")):
        return {"skipped": "SECTIONS names no config.json"}
    return {name: _section(config, name) for name in json.loads(Path(config).read_text())}
