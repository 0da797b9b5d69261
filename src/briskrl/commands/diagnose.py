"""`briskrl diagnose`, and the word on it that ends a run which has learned nothing."""

import json
import shlex
import textwrap
from pathlib import Path

from briskrl.insight import history
from briskrl.insight.diagnosis import Diagnosis, Finding


def _printable(text: str) -> str:
    """Text from a file must not steer the terminal."""
    return "".join(c if c.isprintable() else " " for c in text)


def _lines(finding: Finding, lead: str) -> list[str]:
    texts = ((f"{finding.code}: {finding.evidence}", lead), (finding.advice, " " * len(lead)))
    options = {"break_on_hyphens": False, "break_long_words": False}
    return [
        textwrap.fill(
            _printable(text),
            100,
            initial_indent=first,
            subsequent_indent=" " * len(lead),
            **options,  # type: ignore[arg-type]
        )
        for text, first in texts
    ]


def diagnose(name: str, as_json: bool) -> str:
    path = Path(name).expanduser()
    objects, lines = [], []
    for source in history.find(path):
        run = history.read(source)
        diagnosis = Diagnosis(run)
        findings = diagnosis.findings()
        which = {} if source.path == path else {"run": str(source.path)}
        objects += [finding._asdict() | which for finding in findings]
        lines.append(_printable(f"{source.path}: {run.status}, {run.steps:,} steps."))
        lines.append(diagnosis.verdict())
        for rank, finding in enumerate(findings, 1):
            lines += ["", *_lines(finding, f"{rank}. ")]
        lines += [""] if findings else [diagnosis.all_clear(), ""]
    return json.dumps(objects) if as_json else "\n".join(lines).rstrip()


def top_finding(path: Path) -> list[str]:
    """Nothing, unless the run is no better than random play."""
    diagnosis = Diagnosis(history.read(history.Source(path)))
    if not (diagnosis.is_stuck and (findings := diagnosis.findings())):
        return []
    more = [f"  For the rest: briskrl diagnose {shlex.quote(str(path))}"] if findings[1:] else []
    return ["It is not clearly better than random play.", *_lines(findings[0], "  "), *more]
