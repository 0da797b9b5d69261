"""What the tables share."""

from collections.abc import Iterator, Sequence

from benchmarks.harness import Result

Rows = Iterator[Sequence[object]]

NAMES = {"apex": "Ape-X"} | {
    algo: algo.upper()
    for algo in ("ppo", "a2c", "a3c", "impala", "dqn", "pqn", "r2d2", "dfp", "sac", "td3")
}
SB3 = "Stable-Baselines3"


def score(number: float) -> str:
    return format(number, ",.0f" if abs(number) >= 100 else ".3g")


def each_of(runs: list[Result], key: str, form: str) -> str:
    return "; ".join(format(run[key], form) for run in runs)
