"""The README's figures."""

from statistics import median

from benchmarks.harness import Result
from benchmarks.suite_tasks import TASKS
from benchmarks.tables.cells import SB3, Rows


def _seconds(runs: list[Result]) -> str:
    return f"{median(run['seconds'] for run in runs):.3g} s"


def _passes(*suites: Result, is_held_out: bool) -> str:
    passes = [
        run["score"] >= TASKS[name].mark
        for suite in suites
        for name, runs in suite["runs"].items()
        for run in runs
        if TASKS[name].is_held_out == is_held_out
    ]
    return f"{sum(passes)} of {len(passes)} runs"


def headlines(results: Result) -> Rows:
    yield "Job", "briskrl", SB3
    runs = results["pong"]["runs"]
    yield (
        f"Deterministic Pong to 19.7, from pixels (median of {len(runs)} seeds)",
        _seconds(runs),
        "",
    )
    for name in ("atari5_short", "atari5_long"):
        if result := results.get(name):
            minutes = median(run["seconds"] for run in result["runs"].values()) / 60
            job = f"Atari-5 after {minutes:.0f} minutes a game (DQN has 59 after 50M steps)"
            yield job, f"{result['atari5']:.0f}", ""
    cheetah = results["sac_cheetah"]
    job = f"SAC on HalfCheetah-v5 to {cheetah['mark']:,} (median of {len(cheetah['runs'])} seeds)"
    yield job, _seconds(cheetah["runs"]), f"{cheetah['S']:,.0f} s for a million steps, estimated"
    for is_held_out, which in ((False, "briskrl was tuned on"), (True, "nobody tuned for")):
        count = sum(task.is_held_out == is_held_out for task in TASKS.values())
        job = f"Default PPO solves {count} tasks that {which}, in 1 or 5 minutes of one core"
        ours = _passes(results["suite_ppo"], results["suite_ppo_long"], is_held_out=is_held_out)
        yield job, ours, _passes(results["suite_sb3_ppo"], is_held_out=is_held_out)
    race = results["cartpole_race"]
    yield "CartPole-v1 to 475, whole process", _seconds(race["ours"]), _seconds(race["sb3"])
    for name, task in (("cartpole_throughput", "CartPole"), ("pong_throughput", "Pong")):
        rates = (f"{median(results[name][side]):,.0f}" for side in ("ours", "peer"))
        yield f"PPO's steps a second on {task}, at equal settings", *rates


TABLES = (headlines,)
