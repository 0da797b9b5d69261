"""Scores and times on Atari."""

from statistics import median

from benchmarks.harness import Result
from benchmarks.tables.cells import NAMES, Rows, verdict
from briskrl.run.clock import PHASES


def _times(run: Result) -> tuple[str, ...]:
    return f"{run['seconds']:.0f}", f"{run['E']:.0f}", f"**{run['in_E']:.2f}**", f"{run['steps']:,}"


def pong(results: Result) -> Rows:
    yield "Seed", "Seconds", "E", "In E", "Steps", "Peak memory", "Saved policy"
    if runs := results.get("pong", {}).get("runs"):
        for run in runs:
            yield run["seed"], *_times(run), f"{run['peak_mb']:.0f} MB", f"{run['stock']:g}"
        keys = ("seconds", "E", "in_E", "steps")
        yield "Median", *_times({key: median(run[key] for run in runs) for key in keys}), "", ""


def pong_time(results: Result) -> Rows:
    yield [phase.capitalize() for phase in PHASES]
    if runs := results.get("pong", {}).get("runs"):
        spent = [sum(run["time"][phase] for run in runs) for phase in PHASES]
        yield [f"{seconds / sum(spent):.0%}" for seconds in spent]


def games(results: Result) -> Rows:
    yield "Game", "At first", "At the end", "Seconds", "E", "In E", "Steps", "Goal"
    for env, run in results.get("games", {}).items():
        goal = f"none; run for {run['allowed']} E"
        if run["target"]:
            is_met = run["stopped_by"] == "target" and run["in_E"] <= run["allowed"]
            goal = verdict(is_met, f"{run['target']} in {run['allowed']} E")
        scores = (run["curve"]["score"][0], run["recent_mean"])
        yield f"`{env}`", *(f"{score:,.1f}" for score in scores), *_times(run), goal


def _place(entry: tuple[str, Result]) -> tuple[bool, float]:
    """By time and, for those that stopped short, by score."""
    run = entry[1]
    return (False, run["in_E"]) if run["stopped_by"] == "target" else (True, -run["recent_mean"])


def race(results: Result) -> Rows:
    yield "Algorithm", "Seconds", "E", "In E", "Steps", "Training episodes then"
    for algo, run in sorted(results.get("race", {}).items(), key=_place):
        short = "" if run["stopped_by"] == "target" else ": **stopped short**"
        yield (
            f"[{NAMES[algo]}](algorithms/{algo}.md)",
            *_times(run),
            f"{run['recent_mean']:.1f}{short}",
        )


def equal_time(results: Result) -> Rows:
    yield "Trainer", "Seconds", "Steps", "Mean of the last 16 episodes"
    for name, side in (("briskrl", "ours"), ("rl-games, EnvPool", "peer")):
        if run := results.get("rl_games_race", {}).get(side):
            score = "none had ended" if run["recent_mean"] is None else f"{run['recent_mean']:.1f}"
            yield name, f"{run['seconds']:.0f}", f"{run['steps']:,}", score


TABLES = (pong, pong_time, games, race, equal_time)
