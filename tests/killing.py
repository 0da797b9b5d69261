"""Trains through kills at random moments. The soak benchmark and a quick test both use this."""

import csv
import re
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil

from briskrl.storage import checkpoints
from briskrl.storage.folder import RunFolder

# On Windows, SIGTERM is what can't be caught.
KILL = getattr(signal, "SIGKILL", signal.SIGTERM)
_DEATH_NOTE = "briskrl: warning: When this run was last trained, its process ended without .*\n"
JOBS = {
    "auto": ["CartPole-v1"],
    "dqn": ["CartPole-v1", "--algo=dqn", "--set=prioritized=true", "--set=replay_steps=5000"],
    "impala": ["CartPole-v1", "--algo=impala", "--set=workers=1"],
}


def command(job, out, steps, seed=0):
    # So short a period has the run saving for much of its time.
    options = [f"--out={out}", f"--steps={steps}", f"--seed={seed}", "--set=save_seconds=0.02"]
    return [sys.executable, "-m", "briskrl", "train", *JOBS[job], *options]


def survivors(family, seconds=10):
    def is_running(member):
        with suppress(psutil.NoSuchProcess):
            return member.status() != psutil.STATUS_ZOMBIE

    deadline = time.monotonic() + seconds
    while (left := list(filter(is_running, family))) and time.monotonic() < deadline:
        time.sleep(0.05)
    return left


def kill_once(words, seconds, number=KILL, after=b"Memory", closes_pipe=False, env=None):
    """Signals a run `seconds` after the line that starts with `after`, or after its start.

    Returns the seconds that it took to stop, or None if it had ended by itself.
    """
    with subprocess.Popen(words, stdout=subprocess.PIPE, stderr=subprocess.PIPE, env=env) as run:
        if after:
            next((line for line in run.stdout if line.startswith(after)), None)
        if closes_pipe:
            run.stdout.close()
        family = []
        with suppress(subprocess.TimeoutExpired):
            run.wait(seconds)
        with suppress(psutil.NoSuchProcess):
            family = psutil.Process(run.pid).children(recursive=True)
        signalled = time.monotonic()
        run.send_signal(number)
        run.wait(60)
        waited = time.monotonic() - signalled
        assert not survivors(family), "a process outlived its run"
        errors = re.sub(_DEATH_NOTE, "", run.stderr.read().decode())
    statuses = (0, 1) if sys.platform == "win32" else (0, -number, 128 + number)
    assert run.returncode in statuses and not errors, (run.returncode, errors)
    return waited if run.returncode else None


def saved_steps(out):
    saves = (state["tally"]["steps"] for _, state in RunFolder(out).saves("recorder"))
    return next(saves, 0)


def outcome(out):
    """The episodes but for their timings, and the final weights."""
    with Path(out, "episodes.csv").open(newline="") as file:
        table = [row | {"Wall-Clock Time": ""} for row in csv.DictReader(file)]
    assert [int(row["Episode #"]) for row in table] == list(range(1, len(table) + 1))
    assert (np.diff([int(row["Total steps"]) for row in table]) > 0).all()
    return table, checkpoints.read(RunFolder(out).latest, "policy")["weights"].tobytes()
