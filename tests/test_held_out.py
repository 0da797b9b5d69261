"""A held-out environment, saved policies, and the comparison with an owner's rule."""

import json

import numpy as np
import pytest

import briskrl
from briskrl.commands.tune import search
from helpers import column
from owned_tasks import Crew, Exam, Throttle, throttles

pytestmark = pytest.mark.slow
HELD_OUT = ("owned_tasks:Exam", "--algo=ppo", "--env-arg=prize=2", "--eval-env-arg=split=val")


def test_the_held_out_environment_picks_the_checkpoint_and_judges_the_target(cli):
    words = ("train", *HELD_OUT, "--target=1.9", "--set=eval_every=1000", "--out=run")
    assert cli(*words, "--steps=20000", "--set=learning_rate=3e-4")[0] == 0
    with open("run/summary.json") as file:  # noqa: PTH123
        summary = json.load(file)
    assert summary["stopped_by"] == "steps" and column("run", "Training Reward")[-99:].mean() > 1.6
    best, latest = (
        briskrl.evaluate("run", 200, env=Exam, env_args={"split": "val"}, checkpoint=name).mean
        for name in ("best", "latest")
    )
    assert best >= latest < 0.3
    assert "overfitting" in [finding.code for finding in briskrl.diagnose("run").findings]
    assert "held-out environment" in briskrl.report("run", "page.html").read_text()
    status, _, error = cli(*words[:4], *words[5:], "--set=learning_rate=3e-4")
    assert status == 2 and "eval_env.split: was val, now not given" in error


def test_a_held_out_environment_with_other_spaces_is_refused(tmp_path):
    with pytest.raises(briskrl.InputError, match="held-out environment, CartPole-v1, has other"):
        briskrl.train(Exam, eval_env="CartPole-v1")
    assert not [*tmp_path.iterdir()]


def test_a_search_is_scored_on_the_held_out_environment(cli, monkeypatch):
    monkeypatch.setattr(search, "MOST_TRIALS", 1)
    held_out = {"eval_env": "owned_tasks:Exam", "eval_env_args": {"prize": 1000}}
    found = briskrl.tune("owned_tasks:Exam", algo="ppo", seconds=3000, steps=600, **held_out)
    assert [trial["score"] > 10 for trial in found.trials] == [True]
    assert "eval_env = owned_tasks:Exam" in cli("settings", "--config", found.config)[1]


def test_a_callback_keeps_the_policy_that_it_chooses(train):
    kept = []

    def keep(progress):
        if progress.steps < 2500:
            kept.append(progress.policy)
            progress.policy.save("mine")

    run, shown = train(Exam, steps=5000, callback=keep), np.float32([0.3])
    briskrl.load("mine").save("again")
    for folder in ("mine", "again"):
        assert briskrl.load(folder).value(shown) == kept[-1].value(shown) != kept[0].value(shown)
    assert briskrl.evaluate("mine", env=Exam).mean > 0.4
    with pytest.raises(briskrl.InputError, match="not empty"):
        kept[0].save(run)
    with pytest.raises(briskrl.InputError, match="holds a saved policy"):
        briskrl.train(Exam, out="mine")


def always_one(observation):
    return 1


class Ramp:
    def reset(self):
        self.steps = 0

    def __call__(self, observation):
        self.steps += 1
        return np.float32([self.steps / 4])


def test_a_baseline_plays_the_same_seeds(train, cli):
    run = train(Exam, steps=10_000, info_sums="right")
    policy = briskrl.load(run)
    same = briskrl.evaluate(run, env=Exam, baseline=policy.act).details["baseline"]
    assert (same["difference"], same["ties"], same["verdict"]) == (0, 1, "too close to tell")
    result = briskrl.evaluate(run, env=Exam, baseline=always_one)
    rule, low, high = result.details["baseline"], *result.details["baseline"]["interval"]
    assert rule["mean"] == rule["info_sums"]["right"] == pytest.approx(0.5, abs=0.15)
    assert 0 < low < rule["difference"] == pytest.approx(result.mean - rule["mean"]) and high < 1
    assert rule["wins"] == np.greater(result.scores, rule["scores"]).mean()
    words = ("eval", run.path, "--env=owned_tasks:Exam", "--baseline=test_held_out:always_one")
    assert cli(*words)[1].endswith("The policy is ahead of the baseline.\n")
    assert cli(*words, "--env-arg=split=val")[1].endswith("is behind the baseline.\n")
    with pytest.raises(briskrl.RunError, match="(?s)the baseline .*ZeroDivisionError"):
        briskrl.evaluate(run, env=Exam, baseline=lambda observation: 1 / 0)


@pytest.mark.parametrize(
    ("env", "arguments", "rule", "key", "total"),
    [
        (Throttle, {}, Ramp, "fuel", 2.5),
        (throttles, {"mode": "SameStep"}, Ramp(), "fuel", 2.5),
        (Crew, {}, always_one, "wear", 2),
    ],
)
def test_a_baseline_has_a_memory_for_each_copy(train, env, arguments, rule, key, total):
    run = train(env, env_args=arguments, steps=100)
    details = briskrl.evaluate(run, 20, env=env, baseline=rule, info_sums=[key]).details
    assert details["baseline"]["info_sums"] == {key: total}
