"""Where the figures come from, and how often a diagnosis is right."""

from collections import Counter, defaultdict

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
    yield "Runs", "What `diagnose` finds", "Count"
    if r := results.get("diagnoses"):
        yield "Broken on purpose", "The cause, ranked first", f"{r['right']} of {r['broken']}"
        others = [run["found"] for run in r["runs"] if not run["cause"]]
        for codes, count in Counter(map(tuple, others)).most_common():
            found = ", ".join(f"`{code}`" for code in codes) or "Nothing"
            yield "Not broken", found, f"{count} of {len(others)}"


TABLES = (origins, diagnoses)
