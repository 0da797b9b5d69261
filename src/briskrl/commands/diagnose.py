"""`briskrl diagnose`."""

import json
from pathlib import Path

from briskrl.insight import history
from briskrl.insight.diagnosis import Diagnosis
from briskrl.insight.terminal import finding_lines, printable


def diagnose(name: str, as_json: bool) -> str:
    path = Path(name).expanduser()
    objects, lines = [], []
    for source in (sources := history.find(path)):
        run = history.read_among(source, len(sources))
        diagnosis = Diagnosis(run)
        findings = diagnosis.findings()
        which = {} if source.path == path else {"run": str(source.path)}
        objects += [finding._asdict() | which for finding in findings]
        lines.append(printable(f"{source.path}: {run.status}, {run.steps:,} steps."))
        lines.append(diagnosis.verdict())
        for rank, finding in enumerate(findings, 1):
            lines += ["", *finding_lines(finding, f"{rank}. ")]
        lines += [""] if findings else [diagnosis.all_clear(), ""]
    return json.dumps(objects) if as_json else "\n".join(lines).rstrip()
