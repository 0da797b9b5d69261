"""Keeps each run of a long benchmark as it ends, so that an interrupted benchmark goes on."""

import json
import shutil
from collections.abc import Callable
from typing import Any

from benchmarks.harness import ROOT, Result, source_commit

_FOLDER = ROOT / "benchmarks" / "unfinished_runs"


def once(benchmark: str, key: str, run: Callable[..., Result], *arguments: Any) -> Result:
    """What `run` returns, now or on an earlier call with the same source."""
    path = _FOLDER / benchmark / source_commit() / f"{key}.json"
    if not path.exists():
        result = {name: value for name, value in run(*arguments).items() if name != "out"}
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(result))
    return json.loads(path.read_text())


def forget(benchmark: str) -> None:
    shutil.rmtree(_FOLDER / benchmark, ignore_errors=True)
