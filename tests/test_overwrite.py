"""Nothing is deleted until its replacement is whole."""

import errno
import os
import signal
from pathlib import Path

import pytest

import briskrl
from briskrl.commands.tune import search
from briskrl.commands.whole_runs import Outcome
from briskrl.storage import files, folder_archive
from briskrl.storage.seeds import Roll
from helpers import TASKS
from tasks import Counter
from test_resume import snapshot

SETTINGS = {"num_envs": 2, "rollout_length": 16, "workers": 0}


def go(out="run", **options):
    return briskrl.train(Counter, out=out, quiet=True, settings=SETTINGS, **options)


@pytest.mark.slow
def test_a_budget_too_short_to_learn_in_replaces_nothing():
    go(steps=100)
    Path("run/checkpoints/mine.safetensors").write_text("mine")
    before = snapshot("run")
    with pytest.raises(briskrl.RunError, match="old one stays"):
        go(seconds=0.001, overwrite=True)
    assert snapshot("run") == before
    assert go(steps=10, overwrite=True).steps < 100
    assert Path("run/checkpoints/mine.safetensors").exists() and not Path("run/replaced").exists()


@pytest.mark.slow
@pytest.mark.posix
def test_the_same_command_does_not_wipe_the_run_that_it_began():
    def interrupt(progress):
        if progress.steps > 200:
            os.kill(os.getpid(), signal.SIGINT)

    go(steps=100)
    with pytest.raises(KeyboardInterrupt):
        go(steps=400, overwrite=True, callback=interrupt)
    assert go(steps=400, overwrite=True).summary["resumed_at"]
    assert not go(steps=400, overwrite=True).summary["resumed_at"]  # that one had finished


def test_seeds_go_on_with_an_overwrite_that_was_stopped():
    roll = Roll()
    assert not roll.begin("a", overwrites=False) and roll.begin("a", overwrites=True)
    begun = roll.overwrite
    assert roll.begin("a", overwrites=False) and roll.overwrite == begun
    assert not roll.begin("b", overwrites=False)


@pytest.mark.parametrize("is_new_run", [False, True])
def test_a_run_that_comes_home_loses_nothing_wherever_it_is_killed(monkeypatch, is_new_run):
    go("home", steps=100)
    Path("home/notes.txt").write_text("mine")
    old = folder_archive.pack(Path("home"))
    folder_archive.unpack(old, Path("away"))
    new = folder_archive.pack(go("away", steps=200, overwrite=is_new_run).path)
    deliver = files.deliver
    for count in range(len(new) + 1):
        left = iter(range(count))
        with monkeypatch.context() as patch, pytest.raises((StopIteration, ZeroDivisionError)):
            patch.setattr(files, "deliver", lambda *job, left=left: (next(left), deliver(*job)))
            folder_archive.unpack(new, Path("home"), is_new_run)
            raise ZeroDivisionError
        is_waiting = Path("home/replaced/config.toml").exists()
        assert briskrl.load("home/replaced" if is_waiting else "home", checkpoint="latest")
    assert folder_archive.pack(Path("home")) == new and Path("home/notes.txt").read_text() == "mine"


@pytest.mark.slow
def test_a_full_disk_stops_a_search_and_fails_no_trial(monkeypatch):
    monkeypatch.setattr(search, "MOST_TRIALS", 1)
    job = {"seconds": 99, "steps": 50, "settings": SETTINGS, "out": "s"}
    with monkeypatch.context() as patch, pytest.raises(briskrl.RunError, match="disk is full"):
        full = (0, None), Outcome(error=f"can't write: {os.strerror(errno.ENOSPC)}")
        patch.setattr("briskrl.pools.jobs.LocalJobs.next", lambda *_, **__: full)
        briskrl.tune(f"{TASKS}:Counter", **job)
    found = briskrl.tune(f"{TASKS}:Counter", **job)
    assert [trial["status"] for trial in found.trials] == ["complete"]


@pytest.mark.slow
def test_a_searchs_config_asks_for_its_encoder(cli, monkeypatch):
    monkeypatch.setattr(search.Search, "run", lambda *arguments: None)
    Path("nets.py").write_text("import torch\ndef net(shape): return torch.nn.Linear(4, 3)\n")
    said = cli("tune", "CartPole-v1", "--encoder=nets.py:net", "--seconds=9", "--out=s")[1]
    assert "--encoder" in said.splitlines()[-1]
    assert "--encoder" in cli("train", "--config=s/best.toml")[2]
