"""Callbacks that steer a run."""

import copy
import dataclasses
import os
import runpy
from pathlib import Path

import numpy as np
import pytest

import briskrl
from helpers import column
from killing import KILL
from tasks import Counter

pytestmark = pytest.mark.slow

SMALL = {"num_envs": 4, "rollout_length": 8}


class Levels(Counter):
    """Each step pays its level."""

    def set_level(self, level):
        self.reward = float(level)
        return os.getpid()


def test_metrics_and_the_policy_are_the_latest(train):
    seen, policies = [], []

    def watch(progress):
        seen.append(progress)
        policies.append(progress.policy)

    run, state = train("CartPole-v1", steps=5000, eval_every=2000, callback=watch), np.zeros(4)
    assert seen[0].metrics == {} and seen[2].metrics["Loss"] != seen[3].metrics["Loss"]
    assert seen[2].metrics["Evaluation Reward"] == column(run, "Evaluation Reward")[0]
    last = briskrl.load(run, checkpoint="latest").value(state)
    assert policies[1].value(state) != policies[-1].value(state) == last
    assert copy.deepcopy(seen[2]).metrics == seen[2].metrics
    assert len(dataclasses.asdict(seen[2])) == 6
    with pytest.raises(briskrl.InputError, match="within the callback"):
        seen[0].call("close")


@pytest.mark.parametrize(
    ("settings", "processes"),
    [({"num_envs": 1}, 1), ({"workers": 1}, 2), ({"workers": 1, "algo": "impala"}, 2)],
)
def test_a_call_reaches_every_environment(train, settings, processes):
    answers = []

    def steer(progress):
        if progress.steps > 300 and not answers:
            answers.extend(progress.call("set_level", -2))
            assert progress.call("reward") == [-2] * len(answers)

    settings = SMALL | settings
    run = train(Levels, steps=900, eval_every=100, callback=steer, **settings)
    assert (len(answers), len(set(answers))) == (settings["num_envs"], processes)
    scores = column(run, "Training Reward")
    assert scores[0] == 3 and set(scores[-50:]) == {-6}
    assert run.summary["best"]["mean"] == -6  # the easier level's score no longer counts


def test_a_call_outlasts_a_lost_worker_and_a_resume():
    def steer(progress):
        if progress.steps < 40:
            progress.call("set_level", 7)
            os.kill(progress.call("set_level", np.int64(5))[-1], KILL)

    job = {"out": "run", "quiet": True, "settings": SMALL | {"workers": 1}}
    assert briskrl.train(Levels, steps=300, callback=steer, **job).summary["events"]
    run = briskrl.train(Levels, steps=600, **job)
    assert set(column(run, "Training Reward")[-150:]) == {15}


@pytest.mark.parametrize(("name", "cause"), [("set_levle", "set_level"), ("__init__", "public")])
def test_a_wrong_name_is_refused(train, name, cause):
    with pytest.raises(briskrl.InputError, match=cause):
        train(Levels, steps=100, callback=lambda progress: progress.call(name, 1))


def test_the_curriculum_example_fetches_the_key(capsys):
    runpy.run_path(
        str(Path(__file__).parent.parent / "examples/curriculum.py"), run_name="__main__"
    )
    assert "Evaluation(mean=1," in capsys.readouterr().out
