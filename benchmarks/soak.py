"""Runs that are stopped again and again."""

import os
import random
import signal
import subprocess
from pathlib import Path

from benchmarks.harness import Result, fresh_folder
from tests import killing

_STEPS = {"auto": 100_000, "dqn": 40_000, "impala": 100_000}
_STOPS_EACH = 12
# Nearly all of such a run's time is evaluation.
_EVALUATING = ["--set=eval_every=2000", "--set=eval_episodes=40", "--steps=10000"]
_POLITE = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
_KINDS = (
    *("SIGKILL", "SIGKILL while starting", "Ctrl-C", "SIGTERM", "SIGHUP"),
    *("A closed pipe, then a signal", "A signal while starting", "A signal while compiling"),
    "A signal while evaluating",
)


def _stop(kind: str, words: list[str], rng: random.Random) -> float | None:
    named = {"Ctrl-C": signal.SIGINT, "SIGTERM": signal.SIGTERM, "SIGHUP": signal.SIGHUP}
    number = signal.SIGKILL if "SIGKILL" in kind else named.get(kind, rng.choice(_POLITE))
    if "starting" in kind:
        return killing.kill_once(words, rng.uniform(0.3, 1.5), number, after=None)
    if "compiling" in kind:
        no_cache = os.environ | {"NUMBA_CACHE_DIR": fresh_folder()}
        return killing.kill_once(words, rng.uniform(0, 3), number, after=b"Compiling", env=no_cache)
    return killing.kill_once(words, rng.uniform(0, 0.5), number, closes_pipe="pipe" in kind)


def _rows(out: str) -> list[str]:
    """But for the last, which may hold a final evaluation that the run will make again."""
    log = Path(out, "episodes.csv")
    return log.read_text().splitlines()[:-1] if log.exists() else []


def _one_run(job: str, due: list[str], rng: random.Random, waits: dict[str, list[float]]) -> None:
    """Takes stops from `due` until the run ends."""
    out, seed, saved, safe_rows = fresh_folder(), rng.randrange(1000), 0, []
    options = _EVALUATING if "evaluating" in due[-1] else []
    words = [*killing.command(job, out, _STEPS[job], seed), *options]
    while due and ("evaluating" in due[-1]) == bool(options):
        if (waited := _stop(due[-1], words, rng)) is None:
            break
        waits[kind := due.pop()].append(waited)
        before, saved = saved, killing.saved_steps(out)
        assert saved >= before, "a checkpoint was lost"
        assert _rows(out)[: len(safe_rows)] == safe_rows, "a row was lost"
        if saved > before and "SIGKILL" not in kind:
            safe_rows = _rows(out)
    subprocess.run(words, check=True, capture_output=True)
    assert _rows(out)[: len(safe_rows)] == safe_rows, "a row was lost"
    ours = killing.outcome(out)
    if job != "impala":
        unbroken = [*killing.command(job, whole := fresh_folder(), _STEPS[job], seed), *options]
        subprocess.run([*unbroken, "--set=save_seconds=60"], check=True, capture_output=True)
        assert ours == killing.outcome(whole), "the run differs from an unbroken one"


def soak() -> Result:
    """Fails at the first lost row or checkpoint, orphan, traceback or difference."""
    rng, waits = random.Random(0), {kind: [] for kind in _KINDS}
    for job in _STEPS:
        due = list(_KINDS) * (_STOPS_EACH // len(_STEPS))
        rng.shuffle(due)
        due.sort(key=lambda kind: "evaluating" in kind)
        while due:
            _one_run(job, due, rng, waits)
    return {kind: {"stops": len(each), "longest": max(each)} for kind, each in waits.items()}
