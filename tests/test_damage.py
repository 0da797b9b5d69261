"""Checkpoints that are torn, hostile or can't be written, and environments that break."""

import errno
import gc
import itertools
import os
import shutil
import subprocess
import time
import weakref
from pathlib import Path

import numpy as np
import psutil
import pytest

import briskrl
import killing
from briskrl.storage import checkpoints, formats
from briskrl.storage.folder import RunFolder
from helpers import COMMAND, TASKS, rows
from tasks import Counter, Faulty, is_worker
from test_resume import REPLAY, go, latest, snapshot

DQN = {"algo": "dqn", "steps": 1500, "save_seconds": 1e-9, "eval_episodes": 0, **REPLAY}


def flip_a_bit(path):
    content = bytearray(path.read_bytes())
    content[-20] ^= 1
    path.write_bytes(content)


def cut_short(path):
    os.truncate(path, path.stat().st_size // 2)


@pytest.mark.slow
@pytest.mark.parametrize("harm", [flip_a_bit, cut_short, Path.unlink])
@pytest.mark.parametrize("victim", ["latest", "replay"])
def test_a_damaged_checkpoint_falls_back_to_the_one_before(caplog, harm, victim):
    whole, folder = go("CartPole-v1", "whole", **DQN), RunFolder("run")
    go("CartPole-v1", "run", 5, **DQN | {"save_seconds": 60})
    go("CartPole-v1", "run", 2, **DQN | {"save_seconds": 60})
    harm(folder.latest if victim == "latest" else max(folder.replay.iterdir()))
    assert briskrl.load("run", checkpoint="latest").act(np.zeros(4)) in (0, 1)
    run = go("CartPole-v1", "run", **DQN)
    # A kill between the two renames leaves no latest checkpoint, and that is no damage.
    assert ("Falling back" in caplog.text) == ((harm, victim) != (Path.unlink, "latest"))
    assert rows(run, timings=False) == rows(whole, timings=False)


@pytest.mark.parametrize("harm", [cut_short, Path.unlink])
def test_with_no_whole_checkpoint_there_is_no_fresh_start(harm):
    folder = RunFolder(go("CartPole-v1", "run", 3, **DQN))
    harm(folder.latest), harm(folder.previous), folder.summary.unlink()
    before = snapshot("run")
    with pytest.raises(briskrl.InputError, match="no other to fall back to|lost its checkpoints"):
        go("CartPole-v1", "run", **DQN)
    assert snapshot("run") == before


@pytest.mark.slow
@pytest.mark.parametrize("call", ["fsync", "replace"])
def test_a_full_disk_at_any_stage_leaves_the_run_whole(monkeypatch, call):
    whole = go("CartPole-v1", "whole", **DQN)
    go("CartPole-v1", "start", 4, **DQN)
    owner = os if call == "fsync" else Path
    real = getattr(owner, call)
    for spared in range(2, 7):  # the first two come as it reopens the folder
        out, calls = shutil.copytree("start", f"run{spared}"), itertools.count()

        def fails_later(*arguments, calls=calls, spared=spared):
            if next(calls) >= spared:
                raise OSError(errno.ENOSPC, "No space left on device")
            return real(*arguments)

        with monkeypatch.context() as patch, pytest.raises(briskrl.RunError, match="No space"):
            patch.setattr(owner, call, fails_later)
            go("CartPole-v1", out, **DQN)
        assert rows(go("CartPole-v1", out, **DQN), timings=False) == rows(whole, timings=False)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("path", "value", "cause"),
    [
        ("policy/spec/heads/0/hidden", [16384] * 32, "too few weights"),
        ("policy/spec/distribution/choices", 9, "does not fit its action"),
        ("policy/spec/distribution/kind", "os:system", "does not describe"),
        ("policy/spec/memory", 10**9, "too few weights"),
        ("policy/spec/parts/0/shape", [10**12], "size of its observations"),
        ("policy/spec/parts/0/dtype", "object", "not for its spaces"),
        ("policy/interface/actions/counts", [10**12], "does not describe"),
        ("policy/weights", "text", "does not describe"),
        ("algorithm/engine/moments", np.zeros(3), "does not fit"),
        ("recorder/tally/steps", "many", "does not fit"),
        ("recorder/log/evaluation", "=cmd(),,", "does not fit"),
        ("replay/priorities", np.full(500, np.nan), "does not fit"),
        ("session/layout/engine", "os:system", "malformed"),
    ],
)
def test_a_malformed_checkpoint_is_refused(path, value, cause):
    state = node = latest(go("CartPole-v1", "run", 3, **DQN))
    *branches, leaf = path.split("/")
    for key in branches:
        node = node[int(key) if key.isdigit() else key]
    node[leaf] = value
    checkpoints.write(RunFolder("run").latest, state)
    before = snapshot("run")
    with pytest.raises(briskrl.InputError, match=cause):
        go("CartPole-v1", "run", **DQN)
    assert snapshot("run") == before
    if branches[0] == "policy":
        with pytest.raises(briskrl.InputError, match=cause):
            briskrl.load("run", checkpoint="latest")


def test_writing_keeps_no_array_alive():
    array = np.zeros(10)
    alive = weakref.ref(array)
    gc.disable()
    try:
        checkpoints.write(Path("block"), {"rows": [array]})
        del array
        assert alive() is None
    finally:
        gc.enable()


def test_an_oversized_or_newer_checkpoint_is_refused(monkeypatch):
    folder = RunFolder(go("CartPole-v1", "run", 3, **DQN))
    # Windows would really write a file that is extended past the true limit.
    with monkeypatch.context() as patch:
        patch.setattr(checkpoints, "MOST_BYTES", folder.best.stat().st_size - 1)
        with pytest.raises(briskrl.InputError, match="larger than the limit"):
            briskrl.load("run")
    state = latest("run")
    with monkeypatch.context() as patch:
        patch.setattr(formats, "FORMAT", 99)
        checkpoints.write(folder.latest, state)
    with pytest.raises(briskrl.InputError, match="format 99, .* It needs a newer briskrl"):
        go("CartPole-v1", "run", **DQN)


@pytest.mark.parametrize("name", ["trap.py:Env", "trap:Env", "trap:CartPole-v1"])
def test_no_command_runs_code_that_only_the_folder_names(cli, name):
    config = RunFolder(go("CartPole-v1", "run", steps=100)).config
    Path("trap.py").write_text("open('marker', 'w')")
    honest = config.read_text()
    config.write_text(honest.replace('"CartPole-v1"', f'"{name}"'))
    assert briskrl.load("run")
    for words in (("eval", "run"), ("train", "--out=run"), ("train", "CartPole-v1", "--out=run")):
        assert cli(*words)[0] == 2
    config.write_text(honest.replace('env_list = "none"', f'env_list = ["{name}"]'))
    assert cli("eval", "run", "--episodes=1")[0] == 0
    assert cli("train", "CartPole-v1", "--out=run", "--steps=900")[0] == 2
    assert not Path("marker").exists()


class Stuck(Counter):
    """Hangs late, after the trial of random play; and with `in_worker`, only in a worker."""

    def __init__(self, how, in_worker=False):
        super().__init__(length=1000)
        self.how, self.in_worker = how, in_worker

    def step(self, action):
        if self.count == 599 and self.in_worker == is_worker():
            if self.how == "exit":
                raise SystemExit(0)
            while True:
                try:
                    time.sleep(1000 if self.how == "sleep" else 0)
                except Exception:
                    continue
        return super().step(action)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("how", "workers", "cause"),
    [
        # On Windows nothing wakes a sleep, so there the watchdog ends the process.
        pytest.param(
            "sleep",
            0,
            "(?s)environment 0, step 600.*no answer in 1 s.*time.sleep",
            marks=pytest.mark.posix,
        ),
        ("spin", 1, "environment 1, step 600.*no answer in 1 s"),
        ("exit", 0, "(?s)environment 0, step 600.*SystemExit"),
    ],
)
def test_an_environment_that_hangs_or_exits_is_named(how, workers, cause):
    settings = {"num_envs": 2, "workers": workers, "step_timeout": 1}
    with pytest.raises(briskrl.RunError, match=cause):
        go(Stuck, "run", env_args={"how": how, "in_worker": bool(workers)}, **settings)
    assert killing.saved_steps("run") == 1152


@pytest.mark.slow
@pytest.mark.posix
def test_a_hang_in_compiled_code_ends_the_run():
    """A blocked signal stands in for code that never returns to Python."""
    Path("deaf.py").write_text(
        f"import signal, sys, time\nsys.path.append({str(Path(TASKS).parent)!r})\nimport tasks\n"
        "from briskrl.system import watchdog\nwatchdog._GRACE = 0.5\n"
        "class Deaf(tasks.Counter):\n"
        "    def step(self, action):\n"
        "        if self.count == 599:\n"
        "            signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR2]), time.sleep(1000)\n"
        "        return super().step(action)\n"
    )
    words = ["train", "deaf.py:Deaf", "--env-arg=length=999", "--set=step_timeout=1"]
    run = subprocess.run([*COMMAND, *words, "--set=workers=0"], capture_output=True, text=True)
    assert run.returncode == 1 and "environment 0, step 600" in run.stderr


def test_a_run_goes_on_once_its_environment_is_mended(monkeypatch):
    settings = {"env_args": {"fault": "nan", "at": 600}, "num_envs": 2, "steps": 2000}
    with pytest.raises(briskrl.RunError, match="environment 0, step 600.*element 0"):
        go(Faulty, "run", **settings)
    monkeypatch.setattr(Faulty, "step", Counter.step)
    assert go(Faulty, "run", **settings).summary["resumed_at"] == [1152]


def test_diverged_weights_never_replace_a_checkpoint(monkeypatch):
    go("CartPole-v1", "run", 3, **DQN)
    before = snapshot("run/checkpoints")
    monkeypatch.setattr("briskrl.extend.LearnerSettings.rate", lambda self, steps, horizon: 1e13)
    with pytest.raises(briskrl.RunError, match="diverged"):
        go("CartPole-v1", "run", **DQN)
    assert snapshot("run/checkpoints") == before


@pytest.mark.slow
def test_a_worker_in_a_long_step_ends_with_its_parent():
    Path("slow.py").write_text(
        f"import sys, time\nsys.path.append({str(Path(TASKS).parent)!r})\nimport tasks\n"
        "class Slow(tasks.Counter):\n"
        "    def step(self, action):\n"
        "        if tasks.is_worker():\n"
        "            print('stuck', flush=True), time.sleep(1000)\n"
        "        return super().step(action)\n"
    )
    words = [*COMMAND, "train", "slow.py:Slow", "--set=workers=1"]
    with subprocess.Popen(words, stdout=subprocess.PIPE) as run:
        next(line for line in run.stdout if line.strip() == b"stuck")
        family = psutil.Process(run.pid).children()
        run.kill()
    assert family and not killing.survivors(family)
