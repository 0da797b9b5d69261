"""A diagnosis as lines for the terminal."""

import textwrap

from briskrl.insight import history
from briskrl.insight.diagnosis.checks import Diagnosis
from briskrl.insight.diagnosis.findings import Finding
from briskrl.storage.folder import RunFolder
from briskrl.system.processes import command_line


def printable(text: str) -> str:
    """Text from a file must not steer the terminal."""
    return "".join(c if c.isprintable() else " " for c in text)


def finding_lines(finding: Finding, lead: str) -> list[str]:
    texts = ((f"{finding.code}: {finding.evidence}", lead), (finding.advice, " " * len(lead)))
    options = {"break_on_hyphens": False, "break_long_words": False}
    return [
        textwrap.fill(
            printable(text),
            100,
            initial_indent=first,
            subsequent_indent=" " * len(lead),
            **options,  # type: ignore[arg-type]
        )
        for text, first in texts
    ]


def top_finding(folder: RunFolder) -> list[str]:
    """Nothing, unless the run is no better than random play."""
    diagnosis = Diagnosis(history.read(history.Source(folder.root)))
    if not (diagnosis.is_stuck and (findings := diagnosis.findings())):
        return []
    command = command_line(["briskrl", "diagnose", str(folder.path)])
    more = [f"  For the rest: {command}"] * bool(findings[1:])
    return ["It is not clearly better than random play.", *finding_lines(findings[0], "  "), *more]
