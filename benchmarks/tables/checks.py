"""Where the figures come from, and that briskrl diagnoses and lasts."""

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


def soak(results: Result) -> Rows:
    yield "Stops", "The slowest exit"
    if kinds := results.get("soak", {}).values():
        yield sum(x["stops"] for x in kinds), f"{max(x['longest'] for x in kinds):.1f} s"


TABLES = (origins, diagnoses, soak)
