"""One HTML page, with everything that it needs inside it."""

import base64
import functools
import math
from importlib import metadata, resources
from pathlib import Path
from typing import Any

import jinja2
from plotly.offline import get_plotlyjs

from briskrl.insight import groups, history
from briskrl.insight.digest import Digest, digest
from briskrl.insight.score import shown

_POINTS = 200_000  # on the whole page, at some 20 bytes each
_MOST_VIDEOS = 4


def _number(value: float | None) -> str:
    if value is None or not math.isfinite(value):
        return "\N{EN DASH}"
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e12 else f"{value:.4g}"


def _duration(seconds: float | None) -> str:
    if seconds is None or seconds < 120:
        return _number(None) if seconds is None else f"{seconds:.1f} s"
    return f"{seconds / 60:.1f} min" if seconds < 7200 else f"{seconds / 3600:,.1f} h"


def setting_text(value: Any) -> str:
    text = str(value).lower() if isinstance(value, bool) else str(value)
    return text if len(text) <= 200 else f"{text[:200]}\N{HORIZONTAL ELLIPSIS}"


def _data_address(path: Path) -> str:
    kind = "image/gif" if path.suffix.lower() == ".gif" else "video/mp4"
    return f"data:{kind};base64,{base64.b64encode(path.read_bytes()).decode()}"


def _settings(all_groups: list[groups.Group]) -> dict[str, Any]:
    """Those that all runs share, and a row of each group's values for each of the others."""
    known = [g for g in all_groups if g.settings]
    shared, differing = {}, {}
    for key in dict.fromkeys(key for g in known for run in g.runs for key in run.settings):
        cells = [
            list(dict.fromkeys(setting_text(r.settings.get(key, "")) for r in g.runs if r.settings))
            for g in known
        ]
        if len({value for cell in cells for value in cell}) == 1:
            shared[key] = cells[0][0]
        else:
            differing[key] = [", ".join(cell) for cell in cells]
    return {"groups": known, "shared": shared, "differing": differing}


def _filmed(all_groups: list[groups.Group]) -> list[Digest]:
    """One run of each group."""
    found = (next((run for run in group.runs if run.video), None) for group in all_groups)
    return [run for run in found if run][:_MOST_VIDEOS]


@functools.cache
def template(name: str) -> jinja2.Template:
    made = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    made.filters |= {"number": _number, "duration": _duration, "data_address": _data_address}
    made.filters |= {"setting": setting_text, "score": shown}
    return made.from_string((resources.files(__package__) / "page" / name).read_text("utf-8"))


def page(sources: list[history.Source]) -> str:
    # Each history is dropped once it is digested, so that memory holds one at a time.
    runs = [
        digest(history.read_among(source, len(sources)), _POINTS // len(sources))
        for source in sources
    ]
    all_groups = groups.gather(runs)
    subjects = list(dict.fromkeys(group.env or group.name for group in all_groups))
    folder = resources.files(__package__) / "page"
    return template("report.html").render(
        title=", ".join(subjects[:3]) + " and more" * (len(subjects) > 3),
        algorithms=list(dict.fromkeys(r.settings["algo"] for r in runs if "algo" in r.settings)),
        runs=runs,
        are_evaluated=groups.are_evaluated(runs),
        groups=all_groups,
        comparisons=groups.compare(all_groups),
        settings=_settings(all_groups),
        phases=list(dict.fromkeys(phase for run in runs for phase in run.time)),
        raced=[run for run in runs if run.race],
        heats=[
            {"name": entry.name, "colour": colour, "points": entry.heats}
            for entry, colour in zip(runs[0].race, groups.COLOURS, strict=False)
            if entry.heats and len(runs) == 1
        ],
        filmed=_filmed(all_groups),
        data=[
            {
                "name": group.name,
                "colour": group.colour,
                "runs": [
                    {"name": r.name, "random": r.random, "heldOut": r.has_held_out, **r.curves}
                    for r in group.runs
                ],
            }
            for group in all_groups
        ],
        version=metadata.version("briskrl"),
        style=(folder / "report.css").read_text("utf-8"),
        script=(folder / "report.js").read_text("utf-8"),
        plotly=get_plotlyjs(),
    )
