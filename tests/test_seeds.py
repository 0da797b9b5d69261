import shutil
import signal
import subprocess
import time
from pathlib import Path

import pytest

from helpers import COMMAND, TASKS, rows

pytestmark = pytest.mark.slow


def test_seeds_fail_alone_resume_together_and_are_compared(cli):
    words = ["train", f"{TASKS}:Unlucky", "--seeds=2", "--steps=600", "--set=hidden=8", "--out=a"]
    Path("curse").touch()
    status, output, errors = cli(*words)
    assert status == 1 and "1 of 2 seeds failed: 1" in errors and "Seed 1: failed" in output
    shutil.copytree("a", "b")
    assert cli("report", "a", "b", "--out=page.html")[0] == 0
    page = Path("page.html").read_text("utf-8")
    assert "the pump ran dry" in page and "No winner between a and b: their settings" in page
    assert "holds several seeds" in cli("eval", "a")[2]

    Path("curse").unlink()
    status, output, _ = cli(*words)
    finished = f"[seed 0] The run in {Path('a', 'seed-0')} has already finished"
    assert status == 0 and finished in output
    assert rows("a/seed-0", timings=False) != rows("a/seed-1", timings=False)
    assert "failed" not in cli("diagnose", "a")[1]


def test_bad_input_for_seeds_is_refused_once_and_leaves_nothing(cli):
    status, _, errors = cli("train", "CartPole-v9", "--seeds=3")
    assert status == 2 and errors.count("\n") == 1 and not list(Path().iterdir())


@pytest.mark.posix
def test_an_interrupt_saves_every_seed():
    command = [*COMMAND, "train", "CartPole-v1", "--seeds=2", "--seconds=100", "--out=all"]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        while not Path("all/seed-0/vitals.json").exists():
            assert process.poll() is None
            time.sleep(0.05)
        process.send_signal(signal.SIGINT)
        assert process.wait(30) == 130
    assert '"stopped_by": "interrupt"' in Path("all/seed-0/summary.json").read_text()


def test_a_seed_from_a_cluster_never_replaces_other_files(cli):
    Path("runs/seed-1").mkdir(parents=True)
    Path("runs/seed-1/notes.txt").write_text("mine")
    words = ("CartPole-v1", "--seeds=2", "--out=runs", "--cluster=127.0.0.1:1")
    status, _, error = cli("train", *words)
    assert status == 2 and "seed-1 exists and is not empty" in error
    assert [path.name for path in Path("runs").rglob("*")] == ["seed-1", "notes.txt"]
