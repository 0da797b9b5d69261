"""Work survives the terminal, a spreadsheet, a signal at any moment, and a change of code."""

import csv
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path
from types import ModuleType

import pytest

import briskrl
import killing
import simulators
from briskrl.storage.folder import RunFolder
from briskrl.storage.seeds import SeedsFolder
from briskrl.system import replay_budget
from helpers import COMMAND, column, rows
from simulators import Endless, Parrot
from tasks import Counter, Faulty
from test_layout import wait_for
from test_resume import go, snapshot

CHATTY = [*COMMAND, "train", f"{simulators.__file__}:Chatty", "--seconds=99", "--out=run"]


@pytest.mark.slow
@pytest.mark.parametrize(("name", "reader"), [("SIGHUP", "gone"), ("SIGTERM", "stuck")])
@pytest.mark.posix
def test_a_run_saves_whatever_has_become_of_its_output(name, reader, request):
    number = signal.Signals[name]
    # If the tests are run under nohup, the run would inherit that, and rightly ignore a hang-up.
    inherited = signal.signal(signal.SIGHUP, signal.SIG_DFL)
    request.addfinalizer(lambda: signal.signal(signal.SIGHUP, inherited))
    words = [*CHATTY, "--set=workers=0"]
    with subprocess.Popen(words, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as run:
        next(line for line in run.stdout if line.startswith(b"Memory"))
        if reader == "gone":
            run.stdout.close()
        wait_for(lambda: len(rows("run")) > (1000 if reader == "gone" else 100))
        time.sleep(0.3)
        run.send_signal(number), run.send_signal(signal.SIGHUP if reader == "gone" else number)
        assert run.wait(20) == 128 + number
    summary = RunFolder("run").read_summary()
    assert summary["stopped_by"] == "interrupt" and summary["episodes"] == len(rows("run"))
    assert killing.saved_steps("run") == summary["steps"]


@pytest.mark.slow
@pytest.mark.posix
def test_ctrl_c_during_compilation_exits_without_a_traceback(tmp_path):
    env = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache")}
    words = [*COMMAND, "train", "CartPole-v1"]
    with subprocess.Popen(words, stdout=subprocess.PIPE, stderr=subprocess.PIPE, env=env) as run:
        next(line for line in run.stdout if line.startswith(b"Compiling"))
        run.send_signal(signal.SIGINT)
        assert run.communicate(timeout=60)[1] == b"" and run.returncode == 130
    assert not Path("runs").exists()  # so it was stopped before the compilation ended


@pytest.mark.parametrize("phase", ["evaluation", "rollout"])
@pytest.mark.posix
def test_a_signal_cuts_an_evaluation_or_a_slow_rollout_short(monkeypatch, phase):
    monkeypatch.setattr("briskrl.run.train.loop._ROLLOUT_GRACE", 0.1)
    is_armed = []

    class Slow(Parrot):
        def step(self, action):
            if is_armed:
                os.kill(os.getpid(), is_armed.pop()), time.sleep(99)
            return super().step(action)

    def arm(progress):
        if progress.steps >= (400 if phase == "evaluation" else 1):
            is_armed.append(signal.SIGTERM)

    job = {
        "steps": 400,
        "settings": {"num_envs": 2, "eval_every": 10**6, "workers": 0},
        "out": "run",
    }
    with pytest.raises(SystemExit, match="143"):
        briskrl.train(Slow, callback=arm, **job)
    before, saved = rows("run"), killing.saved_steps("run")
    assert saved == RunFolder("run").read_summary()["steps"] > 0
    run = briskrl.train(Slow, **job)
    assert (
        run.stopped_by == "steps" and run.summary["best"] and run.summary["resumed_at"] == [saved]
    )
    assert rows(run)[: len(before) - 1] == before[:-1]


def resave(change, **options):
    with Path("run/episodes.csv").open(newline="") as file:
        table = change(list(csv.reader(file)))
    with Path("run/episodes.csv").open("w", newline="", encoding="utf-8-sig") as file:
        csv.writer(file, **options).writerows(table)


def numbers(table):
    return [[cell and float(cell) for cell in row.values()] for row in table]


def cells(change):
    return lambda table: [table[0], *([change(cell) for cell in row] for row in table[1:])]


RESAVED = {
    "trimmed": (lambda t: [",".join(row).rstrip(",").split(",") for row in t], True),
    "decimals": (cells(lambda cell: f"{cell}.00" if cell.isdigit() else cell), True),
    "empty rows": (lambda t: [t[0], [], *t[1:], [""] * 9], True),
    "thousands": (cells(lambda cell: f"{int(cell):,}" if cell.isdigit() else cell), False),
    "cut": (lambda t: t[:7], False),
    "sorted": (lambda t: [t[0], *t[:0:-1]], False),
    "a row of totals": (lambda t: [*t, ["Total", "9"]], False),
    "a column of notes": (lambda t: [[*row, "note"] for row in t], False),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", RESAVED)
def test_a_log_that_was_saved_again_is_kept_or_set_aside_whole(caplog, name):
    change, is_kept = RESAVED[name]
    before = rows(go(Parrot, "run", 3, steps=3000))
    resave(change)
    theirs = Path("run/episodes.csv").read_bytes()
    go(Parrot, "run", 1, steps=3000)
    run = go(Parrot, "run", steps=3000)
    first = 1 if is_kept else len(before) + 1
    assert column(run, "Episode #").tolist() == list(range(first, run.summary["episodes"] + 1))
    aside = [path.read_bytes() for path in Path("run").glob("episodes.*.csv")]
    assert aside == [theirs] * (not is_kept) and caplog.text.count("kept whole") == len(aside)
    assert not is_kept or numbers(rows(run)[: len(before) - 1]) == numbers(before[:-1])


@pytest.mark.parametrize("is_renamed", [pytest.param(True, marks=pytest.mark.posix), False])
def test_a_log_that_is_saved_while_the_run_goes_on_is_not_mixed_with_ours(caplog, is_renamed):
    def save(progress):
        if progress.steps < 1100:
            Path("run/theirs" if is_renamed else "run/episodes.csv").write_text("theirs\n")
            if is_renamed:
                Path("run/theirs").replace("run/episodes.csv")

    run = briskrl.train(Parrot, steps=2000, callback=save, out="run", settings={"workers": 0})
    (aside,) = Path("run").glob("episodes.*.csv")
    assert aside.read_text().startswith("theirs") and "while the run went on" in caplog.text
    assert len(rows(run)) == run.summary["episodes"] * is_renamed


def test_a_config_with_a_comment_and_a_byte_order_mark_resumes():
    config = RunFolder(go(Parrot, "run", 1, steps=2000)).config
    config.write_text(f"# mine\n{config.read_text()}", encoding="utf-8-sig", newline="\r\n")
    assert go(Parrot, "run", steps=2000).summary["resumed_at"] and b"# mine" in config.read_bytes()
    go(Parrot, "run", steps=3000)
    assert b"# mine" in next(Path("run").glob("config.*.toml")).read_bytes()


SOURCE = """
from simulators import Parrot
import bonuses  # a comment
class Mine(Parrot):
    def step(self, action):
        seen, reward, *rest = super().step(action)
        return seen, 2 * reward + bonuses.BONUS, *rest
"""


@pytest.mark.slow
def test_a_finished_run_is_not_passed_off_as_the_result_of_changed_code(cli, caplog, monkeypatch):
    monkeypatch.setitem(sys.modules, "bonuses", bonuses := ModuleType("bonuses"))
    bonuses.__file__, bonuses.BONUS = str(Path("bonuses.py").absolute()), 0
    words = ("train", "edited.py:Mine", "--out=run", "--steps")
    Path("edited.py").write_text(SOURCE)
    cli(*words, 500)
    Path("edited.py").write_text("\n\n" + SOURCE.replace("a comment", "") + "def plot(): pass\n")
    assert "already finished" in cli(*words, 500)[1]

    before, bonuses.BONUS = snapshot("run"), 1
    assert "--overwrite" in cli(*words, 500)[2]
    Path("edited.py").write_text(SOURCE.replace("2 *", "0 *"))
    bonuses.BONUS = 0
    status, _, error = cli(*words, 500)
    assert (
        status == 2 and "code of the environment has changed" in error and snapshot("run") == before
    )
    assert "Resuming" in cli(*words, 1500)[1] and "environment has changed" in caplog.text
    Path("run/notes.txt").write_text("mine")
    assert cli(*words, 500, "--overwrite")[0] == 0 and not column("run", "Training Reward").any()
    assert Path("run/notes.txt").exists() and not Path("run/replaced").exists()


def test_a_lambdas_arguments_are_part_of_its_code():
    def train(length):
        return go(lambda: Counter(length), "run", steps=100)

    assert train(3).seconds == train(3).seconds
    with pytest.raises(briskrl.InputError, match="--overwrite"):
        train(4)


def test_overwriting_keeps_the_old_run_until_the_new_one_has_started():
    go(Parrot, "run", steps=500)
    before, job = snapshot("run"), {"out": "run", "overwrite": True}
    with pytest.raises(briskrl.InputError):
        briskrl.train(Parrot, settings={"gamma": 2}, **job)
    with pytest.raises(briskrl.RunError, match="pump ran dry"):
        long = {"num_envs": 2, "rollout_length": 400, "workers": 0}
        briskrl.train(Faulty, env_args={"fault": "raise", "at": 300}, settings=long, **job)
    assert snapshot("run") == before


@pytest.mark.slow
def test_an_episode_that_would_take_long_to_play_again_starts_afresh(monkeypatch, capsys):
    go(Endless, "run", 10, steps=2000, num_envs=2, eval_episodes=0)
    monkeypatch.setattr(Endless, "nap", 1e-3)
    monkeypatch.setattr(replay_budget, "SECONDS", 0.3)
    go(Endless, "run", 1, quiet=False, steps=2000, num_envs=2, eval_episodes=0)
    assert "2 of 2 environments, since they don't repeat" in capsys.readouterr().out


def test_one_damaged_run_is_flagged_and_the_report_is_made(cli):
    go(Parrot, "runs/a", steps=500)
    shutil.copytree("runs/a", "runs/b")
    Path("runs/b/summary.json").write_text("")
    assert cli("report", "runs", "--out=page.html")[0] == 0
    assert "summary.json is cut off or malformed" in Path("page.html").read_text("utf-8")


def test_a_busy_folder_of_seeds_is_refused(cli):
    busy = SeedsFolder(Path("all"))
    busy.write(busy.claim())
    status, _, error = cli("train", "CartPole-v1", "--seeds=3", "--out=all")
    busy.close()
    assert status == 2 and "is in use" in error
