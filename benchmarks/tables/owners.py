"""Limits, the C header, and sets."""

from benchmarks.harness import Result
from benchmarks.tables.cells import Rows


def battery_limits(results: Result) -> Rows:
    yield "`--cost-limit`", "Dollars a week", "Cycles a week", "Weeks over, of 26"
    for limit, runs in results.get("battery_limits", {}).items():
        forms = {"score": ",.0f", "cycles": ".2f", "over": "d"}
        yield (
            f"`{limit}`",
            *("; ".join(f"{r[k]:{form}}" for r in runs) for k, form in forms.items()),
        )


def header(results: Result) -> Rows:
    yield "The header, with `cc -O2`", "onnxruntime, from Python", "Ratio"
    if result := results.get("header"):
        ours, theirs = result["c"], result["onnxruntime"]
        yield f"{ours:.2f} us", f"{theirs:.1f} us", f"**{theirs / ours:.1f}**"


def sets(results: Result) -> Rows:
    yield "Task", "Played on", "The rule's cost", "briskrl's, for each seed", "Below the rule by"
    for name, runs in (results.get("jobs", {}) | results.get("tours", {})).items():
        for size in (key for key, value in runs[0].items() if isinstance(value, dict)):
            each = [run[size] for run in runs if size in run]
            form = ",.0f" if each[0]["rule"] > 100 else ".3f"
            cells = ("; ".join(format(x[key], form) for x in each) for key in ("rule", "cost"))
            yield name, size, *cells, "; ".join(f"{1 - x['cost'] / x['rule']:.1%}" for x in each)


def sets_throughput(results: Result) -> Rows:
    yield "Rows", "Compiled", "PyTorch", "Ratio"
    for rows, own in results.get("sets_throughput", {}).items():
        ours, theirs = own["compiled"], own["torch"]
        yield rows, f"{ours:,.0f}", f"{theirs:,.0f}", f"**{ours / theirs:.1f}**"


TABLES = (sets, sets_throughput, battery_limits, header)
