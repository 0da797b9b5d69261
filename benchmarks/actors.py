"""The actor-learner algorithms."""

from statistics import fmean

from benchmarks.atari import PONG, in_e
from benchmarks.harness import Result, play, train
from tests import tasks


def _pong(algo: str) -> Result:
    return in_e(lambda: train(PONG, "--algo", algo, "--target", 18, "--seconds", 3600))


def pong_impala() -> Result:
    return _pong("impala")


def pong_a3c() -> Result:
    return _pong("a3c")


def pong_apex() -> Result:
    return _pong("apex")


def pong_r2d2() -> Result:
    return _pong("r2d2")


def actor_tiny_tasks() -> Result:
    """Greedy means of the latest checkpoint, on tasks with no preset whose best score is 1."""
    results = {}
    for algo in ("a3c", "impala", "apex", "r2d2"):
        for env in (tasks.Corridor, tasks.Masked):
            run = train(f"tests.tasks:{env.__name__}", "--algo", algo, "--steps", 150_000)
            results[f"{algo} {env.__name__}"] = fmean(play(run["out"], env(), 100, "latest"))
    return results
