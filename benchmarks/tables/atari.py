"""Scores and times on Atari."""

from statistics import fmean, median

from benchmarks.atari5 import GAMES, estimate
from benchmarks.harness import Result
from benchmarks.tables.cells import NAMES, Rows, each_of, score


def minutes(result: Result) -> str:
    """That a game of Atari-5 had."""
    seconds = median(run["seconds"] for runs in result["runs"].values() for run in runs)
    return f"{seconds / 60:.0f} minutes"


def atari(results: Result) -> Rows:
    yield "Job", "Seconds", "Steps", "Fresh games"
    if runs := results.get("pong", {}).get("runs"):
        seconds, steps, fresh = (sorted(r[k] for r in runs) for k in ("seconds", "steps", "stock"))
        yield (
            f"Deterministic Pong to a confirmed 19.7, on {len(runs)} seeds (`pong`)",
            f"**{median(seconds):.0f}** ({seconds[0]:.0f} to {seconds[-1]:.0f})",
            f"{median(steps):,}",
            f"{fresh[0]:.1f} to {fresh[-1]:.1f}",
        )
    for name, job in (
        ("pong_running_reward", "The same game, to a running reward of 19.7"),
        ("sticky_pong", "`ALE/Pong-v5`, with sticky actions"),
        ("breakout", "`ALE/Breakout-v5`"),
    ):
        if run := results.get(name):
            fresh = score(run["fresh"]) if "fresh" in run else ""
            yield f"{job} (`{name}`)", f"{run['seconds']:,.0f}", f"{run['steps']:,}", fresh


def _fresh(run: Result) -> str:
    cut = f" ({run['cut']} cut)" if run["cut"] else ""
    return f"{score(run['fresh'])}{cut}"


def atari5(results: Result) -> Rows:
    taken = [results[name] for name in ("atari5_short", "atari5_long") if name in results]
    yield "Game", "Random", "Human", "CleanRL's PPO", *(f"briskrl, {minutes(x)}" for x in taken)
    for name, game in GAMES.items():
        ours = ("; ".join(map(_fresh, x["runs"][name])) for x in taken)
        yield name, *map(score, (game.random, game.human, game.cleanrl)), *ours
    columns = ("random", "human", "cleanrl")
    others = (estimate({name: getattr(game, c) for name, game in GAMES.items()}) for c in columns)
    totals = (*others, *(result["atari5"] for result in taken))
    yield "**Atari-5**", *(f"**{total:.0f}**" for total in totals)


def race(results: Result) -> Rows:
    yield "Algorithm", "Score, for each seed", "Steps (mean)"
    raced = results.get("race", {})
    for algo in sorted(raced, key=lambda algo: -fmean(run["fresh"] for run in raced[algo])):
        steps = fmean(run["steps"] for run in raced[algo])
        yield NAMES[algo], each_of(raced[algo], "fresh", ".1f"), f"{steps:,.0f}"


def sections(results: Result) -> Rows:
    yield "Section", "Seconds", "Steps", "Saved policy, from all 30 starts"
    for name, run in sorted(results.get("sections", {}).items()):
        yield f"`{name}`", f"{run['seconds']:,.0f}", f"{run['steps']:,}", f"{run['fresh']:.1f}"


TABLES = (atari, atari5, race, sections)
