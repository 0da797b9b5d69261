"""Limits, inputs for the critic, and the C header."""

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


def long_first_run(results: Result) -> Rows:
    yield "Task", "Seconds", "Score", "Winner"
    for env, run in results.get("long_first_run", {}).items():
        yield env, run["seconds"], f"{run['score']:,.0f}", f"`{run['winner']}`"


TABLES = (battery_limits, hopper_limit, critic_inputs, header, long_first_run)
