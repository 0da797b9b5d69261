"""Runs that are killed again and again, and one that is long."""

import json
import random
import subprocess
import sys
import time
from pathlib import Path

from benchmarks.atari import PONG
from benchmarks.harness import Result, fresh_folder, resident_mb
from tests import killing

_KILLS = {"ppo": 34, "dqn": 33, "impala": 33}
_STEPS = {"ppo": 100_000, "dqn": 40_000, "impala": 100_000}


def _job(job: str, chance: random.Random) -> Result:
    kills = in_saves = runs = 0
    while kills < _KILLS[job]:
        out, saved = fresh_folder(), 0
        words, began = killing.command(job, out, _STEPS[job], runs), time.time()
        # One kill in five comes as it starts up, or resumes.
        while kills < _KILLS[job] and killing.kill_once(
            words,
            *((chance.uniform(0.5, 2), True) if kills % 5 == 4 else (chance.uniform(0, 0.7),)),
        ):
            kills += 1
            in_saves += any(p.stat().st_mtime > began for p in Path(out).rglob("*.partial"))
            before, saved, began = saved, killing.saved_steps(out), time.time()
            assert saved >= before, "the run has lost ground"
        subprocess.run(words, check=True, capture_output=True)
        ours = killing.outcome(out)
        if job != "impala":
            unbroken = killing.command(job, whole := fresh_folder(), _STEPS[job], runs)
            subprocess.run([*unbroken, "--set=save_seconds=60"], check=True, capture_output=True)
            assert ours == killing.outcome(whole), "the run differs from an unbroken one"
        runs += 1
    return {"kills": kills, "while_a_file_was_written": in_saves, "runs": runs}


def soak() -> Result:
    """Fails at the first lost run, orphan or difference."""
    chance = random.Random(0)
    return {job: _job(job, chance) for job in _KILLS}


def long_run() -> Result:
    """Memory and disk at each minute, and the share of the time that logging and saving took."""
    out, memory, disk = Path(fresh_folder()), [], []
    words = [sys.executable, "-m", "briskrl", "train", PONG, "--algo=apex", "--seconds=1200"]
    with subprocess.Popen([*words, f"--out={out}"], stdout=subprocess.DEVNULL) as run:
        time.sleep(30)  # so as to look between saves
        while run.poll() is None:
            memory.append(round(resident_mb(run.pid)))
            disk.append(round(sum(path.stat().st_size for path in out.rglob("*")) / 1e6))
            for _ in range(60):
                time.sleep(run.poll() is None)
    summary = json.loads((out / "summary.json").read_text())
    share = summary["time"]["logging"] / summary["seconds"]
    return {"steps": summary["steps"], "memory_mb": memory, "disk_mb": disk, "saving": share}
