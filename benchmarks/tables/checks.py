"""Where the figures come from, and how often a diagnosis is right."""

from collections import defaultdict

from benchmarks.harness import Result
from benchmarks.tables.cells import Rows


def origins(results: Result) -> Rows:
    yield "Machine", "Benchmarks", "Commit"
    commits = defaultdict(list)
    for hardware, commit in results["origins"].values():
        commits[hardware.partition(" @")[0].partition(" (AVX")[0]].append(commit)
    for hardware, own in sorted(commits.items(), key=lambda pair: -len(pair[1])):
        yield hardware, len(own), own[0] if len({*own}) == 1 else "several"


def diagnoses(results: Result) -> Rows:
    yield "Runs", "Right"
    if r := results.get("diagnoses"):
        yield "Broken on purpose: the cause ranks first", f"{r['right']} of {r['broken']}"
        yield "Healthy: nothing is found", f"{r['healthy'] - r['false_alarms']} of {r['healthy']}"


TABLES = (origins, diagnoses)
