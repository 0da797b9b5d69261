"""Keeps results in benchmarks/results, and makes the manual's tables and plots from them."""

import json
import re
from pathlib import Path
from typing import Any

from benchmarks import plots, reference, tables
from benchmarks.harness import ROOT, Result, source_commit
from briskrl.system.machine import usable_cores

TABLES = tables.TABLES | reference.TABLES
RESULTS = ROOT / "benchmarks" / "results"
_PLACE = re.compile(r"(<!-- table: (\w+) -->\n).*?(<!-- end -->)", re.DOTALL)


def _hardware() -> str:
    cpu = Path("/proc/cpuinfo").read_text()
    name = re.search(r"model name\s*: (.*)", cpu)
    vectors = "AVX-512" if "avx512f" in cpu else "AVX2" if "avx2" in cpu else "no AVX2"
    cores = "1 core" if usable_cores() == 1 else f"{usable_cores()} cores"
    return f"{cores} of {name[1] if name else 'an unnamed CPU'} ({vectors})"


def _tidy(value: Any) -> Any:
    """Without the run folders' paths, or digits that are only noise."""
    if isinstance(value, dict):
        return {key: _tidy(inner) for key, inner in value.items() if key != "out"}
    if isinstance(value, list | tuple):
        return [_tidy(inner) for inner in value]
    return float(f"{value:.5g}") if isinstance(value, float) else value


def save(name: str, result: Result) -> str:
    record = {"hardware": _hardware(), "commit": source_commit(), "result": _tidy(result)}
    text = json.dumps(record, indent=2)
    text = re.sub(r"\[\n[^][{}]*\]", lambda flat: json.dumps(json.loads(flat[0])), text)
    RESULTS.mkdir(exist_ok=True)
    (RESULTS / f"{name}.json").write_text(f"{text}\n")
    return text


def load() -> Result:
    """Each result by its benchmark's name. "origins" has the hardware and the commit of each."""
    saved = {path.stem: json.loads(path.read_text()) for path in sorted(RESULTS.glob("*.json"))}
    origins = {name: (each["hardware"], each["commit"]) for name, each in saved.items()}
    return {name: each["result"] for name, each in saved.items()} | {"origins": origins}


def filled(page: str, results: Result) -> str:
    def table(place: re.Match[str]) -> str:
        head, *rows = TABLES[place[2]](results)
        if not rows:
            return f"{place[1]}*Unmeasured.*\n{place[3]}"
        lines = (f"| {' | '.join(map(str, row))} |\n" for row in (head, ["---"] * len(head), *rows))
        return f"{place[1]}{''.join(lines)}{place[3]}"

    return _PLACE.sub(table, page)


def refresh() -> None:
    results = load()
    for path in (ROOT / "README.md", *(ROOT / "docs").rglob("*.md")):
        path.write_text(filled(path.read_text(), results))
    plots.draw(results, ROOT / "docs" / "media")


if __name__ == "__main__":
    refresh()
