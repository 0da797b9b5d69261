"""Workers that die or hang."""

import json
import os
import time

import psutil
import pytest

import briskrl
from briskrl.storage import checkpoints
from briskrl.storage.folder import RunFolder
from helpers import column, greedy_score
from killing import KILL
from tasks import Counter, Faulty, Masked, is_worker

pytestmark = pytest.mark.slow


def workers():
    alive = (each for each in psutil.Process().children() if each.status() != psutil.STATUS_ZOMBIE)
    return [each.pid for each in alive if "serve" in " ".join(each.cmdline())]


@pytest.mark.parametrize(("algo", "steps"), [("ppo", 12_000), ("impala", 20_000), ("apex", 8000)])
def test_a_killed_worker_is_replaced(train, algo, steps):
    killed = []

    def kill(progress):
        if progress.steps > 3000 and not killed:
            killed.extend(workers())
            os.kill(killed[0], KILL)

    run = train(Masked, algo=algo, workers=1, steps=steps, callback=kill, save_seconds=0.5)
    (event,) = run.summary["events"]
    how = "was killed by signal 9" if os.name == "posix" else "exited with status 15"
    assert f"worker 1 {how}" in event["event"] and event["steps"] > 3000
    assert set(column(run, "Episode Length")) == {4}
    assert greedy_score(run, Masked(), checkpoint="latest") > 0.9
    assert not workers()


def test_a_worker_that_hangs_is_replaced(train, tmp_path):
    marker = tmp_path / "hung"

    class Stuck(Counter):
        def step(self, action):
            if is_worker() and not marker.exists():
                marker.touch()
                time.sleep(1000)
            return super().step(action)

    run = train(Stuck, workers=1, steps=2000, worker_timeout=4)
    assert "no answer within worker_timeout" in run.summary["events"][0]["event"]
    assert run.stopped_by == "steps" and not workers()


def test_repeated_deaths_end_the_run_with_the_cause_and_a_checkpoint(train, tmp_path):
    with pytest.raises(briskrl.RunError, match="status 7. It had just been replaced 3 times"):
        train(Faulty, env_args={"fault": "exit", "at": 300}, algo="impala", workers=1, seconds=90)
    folder = RunFolder(tmp_path / "run0")
    assert checkpoints.read(folder.latest)["algorithm"]["updates"] > 0
    summary = json.loads((folder.path / "summary.json").read_text())
    assert summary["stopped_by"] == "error" and len(summary["events"]) == 3
