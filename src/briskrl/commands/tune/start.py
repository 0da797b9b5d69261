"""Under `--algo auto`, a race chooses the algorithm whose settings a search then varies."""

import tempfile
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from briskrl.algorithms import BUILT_IN
from briskrl.commands.train import Training, train
from briskrl.settings.algorithms import built_in_annotations
from briskrl.settings.layers import Layer
from briskrl.settings.resolve import saved_candidate
from briskrl.storage.search import Ledger

_RACING = 0.2  # of the search's time, at most


def starting_point(
    asked: Training,
    keys: set[str],
    ledger: Ledger | None,
    budget: float,
    say: Callable[[str], None],
) -> dict[str, Any]:
    """The winner's settings, with "algo" among them, or none if the user has settled that.

    `keys` are the settings of the user's own space. A search that is resumed keeps its start.
    """
    if not (raced := asked.request().raced):
        return {}
    if ledger:
        if ledger.start:
            return saved_candidate(ledger.start)
        algo = ledger.asked.get("algo", "").strip("'")
        return {"algo": algo} if algo in BUILT_IN else {}
    able = [name for name in raced if keys <= built_in_annotations(name).keys()] or raced[:1]
    if len(able) == 1:
        return {"algo": able[0]}
    limits = Layer({"seconds": _RACING * budget, "horizon_seconds": _RACING * budget})
    with tempfile.TemporaryDirectory(prefix="briskrl-") as scratch:
        race = replace(asked, out=Path(scratch, "race"), trial=limits, among=able)
        summary = train(race, time.perf_counter()).summary
    if not (race_result := summary.get("race")):
        return {"algo": summary["algo"]}
    say(f"A race chose where to start: {race_result['flags']}")
    each = race_result["candidates"]
    return dict(next(entry for entry in each if entry["name"] == race_result["winner"])["values"])
