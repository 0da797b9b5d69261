"""What a run writes, and getting a policy back out of it."""

import json
import pickle
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import briskrl
from briskrl.storage.folder import RunFolder
from briskrl.storage.logs.episodes import EpisodeLog, Row
from helpers import TASKS, column, python, rows
from tasks import Counter, Reporter

COACH = """Episode #,Training Iter,Epoch,In Heatup,ER #Transitions,ER #Episodes,Episode Length,\
Total steps,Epsilon,Shaped Training Reward,Training Reward,Update Target Network,Wall-Clock Time,\
Evaluation Reward,Shaped Evaluation Reward,Success Rate,Loss/Mean,Loss/Stdev,Loss/Max,Loss/Min,\
Learning Rate/Mean,Learning Rate/Stdev,Learning Rate/Max,Learning Rate/Min,Grads (unclipped)/Mean"""


def test_csv_counts(train):
    options = {"num_envs": 2, "rollout_length": 8, "epochs": 3, "minibatch_size": 8}
    run = train(Counter, preset="sb3", steps=36, reward_scale=4, reward_clip=2, **options)
    assert (run.path / "episodes.csv").read_text().startswith(COACH)
    assert column(run, "Episode #").tolist() == list(range(1, 13))
    assert column(run, "Total steps").tolist() == [5, 6, 11, 12, 17, 18, 23, 24, 29, 30, 35, 36]
    assert column(run, "Training Iter").tolist() == [0] * 4 + [6] * 4 + [12] * 4
    assert column(run, "Epoch").tolist() == [0] * 4 + [1] * 4 + [2] * 4
    assert [i for i, row in enumerate(rows(run)) if row["Loss/Mean"]] == [4, 8]
    assert {(r["Training Reward"], r["Shaped Training Reward"]) for r in rows(run)} == {
        ("3.0", "6.0")
    }
    assert (run.steps, run.stopped_by, run.summary["updates"]) == (36, "steps", 18)


def test_statistics_cover_the_updates_since_the_row_before(tmp_path):
    log, row = (
        EpisodeLog(tmp_path / "episodes.csv", ("Loss",)),
        Row(1, 0, 0, 1, 1, 0.0, 0.0, 0.0, {}),
    )
    log.open(0)
    for batches in ([[2, 4, 4], [4], [5, 5, 7, 9]], [[3]], []):
        for losses in batches:
            log.add_updates(np.array(losses, float)[:, None])
        log.write([row])
    spreads = [[r[f"Loss/{s}"] for s in ("Mean", "Stdev", "Max", "Min")] for r in rows(tmp_path)]
    assert spreads == [["5", "2", "9", "2"], ["3", "0", "3", "3"], [""] * 4]


def test_info_becomes_columns_and_curves(train):
    run = train(Reporter, steps=4000)
    table = rows(run)
    assert {key: value for key, value in table[-1].items() if key.startswith("Info/")} == {
        "Info/=cmd|x,y": "1.0",
        "Info/two\\nlines": "2.0",
        "Info/stats/gold": "2.5",
        "Info/early": "7.0",
        "Info/count": "3.0",
        "Info/late": "1.0",
    }
    assert table[0]["Info/late"] == "" and len(table) == run.summary["episodes"]
    board = EventAccumulator(str(run.path)).Reload()
    assert {point.value for point in board.Scalars("Info/stats/gold")} == {2.5}
    assert board.Scalars("Training Reward")[-1].step == run.steps
    assert {"Loss", "Entropy", "Evaluation Reward"} <= set(board.Tags()["scalars"])


def test_the_folder_is_readable_mid_run_and_a_callback_can_stop_it(train, tmp_path):
    def callback(progress):
        scores = column(tmp_path / "run0", "Training Reward")
        running = scores[0]
        for score in scores[1:]:
            running = 0.99 * running + 0.01 * score
        assert (progress.episodes, progress.recent_mean) == (len(scores), scores[-16:].mean())
        assert progress.running_reward == pytest.approx(running)
        assert briskrl.load(tmp_path / "run0").act(np.zeros(4)) in (0, 1)
        return progress.steps < 4000

    run = train("CartPole-v1", callback=callback, save_seconds=1e-6)
    assert run.stopped_by == "callback" and 4000 <= run.steps < 6000


@pytest.mark.slow
def test_limits(train):
    run = train("CartPole-v1", target=100)
    assert run.stopped_by == "target" and run.summary["best"]["mean"] >= 100
    lone = {"target": 3, "num_envs": 1, "rollout_length": 4}
    assert train(Counter, **lone, eval_episodes=0).summary["episodes"] == 16
    assert train(Counter, **lone).summary["best"]["scores"] == [3] * 16
    assert train(Counter, target=4, seconds=0.2).stopped_by == "seconds"
    assert train(Counter, max_episodes=5, steps=10**6).stopped_by == "episodes"


def test_summary_accounts_for_the_time(train):
    summary = json.loads((train("CartPole-v1", steps=5000).path / "summary.json").read_text())
    assert sum(summary["time"].values()) == pytest.approx(summary["seconds"], abs=0.01)
    assert min(summary["time"].values()) >= 0
    assert summary["format"] == 3 and summary["engine"] == "compiled"
    assert summary["versions"]["gymnasium"] == gymnasium.__version__


@pytest.mark.slow
def test_resolved_config_repeats_the_run(train):
    options = {"seed": 3, "max_grad_norm": None, "hidden": "32,16", "steps": 4000}
    first = train(f"{TASKS}:Quiz", env_args={"length": 3}, **options)
    second = train(config=first.path / "config.toml")
    assert rows(first, timings=False) == rows(second, timings=False)
    assert (first.path / "config.toml").read_text() == (second.path / "config.toml").read_text()


@pytest.mark.slow
def test_the_normaliser_travels_with_the_policy(train):
    run = train(f"{TASKS}:Quiz", env_args={"observations": "integers"}, steps=5000)
    before = run.path.joinpath("checkpoints/best.safetensors").read_bytes()
    run.path.joinpath("checkpoints/latest.safetensors").unlink()
    code = """
import sys, numpy, briskrl
policy = briskrl.load(sys.argv[1])
for noise in numpy.random.default_rng(0).normal(size=(34, 3, 3)):
    print(*(policy.act(row) for row in 1000 + 50 * numpy.eye(3) + noise))
"""
    assert python(code, run.path).splitlines() == ["-1 1 0"] * 34
    assert run.path.joinpath("checkpoints/best.safetensors").read_bytes() == before


def test_policy_samples_masks_and_checks(train):
    policy = briskrl.load(train("CartPole-v1", steps=1))
    assert {policy.act(np.zeros(4), greedy=False) for _ in range(50)} == {0, 1}
    assert {policy.act([0, 0, 0, 0], mask=[0, 1], greedy=False) for _ in range(50)} == {1}
    for observation, mask, message in [
        (np.zeros(1), None, r"shape \(1,\)"),
        ((np.zeros(4), {}), None, "reset"),
        (np.zeros(4), [0, 0], "allows no action"),
        (np.zeros(4), [1], "1 entries"),
        ([0, np.nan, 0, 0], None, "element 1"),
    ]:
        with pytest.raises(briskrl.InputError, match=message):
            policy.act(observation, mask=mask)


def test_a_pickle_or_a_torn_file_is_refused(train, tmp_path):
    class Payload:
        def __reduce__(self):
            return Path.touch, (tmp_path / "marker",)

    best = RunFolder(train(Counter, steps=1)).best
    for content in (best.read_bytes()[:-9], pickle.dumps(Payload()), b""):
        best.write_bytes(content)
        with pytest.raises(briskrl.InputError, match="not a whole briskrl checkpoint"):
            briskrl.load(best.parent.parent)
    assert not (tmp_path / "marker").exists()
