"""That briskrl diagnoses, scales and lasts."""

from collections import defaultdict
from collections.abc import Sequence

from benchmarks.harness import Result
from benchmarks.tables.cells import NAMES, Rows, verdict


def origins(results: Result) -> Rows:
    yield "Hardware", "Commit", "Benchmarks"
    names = defaultdict(list)
    for name, origin in results["origins"].items():
        names[origin].append(f"`{name}`")
    for origin, measured in sorted(names.items()):
        yield *origin, ", ".join(measured)


def diagnoses(results: Result) -> Rows:
    yield "Cause", "Runs", "Right", "Found instead"
    by_cause = defaultdict(list)
    for run in results.get("diagnoses", {}).get("runs", ()):
        by_cause[run["cause"]].append(run)
    for cause, runs in by_cause.items():
        names = [f"{NAMES[run['algo']]} on {run['env'].partition('-')[0]}" for run in runs]
        wrong = [
            f"{name}: {run['found'][0] if run['found'] else 'nothing'}"
            for name, run in zip(names, runs, strict=True)
            if [*run["found"], ""][0] != cause
        ]
        kinds = (len({run[key] for run in runs}) for key in ("algo", "env"))
        listed = ", ".join(names) if cause else "{} algorithms, {} tasks".format(*kinds)
        right = f"{len(runs) - len(wrong)} of {len(runs)}"
        yield f"`{cause}`" if cause else "None: healthy", listed, right, "; ".join(wrong)


def costs(results: Result) -> Rows:
    yield "Benchmark", "What", "Figure", "Goal"

    def row(name: str, what: str, figure: float, goal: float, unit: str) -> Sequence[object]:
        return (
            f"`{name}`",
            what,
            f"{figure:,.3g}{unit}",
            verdict(figure <= goal, f"{goal:,g}{unit}"),
        )

    if runs := results.get("recording", {}).get("runs"):
        share, ms = (max(run[key] for run in runs) for key in ("share", "curve_ms"))
        yield row(
            "recording", "Recording for a diagnosis: the worst of 4 runs", 100 * share, 1, "%"
        )
        yield row("recording", "Drawing `curve.svg`: the same", ms, 50, " ms")
    if report := results.get("large_report"):
        yield row(
            "large_report", "A report on 10 runs of a million episodes", report["seconds"], 30, " s"
        )
        yield row("large_report", "Its peak memory", report["peak_mb"] / 1000, 2, " GB")
        yield row("large_report", "Its page", report["page_mb"], 10, " MB")
    if replay := results.get("replay"):
        yield row(
            "replay", "An 84x84 step in a replay", replay["bytes_per_step"] / 1000, 7.5, " kB"
        )
        yield row(
            "replay",
            "A prioritised draw from a million steps, against 100,000",
            replay["ratio"],
            2,
            " times",
        )


def soak(results: Result) -> Rows:
    yield "Stop", "Times", "The slowest exit"
    for kind, each in results.get("soak", {}).items():
        yield kind, each["stops"], f"{each['longest']:.1f} s"


def memory(results: Result) -> Rows:
    yield "Run", "Stated", "Measured peak", "Error"
    for name, run in results.get("memory", {}).items():
        error = run["stated_mb"] / run["peak_mb"] - 1
        sizes = (f"{run[key]:,.0f} MB" for key in ("stated_mb", "peak_mb"))
        yield f"`{name}`", *sizes, f"{error:+.0%}{'' if abs(error) <= 0.3 else ': **missed**'}"


def tiny_tasks(results: Result) -> Rows:
    yield "Algorithm", "Steps", "Each task's score, where the best is 1"
    for algo, result in results.get("tiny_tasks", {}).items():
        scores = (f"{task}: {score:.2f}" for task, score in result["scores"].items())
        yield NAMES[algo], f"{result['steps']:,}", "; ".join(scores)


def layouts(results: Result) -> Rows:
    yield "Environment", "Chosen workers: seconds", "By hand", "Ratio", "Goal"
    for name, result in results.get("layouts", {}).items():
        by_hand = dict(result["seconds"])
        chosen = f"{result['chosen']}: {by_hand.pop('auto'):.1f}"
        others = "; ".join(f"{workers}: {seconds:.1f}" for workers, seconds in by_hand.items())
        yield name, chosen, others, f"{result['ratio']:.2f}", verdict(result["ratio"] <= 1.1, "1.1")


def long_run(results: Result) -> Rows:
    yield "Steps", "Memory, from the third minute", "Run folder", "Saving and logging", "Goal"
    if run := results.get("long_run"):
        memory = f"{min(run['memory_mb'][2:]):,} to {max(run['memory_mb'][2:]):,} MB"
        disk, share = f"at most {max(run['disk_mb']):,} MB", f"{run['saving']:.1%} of the time"
        yield f"{run['steps']:,}", memory, disk, share, verdict(run["saving"] <= 0.03, "3%")


TABLES = (origins, diagnoses, costs, soak, memory, tiny_tasks, layouts, long_run)
