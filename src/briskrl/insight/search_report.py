"""The page of a search: its verdict, the settings that mattered, and every trial."""

import math
from importlib import resources
from typing import Any

from briskrl.insight.report import setting_text, template
from briskrl.insight.verdict import Verdict
from briskrl.storage.search import Trial

_MOST_ROWS = 200


def _spread(numbers: list[float]) -> list[float]:
    """From 0 to 1."""
    low, high = min(numbers), max(numbers)
    return [(each - low) / (high - low) if high > low else 0.5 for each in numbers]


def _plot(key: str, trials: list[Trial]) -> dict[str, Any]:
    """Each trial's score against one setting. One with no score lies on the floor."""
    values = [trial.values[key] for trial in trials]
    if all(type(value) in (int, float) for value in values):
        order = sorted(values)
        is_wide = order[0] > 0 and order[-1] > 10 * order[0]
        places = [math.log(value) if is_wide else value for value in values]
    else:
        order = sorted({setting_text(value) for value in values})
        places = [order.index(setting_text(value)) for value in values]
    floor = min((trial.score for trial in trials if trial.score is not None), default=0.0)
    scores = [floor if trial.score is None else trial.score for trial in trials]
    points = zip(_spread(places), _spread(scores), trials, strict=True)
    return {
        "key": key,
        "ends": (order[0], order[-1]),
        "top": max(scores),
        "floor": floor,
        "points": list(points),
    }


def page(
    title: str,
    keys: list[str],
    trials: list[Trial],
    verdict: Verdict,
    importances: dict[str, float],
) -> str:
    varied = [trial for trial in trials if trial.values.keys() >= set(keys)]
    ranked = sorted(
        trials, key=lambda t: (t.status != "complete", t.score is None, -(t.score or 0))
    )
    folder = resources.files(__package__) / "page"
    return template("search.html").render(
        title=title,
        keys=keys,
        trials=trials,
        rows=ranked[:_MOST_ROWS],
        verdict=verdict,
        importances=importances,
        plots=[_plot(key, varied) for key in importances or keys if varied],
        style=(folder / "report.css").read_text("utf-8"),
    )
