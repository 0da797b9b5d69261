"""`briskrl diagnose`."""

import json
from dataclasses import asdict
from pathlib import Path

from briskrl.core import results
from briskrl.insight import history
from briskrl.insight.diagnosis.checks import Diagnosis
from briskrl.insight.diagnosis.terminal import finding_lines, printable


def diagnose(path: Path) -> results.Diagnosis:
    found, lines = [], []
    for source in (sources := history.find(path)):
        run = history.read_among(source, len(sources))
        diagnosis = Diagnosis(run)
        findings = diagnosis.findings()
        found += [results.Finding(*finding, run=source.path) for finding in findings]
        lines.append(printable(f"{source.path}: {run.status}, {run.steps:,} steps."))
        lines.append(diagnosis.verdict())
        for rank, finding in enumerate(findings, 1):
            lines += ["", *finding_lines(finding, f"{rank}. ")]
        lines += [""] if findings else [diagnosis.all_clear(), ""]
    return results.Diagnosis(found, "\n".join(lines).rstrip())


def as_json(diagnosis: results.Diagnosis, path: Path) -> str:
    """A finding names its run only where `path` holds several."""
    objects = [asdict(finding) for finding in diagnosis.findings]
    return json.dumps([{k: str(v) for k, v in each.items() if v != path} for each in objects])
