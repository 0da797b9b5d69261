"""What the tables share."""

from collections.abc import Iterator, Sequence

from benchmarks.harness import Result

Rows = Iterator[Sequence[object]]

NAMES = {"apex": "Ape-X"} | {
    algo: algo.upper()
    for algo in ("ppo", "a2c", "a3c", "impala", "dqn", "pqn", "r2d2", "dfp", "sac", "td3")
}
SB3 = "Stable-Baselines3"


def verdict(is_met: bool, goal: str) -> str:
    return goal if is_met else f"{goal}: **missed**"


def each_of(runs: list[Result], key: str, form: str) -> str:
    return "; ".join(format(run[key], form) for run in runs)
