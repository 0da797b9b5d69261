"""Limits, inputs for the critic, the C header, and sets."""

from benchmarks.harness import Result
from benchmarks.tables.cells import Rows, each_of


def battery_limits(results: Result) -> Rows:
    yield "`--cost-limit`", "Dollars a week", "Cycles a week", "Weeks over, of 26"
    for limit, runs in results.get("battery_limits", {}).items():
        forms = {"score": ",.0f", "cycles": ".2f", "over": "d"}
        yield (
            f"`{limit}`",
            *("; ".join(f"{r[k]:{form}}" for r in runs) for k, form in forms.items()),
        )


def hopper_limit(results: Result) -> Rows:
    yield "Trained with", "Return", "Steps over the speed limit"
    if result := results.get("hopper_limit"):
        rows = {"`--cost-limit speeding=25`": result["limit"]}
        rows |= {f"A penalty of {run['penalty']:g}": [run] for run in result["penalties"]}
        for name, runs in rows.items():
            yield name, each_of(runs, "score", ".0f"), each_of(runs, "cost", ".1f")


def critic_inputs(results: Result) -> Rows:
    yield "Task", "With the critic's inputs", "Without"
    for name, own in results.get("critic_inputs", {}).items():
        yield name, *(each_of(own[key], "score", ".1f") for key in ("with", "without"))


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


TABLES = (
    sets,
    sets_throughput,
    battery_limits,
    hopper_limit,
    critic_inputs,
    header,
)
