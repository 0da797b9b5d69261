import os
import shlex
import subprocess
from contextlib import suppress
from pathlib import Path

import pytest

from helpers import COMMAND, TASKS, column, python


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("trian", "Did you mean 'train'?"),
        ("train", "name an environment"),
        ("train CartPol-v1", "Did you mean 'CartPole-v1'?"),
        ("train PongDeterminstic-v4", "Did you mean 'PongDeterministic-v4'?"),
        ("train CartPole-v1 --algo pop", "Did you mean 'ppo'?"),
        ("train CartPole-v1 --preset fats", "Did you mean 'fast'?"),
        ("train CartPole-v1 --step 5", "Did you mean '--steps'?"),
        ("train CartPole-v1 --set learnig_rate=1", "Did you mean 'learning_rate'?"),
        ("train CartPole-v1 --set gamma=1.5", "gamma must be a number from 0 to 1"),
        ("train CartPole-v1 --learning-rate 0.1", "as --set learning_rate=VALUE"),
        ("train CartPole-v1 --set gamma=0.9 clip=0.2", "as --set clip=VALUE"),
        ("check Shop-v0", "Name your own as file.py:Name"),
        ("train CartPole-v1 --set gamma", "KEY=VALUE"),
        ("train CartPole-v1 --set learning_rate=inf", "a number, above 0"),
        ("train CartPole-v1 --set activation=elu", "relu or tanh"),
        ("train CartPole-v1 --set num_envs=4096 --set rollout_length=1e9", "GB of memory"),
        ("train CartPole-v1 --set noop_max=3", "for Atari games"),
        ("train CartPole-v1 --set network=nature", "needs an image"),
        ("train CartPole-v1 --set activation=leaky_relu --set engine=compiled", "Use engine=torch"),
        ("train CartPole-v1 --algo a2c --set clip=0.1", "a setting of ppo, not a2c"),
        ("train CartPole-v1 --steps 0", "at least 1"),
        ("train CartPole-v1 --target nan", "target must be a number"),
        ("train CartPole-v1 --seed -1", "at least 0"),
        ("train CartPole-v1 --device cuda", "finds no GPU"),
        ("train CartPole-v1 --env-arg colour=red", "colour"),
        ("train CartPole-v1 --config gone.toml", "can't read gone.toml"),
        pytest.param(
            "train CartPole-v1 --out /dev/null/run", "/dev/null/run", marks=pytest.mark.posix
        ),
        ("train ALE/Pong-v5 --env-arg frame_skip=2", "Did you mean 'frameskip'?"),
        ("train ALE/Pong-v5 --env-arg frameskip=0", "at least 1"),
        ("train ALE/Pong-v5 --env-arg mode=9", "no mode 9"),
        ("train ALE/Pong-v5 --set network=nature --set screen=20,20", "at least 36 pixels"),
        ("train gone.py:Env", "no file gone.py"),
        ("train gone:Env", "No module named 'gone'"),
        ("train tasks:Quizz", "Did you mean 'Quiz'?"),
        ("train tasks:Faulty --env-arg fault=old", "old Gym API"),
        ("eval nowhere", "no briskrl run in nowhere"),
    ],
)
def test_bad_input_gets_one_line_and_leaves_nothing(cli, tmp_path, monkeypatch, words, message):
    monkeypatch.setattr("briskrl.engines.accelerators.may_have_one", lambda: False)
    status, _, error = cli(*words.split())
    assert status == 2 and message in error and error.count("\n") == 1
    assert not list(tmp_path.iterdir())


def test_a_used_folder_is_left_alone(cli):
    Path("notes").mkdir()
    Path("notes/thesis.txt").write_text("draft")
    assert cli("train", "CartPole-v1", "--out", "notes")[0] == 2
    assert [path.name for path in Path("notes").iterdir()] == ["thesis.txt"]


def test_help_loads_nothing_heavy():
    code = """
import contextlib, sys
from briskrl.cli.main import run
with contextlib.suppress(SystemExit):
    run(["train", "--help"])
print({"numpy", "numba", "torch", "gymnasium", "ale_py"} & set(sys.modules))
"""
    output = python(code)
    assert "--target SCORE" in output and output.endswith("set()\n")


def test_plain_output(cli):
    status, out, error = cli("train", "CartPole-v1", "--algo=ppo", "--steps", 4000)
    assert (status, error) == (0, "") and "\x1b" not in out and "\r" not in out
    for words in (
        *(
            "gamma",
            "Training ppo on CartPole-v1, until 4,000 steps",
            "engine: compiled (",
            "device: cpu (",
            "workers: 0 (",
        ),
        *("left", "steps/s", "episodes", "recent mean", "running reward"),
        *("environment", "acting", "learning", "waiting"),
        f"Results are in {Path('runs', 'CartPole-v1-ppo-0')}",
    ):
        assert words in out


@pytest.mark.slow
def test_an_atari_run_leaves_standard_error_empty():
    words = ["train", "ALE/Pong-ram-v5", "--steps", "9", "--set", "num_envs=1"]
    result = subprocess.run([*COMMAND, *words], capture_output=True, timeout=240)
    assert (result.returncode, result.stderr) == (0, b"")


@pytest.mark.slow
@pytest.mark.dependencies
@pytest.mark.posix
def test_a_terminal_gets_a_bar():
    ours, theirs = os.openpty()
    command, output = [*COMMAND, "train", "CartPole-v1", "--steps", "9000"], b""
    with subprocess.Popen(command, stdout=theirs, env=os.environ | {"TERM": "xterm"}) as process:
        os.close(theirs)
        with suppress(OSError):
            while chunk := os.read(ours, 65536):
                output += chunk
    os.close(ours)
    assert process.returncode == 0 and "━" in output.decode() and b"running reward" in output


@pytest.mark.slow
@pytest.mark.dependencies
def test_a_file_can_import_its_neighbour_on_workers(cli):
    Path("my envs").mkdir()
    Path("my envs/neighbour.py").write_text("LENGTH = 6")
    source = Path(TASKS).read_text() + "\nimport neighbour\n"
    Path("my envs/random.py").write_text(
        f"{source}def make(reward): return Counter(neighbour.LENGTH, reward)"
    )
    words = ("--env-arg", "reward=0.5", "--set", "workers=1", "--steps", 500)
    assert cli("train", "my envs/random.py:make", *words)[0] == 0
    assert set(column("runs/make-auto-0", "Training Reward")) == {3}


@pytest.mark.parametrize("env", ["CartPole-v1", "tasks:Counter", "tasks:Masked", "ALE/Pong-v5"])
def test_check_passes_a_sound_environment(cli, monkeypatch, env):
    monkeypatch.setattr("briskrl.envs.checks.inspection._SECONDS", 0.3)
    status, out, _ = cli("check", env)
    assert status == 0 and "No problems" in out
    assert ("Action mask: found" in out) == (env == "tasks:Masked")
    assert ("Action mask: none" in out) == (env in ("CartPole-v1", "tasks:Counter"))
    assert "Action space: Discrete" in out and "steps per second" in out and "Random policy" in out


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fault", "findings"),
    [
        ("old", ["step returns 4 values", "reset does not return a pair"]),
        ("shape", ["shape (2,), but its space has (1,)"]),
        ("seed", ["the seed is ignored"]),
        ("nan", ["element 0 of observation is nan at step 5"]),
        ("reward", ["the reward at step 5 is inf"]),
        ("mask", ["allows no action at step 5"]),
        ("raise", ["the pump ran dry (tasks.py, line"]),
    ],
)
def test_check_names_each_breach_with_its_fix(cli, fault, findings):
    status, out, _ = cli("check", "tasks:Faulty", "--env-arg", f"fault={fault}")
    assert status == 1 and all(finding in out for finding in findings)
    assert out.count("Fix: ") == len(findings)


def test_a_run_says_only_what_matters_and_what_comes_next(cli):
    out = cli("train", f"{TASKS}:Quiz", "--steps", 1500, "--set", "gamma=0.9", "--out", "run")[1]
    assert "You set: gamma 0.9\n" in out and "optimizer_epsilon" not in out
    assert len(out.splitlines()) < 30
    program, *words = shlex.split(out.rpartition("Next, score it: ")[2], posix=os.name == "posix")
    assert (program, cli(*words)[0]) == ("briskrl", 0)


def test_settings_gives_each_value_with_its_source_and_meaning(cli):
    out = cli("settings", "Pendulum-v1", "--set", "clip=0.1")[1]
    assert "clip = 0.1  (set by you)\n      PPO's clip range." in out
    assert "epochs = 10  (chosen since it has continuous actions)" in out
    assert "optimizer = adam  (the built-in default)" in out
    assert "n_step = 1  (the built-in default)" in cli("settings", "--algo=dqn", "--preset=sb3")[1]
    assert not Path("runs").exists()


def test_settings_explains_one_by_its_name(cli):
    out = cli("settings", "clip")[1]
    assert "PPO's clip range" in out and "gamma" not in out
    assert "not used by dqn" in cli("settings", "clip", "--algo=dqn")[1]


@pytest.mark.slow
def test_a_rollout_that_covers_the_budget_is_told_and_a_run_folder_is_no_environment(cli):
    out = cli("train", "tasks:Quiz", "--steps=100", "--set=workers=0", "--out=run")[1]
    assert "Little or nothing will be learned" in out
    status, _, error = cli("train", "run")
    assert status == 2 and f"--config {Path('run', 'config.toml')}" in error
    out = cli("train", "--config=run/config.toml", "--out=run", "--steps=3000")[1]
    assert "Resuming" in out and "Little or nothing" not in out


@pytest.mark.slow
def test_check_notes_a_reset_without_options(cli):
    Path("bare.py").write_text(
        "from tasks import Counter\n"
        "class Bare(Counter):\n"
        "    def reset(self, seed=None):\n"
        "        return super().reset(seed=seed)\n"
    )
    status, out, _ = cli("check", "bare.py:Bare")
    assert status == 0 and "reset takes no `options`" in out
