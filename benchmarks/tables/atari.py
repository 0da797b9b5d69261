"""Scores and times on Atari."""

import math
from statistics import median

from benchmarks.atari5 import GAMES, estimate
from benchmarks.harness import Result
from benchmarks.tables.cells import NAMES, Rows, verdict
from briskrl.run.train.clock import PHASES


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


def atari_goals(results: Result) -> Rows:
    yield "Benchmark", "What", "Figure", "Goal"
    for name, budget, goal in (("atari5_short", 2, 45), ("atari5_long", 6, 59)):
        if result := results.get(name):
            score, what = result["atari5"], f"Atari-5, at {budget} E a game"
            yield f"`{name}`", what, f"**{score:.1f}**", verdict(score >= goal, str(goal))
    if run := results.get("breakout"):
        what = f"`{run['env']}` after {run['in_E']:.1f} E, or {run['steps']:,} steps"
        figure = f"**{run['fresh']:.0f}**. Games at the frame limit: {run['cut']}"
        yield "`breakout`", what, figure, verdict(run["fresh"] >= 300, "300 in 18 E")
    if runs := results.get("pong", {}).get("runs"):
        for what, of, goal in (("the median", median, 0.5), ("the slowest", max, 0.9)):
            e = of(run["in_E"] for run in runs)
            what = f"`{runs[0]['env']}` to 19.7: {what} of {len(runs)} seeds"
            yield "`pong`", what, f"**{e:.2f} E**", verdict(e <= goal, f"{goal} E")
    if run := results.get("sticky_pong"):
        is_met = run["stopped_by"] == "target" and run["in_E"] <= 1.5
        short = "" if run["stopped_by"] == "target" else "Stopped short, at "
        figure = f"{short}**{run['in_E']:.2f} E**. Fresh games: {run['fresh']:.1f}"
        yield "`sticky_pong`", f"`{run['env']}` to 18", figure, verdict(is_met, "1.5 E")
    if result := results.get("threads"):
        gain, apart = result["gain"], result["gain_apart"]
        figure = f"**{gain:.2f}**. Two separate learners: {apart:.2f}"
        yield (
            "`threads`",
            "Learning on two threads, against one",
            figure,
            verdict(gain >= 1.8, "1.8"),
        )


def atari5(results: Result) -> Rows:
    taken = {
        e: results[name] for e, name in ((2, "atari5_short"), (6, "atari5_long")) if name in results
    }
    yield "Game", "Random", "Human", "CleanRL's PPO", *(f"briskrl, {e} E" for e in taken)
    for name, game in GAMES.items():
        runs = (result["runs"][name] for result in taken.values())
        ours = (
            f"{_score(run['fresh'])} in {run['steps'] / 1e6:.2f}M steps, {run['in_E']:.1f} E"
            for run in runs
        )
        yield name, *map(_score, (game.random, game.human, game.cleanrl)), *ours
    columns = ("random", "human", "cleanrl")
    others = (estimate({name: getattr(game, c) for name, game in GAMES.items()}) for c in columns)
    totals = (*others, *(result["atari5"] for result in taken.values()))
    yield "**Atari-5**", *(f"**{total:.0f}**" for total in totals)


def _score(score: float) -> str:
    return format(score, ",.0f" if abs(score) >= 100 else ".1f")


def _in_e(run: Result) -> float:
    return run["in_E"] if run["stopped_by"] == "target" else math.inf


def race(results: Result) -> Rows:
    yield "Algorithm", "Median, in E", "Each seed", "Steps (median)"
    places = {algo: median(map(_in_e, runs)) for algo, runs in results.get("race", {}).items()}
    for algo in sorted(places, key=places.__getitem__):
        runs = results["race"][algo]
        each = (
            f"{run['in_E']:.2f}"
            if _in_e(run) < math.inf
            else f"stopped at {run['recent_mean']:.1f}"
            for run in runs
        )
        middle = f"**{places[algo]:.2f}**" if places[algo] < math.inf else "over 2.5"
        steps = f"{median(run['steps'] for run in runs):,.0f}"
        yield f"[{NAMES[algo]}](algorithms/{algo}.md)", middle, "; ".join(each), steps


def blanked_pong(results: Result) -> Rows:
    yield "Algorithm", "In E", "Steps", "Saved policy, on 10 fresh games"
    for algo, run in results.get("blanked_pong", {}).items():
        yield NAMES[algo], f"{run['in_E']:.2f}", f"{run['steps']:,}", f"{run['fresh']:.1f}"


def sections(results: Result) -> Rows:
    yield "Section", "`--set`", "Steps", "Last 16 training games", "Saved policy"
    for name in ("a3c", "impala", "apex", "r2d2"):
        for run in filter(None, map(results.get, (f"section_{name}", f"section_{name}_mended"))):
            scores = (f"{run[key]:.1f}" for key in ("recent_mean", "fresh"))
            sets = ", ".join(f"`{each}`" for each in run["set"]) or "none"
            yield f"`{name}`", sets, f"{run['steps']:,}", *scores


def equal_time(results: Result) -> Rows:
    yield "Trainer", "Seconds", "Steps", "Mean of the last 16 episodes"
    for name, side in (("briskrl", "ours"), ("rl-games, EnvPool", "peer")):
        if run := results.get("rl_games_race", {}).get(side):
            score = "none had ended" if run["recent_mean"] is None else f"{run['recent_mean']:.1f}"
            yield name, f"{run['seconds']:.0f}", f"{run['steps']:,}", score


TABLES = (atari_goals, atari5, pong, pong_time, race, blanked_pong, sections, equal_time)
