"""The same command goes on where the run stopped."""

import itertools
import random
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import briskrl
import killing
from briskrl.run.plan import prepare
from briskrl.settings import preset
from briskrl.storage import checkpoints
from briskrl.storage.folder import RunFolder
from goal_tasks import Reach
from helpers import TASKS, column, greedy_score, rows
from tasks import Counter, Faulty, Masked, Orchard, Recall, Reporter

REPLAY = {"heatup_steps": 200, "replay_steps": 500, "minibatch_size": 32}


def go(env, out, stop_after=None, env_args=None, quiet=True, **settings):
    """Stops after that many rounds, if it has not finished."""
    rounds = itertools.count(1)
    return briskrl.train(
        env,
        settings={"workers": 0, "threads": 1} | settings,
        out=out,
        env_args=env_args,
        callback=lambda progress: next(rounds) != stop_after,
        quiet=quiet,
    )


def latest(run):
    return checkpoints.read(RunFolder(run).latest)


@pytest.mark.slow
@pytest.mark.dependencies
@pytest.mark.parametrize(
    ("env", "settings"),
    [
        ("CartPole-v1", {"objective": "kl", "stack": 2}),
        ("Pendulum-v1", {"algo": "a2c", "workers": 1, "max_episode_steps": 50}),
        ("LunarLander-v3", {"algo": "dqn", "prioritized": True, "stack": 3, **REPLAY}),
        ("BipedalWalker-v3", {"max_episode_steps": 100, "epochs": 1}),
        (Recall, {"memory": "lstm", "epochs": 2}),
        ("ALE/Pong-v5", {"algo": "dqn", "max_episode_steps": 90, **REPLAY}),
        ("ALE/Breakout-v5", {"epochs": 1, "eval_max_steps": 100, "blank_frames": 0.1}),
        ("CartPole-v1", {"algo": "a3c", "envs_per_actor": 1}),
        (Masked, {"algo": "impala", "batch_trajectories": 3}),
        ("CartPole-v1", {"algo": "apex", **REPLAY}),
        (Recall, {"algo": "r2d2", **REPLAY, "replay_ratio": 1}),
        (Orchard, {"algo": "dfp", "goal": "apples=1", "random_goals": "signed", **REPLAY}),
        ("Hopper-v5", {"algo": "sac", "prioritized": True, "threads": 2, **REPLAY}),
        (Reach, {"algo": "td3", "num_envs": 1, "rollout_length": 130, **REPLAY}),
    ],
    ids=[
        "kl",
        "workers",
        "dqn",
        "walker",
        "lstm",
        "frames",
        "atari",
        "a3c",
        "impala",
        "apex",
        "r2d2",
        "dfp",
        "sac",
        "hindsight",
    ],
)
def test_a_resumed_run_is_the_unbroken_one(env, settings):
    base = {"num_envs": 2, "rollout_length": 70, "steps": 1200, "eval_every": 300}
    settings = base | {"eval_episodes": 1} | settings
    whole = go(env, "whole", **settings)
    assert go(env, "broken", 1, **settings).stopped_by == "callback"
    go(env, "broken", 4, save_seconds=1e-6, **settings)
    Path("broken").rename("moved")
    resumed = go(env, "moved", **settings)
    assert len(resumed.summary["resumed_at"]) == 2 and resumed.stopped_by == "steps"
    assert rows(whole) and rows(whole, timings=False) == rows(resumed, timings=False)
    np.testing.assert_equal(latest(whole)["algorithm"], latest(resumed)["algorithm"])


@pytest.mark.slow
@pytest.mark.parametrize("job", killing.JOBS)
def test_kills_at_random_moments_lose_nothing(job):
    words, rng = killing.command(job, "killed", 15_000), random.Random(0)
    assert sum(bool(killing.kill_once(words, rng.uniform(0.1, 0.3))) for _ in range(3))
    subprocess.run(words, check=True, capture_output=True)
    result = killing.outcome("killed")
    if job != "impala":
        unbroken = [*killing.command(job, "whole", 15_000), "--set=save_seconds=60"]
        subprocess.run(unbroken, check=True, capture_output=True)
        assert result == killing.outcome("whole")


@pytest.mark.slow
def test_logs_go_on_as_one_curve():
    """The checkpoint is older than the logs, which have gained a column since."""
    settings = {"steps": 4000, "num_envs": 1, "rollout_length": 40}
    go(Reporter, "run", 2, **settings)
    shutil.copytree("run/checkpoints", "old")
    go(Reporter, "run", 20, **settings)
    shutil.rmtree("run/checkpoints")
    Path("old").rename("run/checkpoints")
    with Path("run/episodes.csv").open("a") as file:
        file.write("221,57")
    run = go(Reporter, "run", **settings)
    assert column(run, "Episode #").tolist() == list(range(1, run.summary["episodes"] + 1))
    assert all(None not in (*row, *row.values()) for row in rows(run))
    assert (np.diff(column(run, "Wall-Clock Time")) >= 0).all()
    board = EventAccumulator("run", purge_orphaned_data=False).Reload()
    steps = [point.step for point in board.Scalars("Training Reward")]
    assert steps[0] == 30 and steps[-1] == run.steps and (np.diff(steps) > 0).all()


@pytest.mark.slow
def test_schedules_go_on():
    settings = {"algo": "dqn", "steps": 20_000, "num_envs": 1, "rollout_length": 5000}
    settings |= {"heatup_steps": 0, "epsilon_steps": 10_000, "epsilon_end": 0.05}
    settings |= {"learning_rate": 1e-3, "learning_rate_floor": 1e-9, "update_every_steps": 1000}
    endless = {"env_args": {"length": 10**9}, "eval_episodes": 0}
    assert latest(go(Counter, "run", 1, **settings, **endless))["policy"]["epsilon"] == 0.525
    assert go(Counter, "run", **settings, **endless).steps == 20_000
    rates = EventAccumulator("run").Reload().Scalars("Learning Rate")
    assert [point.value for point in rates] == pytest.approx([1e-3, 7.5e-4, 5e-4, 2.5e-4])


def snapshot(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


@pytest.mark.slow
def test_a_finished_run_waits_for_a_larger_budget(cli):
    words = ("train", "CartPole-v1", "--out", "run")
    cli(*words, "--steps", 2000)
    before = snapshot("run")
    for again in (2000, 1000):
        status, said, _ = cli(*words, "--steps", again)
        assert status == 0 and "already finished" in said and snapshot("run") == before
    said = cli(*words, "--steps", 4000)[1]
    assert "Resuming" in said and "keep their horizon of 2,000 steps" in said
    assert "already finished" in cli(*words, "--steps", 4000)[1]
    assert "stretch over 9,000" in cli(*words, "--steps", 5000, "--set", "horizon=9000")[1]
    assert "Stopped by target" in cli(*words, "--target", 60)[1]
    assert "already finished" in cli(*words, "--target", 60)[1]


@pytest.mark.parametrize(
    ("words", "difference"),
    [
        (["--set", "gamma=0.9", "--set", "epochs=2"], "epochs: was 8, now 2"),
        ([], "gamma: was 0.9, now 0.99"),
        (["--set", "gamma=0.9", "--algo", "dqn"], "algo: was ppo, now dqn"),
        (["--set", "gamma=0.9", "--env-arg", "length=4"], "length: was not given, now 4"),
    ],
)
def test_changed_settings_are_refused(cli, words, difference):
    go(f"{TASKS}:Counter", "run", steps=100, gamma=0.9)
    before = snapshot("run")
    status, _, error = cli("train", f"{TASKS}:Counter", "--out", "run", "--steps", 900, *words)
    assert status == 2 and difference in error and snapshot("run") == before


def test_two_lambdas_are_told_apart():
    go(lambda: Counter(), "run", steps=100)
    with pytest.raises(briskrl.InputError, match="was Counter, now Reporter"):
        go(lambda: Reporter(), "run", steps=100)


@pytest.mark.slow
def test_a_preset_that_has_changed_does_not_change_the_run(monkeypatch):
    go(Counter, "run", 1, steps=2000)
    usual = preset.defaults
    changes = {"hidden": preset.Default([8], None), "stack": preset.Default(2, None)}
    monkeypatch.setattr(preset, "defaults", lambda *key: usual(*key) | changes)
    assert go(Counter, "run", steps=2000).summary["resumed_at"]


@pytest.mark.slow
def test_a_second_process_is_refused():
    def callback(progress):
        second = subprocess.run(killing.command("auto", "run", 100), capture_output=True, text=True)
        assert second.returncode == 2 and "is in use" in second.stderr
        return False

    assert briskrl.train("CartPole-v1", out="run", callback=callback, quiet=True).steps


@pytest.mark.parametrize("name", ["notes.txt", "config.toml", "checkpoints/mine.pt"])
def test_a_folder_that_is_no_run_is_left_alone(cli, name):
    Path("mine", name).parent.mkdir(parents=True)
    Path("mine", name).write_text("format = 1\n")
    before = snapshot("mine")
    status, _, error = cli("train", "CartPole-v1", "--out", "mine")
    assert status == 2 and "holds no run" in error and snapshot("mine") == before


@pytest.mark.slow
def test_another_core_count_and_layout(monkeypatch, capsys):
    """The two actors' columns of the replay have been written to different depths."""
    settings = {"algo": "apex", "steps": 9000, "heatup_steps": 500}
    go(Masked, "run", 15, **settings | {"workers": 1})
    monkeypatch.setattr(prepare, "usable_cores", lambda: 1)
    run = go(Masked, "run", quiet=False, **settings | {"workers": "auto"})
    said = capsys.readouterr().out
    assert "workers 1 to 0" in said and "in 16 of 16 environments, since asynchronous" in said
    held, total = column(run, "ER #Transitions"), column(run, "Total steps")
    assert (held >= total - 16).all() and greedy_score(run, Masked(), checkpoint="latest") > 0.9


@pytest.mark.slow
def test_the_saved_engine_is_kept():
    go(Counter, "run", 1, steps=2000, engine="torch")
    assert go(Counter, "run", steps=2000).summary["engine"] == "torch"


def test_an_environment_that_does_not_repeat_starts_new_episodes(capsys):
    settings = {"env_args": {"fault": "seed", "at": 2}, "num_envs": 2, "rollout_length": 8}
    go(Faulty, "run", 1, steps=100, **settings)
    run = go(Faulty, "run", steps=100, quiet=False, **settings)
    assert "2 of 2 environments, since they don't repeat" in capsys.readouterr().out
    assert set(column(run, "Episode Length")) == {7}


@pytest.mark.slow
def test_the_replay_is_written_a_piece_at_a_time():
    seen = {}

    def callback(progress):
        files = list(Path("run/checkpoints/replay").iterdir())
        assert len(files) <= 12
        for path in files:
            stat = path.stat()
            assert seen.setdefault(path.name, stat.st_mtime_ns) == stat.st_mtime_ns
            assert stat.st_size < 10_000

    settings = {"algo": "dqn", "replay_steps": 1280, "save_seconds": 1e-9}
    briskrl.train("CartPole-v1", settings=settings, steps=4000, out="run", callback=callback)
    assert len(seen) > 30


@pytest.mark.slow
def test_without_its_replay_a_run_says_so_and_refills_first(capsys, caplog):
    settings = {"algo": "dqn", "steps": 3000, "heatup_steps": 600}
    first = go("CartPole-v1", "run", 10, **settings)
    shutil.rmtree("run/checkpoints/replay")
    second = go("CartPole-v1", "run", 4, quiet=False, **settings)
    assert "Not restored: the replay" in capsys.readouterr().out and "replay" in caplog.text
    assert second.steps > first.steps and second.summary["updates"] == first.summary["updates"] > 0
    assert go("CartPole-v1", "run", **settings).summary["updates"] > first.summary["updates"]


@pytest.mark.parametrize("algo", ["ppo", "dqn"])
def test_a_run_from_before_replays_were_saved_resumes(cli, algo):
    shutil.copytree(Path(__file__).with_name("fixtures") / f"format-1-early-{algo}", "run")
    before = rows("run")
    assert briskrl.load("run").act(np.zeros(4)) in (0, 1)
    words = ("train", "CartPole-v1", "--algo", algo, "--out", "run", "--steps")
    assert "already finished" in cli(*words, 300)[1]
    status, said, _ = cli(*words, 1500)
    assert status == 0 and ("Not restored" in said) == (algo == "dqn")
    assert rows("run")[: len(before)] == before and len(killing.outcome("run")[0]) > len(before)
    assert column("run", "Training Iter")[-1] > float(before[-1]["Training Iter"])


@pytest.mark.posix
def test_a_link_in_someone_elses_run_is_not_written_through(cli):
    go("CartPole-v1", "run", steps=100)
    Path("precious").write_text("mine")
    Path("run/episodes.csv").unlink()
    Path("run/episodes.csv").symlink_to(Path("precious").resolve())
    status, _, error = cli("train", "CartPole-v1", "--out", "run", "--steps", 2000)
    assert status == 2 and "not a plain file" in error and Path("precious").read_text() == "mine"
