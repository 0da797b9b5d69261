import json
import shutil
from contextlib import closing, suppress
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest

import briskrl
from briskrl.envs.checks.influence import actions_matter
from briskrl.storage.logs.curve import Curve
from helpers import spec_for
from tasks import Counter, Faulty, Quiz, Recall, Sleepy


class Changed(Quiz):
    def __init__(self, factor=1, blind=False, deaf=False, unseeded=False, turns_after=10**9):
        super().__init__()
        self.factor, self.blind, self.deaf, self.unseeded = factor, blind, deaf, unseeded
        self.left, self.own = turns_after, np.random.default_rng(0)

    def draw(self):
        if self.unseeded:
            self.np_random = self.own
        return super().draw() * (not self.blind)

    def step(self, action):
        self.left -= 1
        observation, reward, *rest = super().step(np.int64(0) if self.deaf else action)
        return observation, reward * self.factor * (self.left > 0), *rest


@pytest.fixture
def codes(cli):
    def call(run):
        status, output, errors = cli("diagnose", Path(run), "--json")
        assert status == 0, errors
        findings = json.loads(output)
        assert all(any(map(str.isdigit, f["evidence"])) and f["advice"] for f in findings)
        return [finding["code"] for finding in findings]

    return call


BRIEF = {"steps": 60, "rollout_length": 4, "eval_episodes": 0}
CROWD = {"algo": "a3c", "num_envs": 64, "envs_per_actor": 1}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("code", "env", "env_args", "settings"),
    [
        ("no-reward", Changed, {"factor": 0}, {}),
        ("reward-scale", Changed, {"factor": 3e4}, {"normalize_values": False, "algo": "a2c"}),
        ("loss-scale", Changed, {"factor": 5000}, {"normalize_values": False}),
        ("diverged", "CartPole-v1", {}, {"learning_rate": 1e15}),
        ("forgot", Changed, {"turns_after": 200}, {"steps": 5000}),
        ("slow-environment", Sleepy, {"length": 999}, BRIEF | {"algo": "a2c"}),
        ("constant-observation", Changed, {"blind": True}, {}),
        ("actions-ignored", Changed, {"deaf": True}, {"algo": "dqn"}),
        ("entropy-collapse", "CartPole-v1", {}, {"algo": "a2c", "learning_rate": 1.0}),
        ("policy-unmoved", "CartPole-v1", {}, {"learning_rate": 1e-8, "steps": 50_000}),
        ("still-exploring", Quiz, {}, {"algo": "dqn", "epsilon_steps": 10**7}),
        ("policy-lag", "CartPole-v1", {}, CROWD | {"learning_rate": 1e-7}),
        ("too-short", "CartPole-v1", {}, {"steps": 300}),
        ("failed", Faulty, {"fault": "raise", "at": 300}, {"num_envs": 1}),
    ],
)  # fmt: skip
def test_the_cause_ranks_first(train, codes, code, env, env_args, settings):
    with suppress(briskrl.RunError):
        train(env, env_args=env_args, **({"steps": 2500} | settings))
    found = [each for each in codes("run0") if env is not Sleepy or each != "actions-ignored"]
    assert found[0] == code


@pytest.mark.slow
def test_a_healthy_run_has_no_findings_live_or_finished(train, codes):
    live = []
    run = train(Quiz, steps=4000, callback=lambda now: live.append(codes("run0")))
    assert live[0] == ["too-short"] and live[-1] == [] == codes(run)


def test_an_older_folder_is_diagnosed(codes):
    assert set(codes(Path(__file__).with_name("fixtures") / "format-1-early-dqn")) <= {"too-short"}


@pytest.mark.slow
def test_a_run_no_better_than_random_says_why(cli):
    task = f"{__file__}:Changed"
    assert "constant-observation: All" in cli("train", task, "--env-arg=blind=1", "--steps=999")[1]
    assert "random play" not in cli("train", task, "--steps=4000", "--out=fine")[1]


@pytest.mark.slow
def test_what_was_seen_survives_a_resume(codes):
    for steps in (600, 1200):
        run = briskrl.train(Changed, env_args={"deaf": True}, steps=steps, out="run", quiet=True)
    assert json.loads(Path("run/vitals.json").read_text())["steps"] == run.steps
    assert codes(run)[0] == "actions-ignored"


@pytest.mark.parametrize(
    ("env", "env_args", "answer"),
    [
        (Recall, {"delay": 30}, True),
        (Counter, {}, False),
        (Changed, {"unseeded": True}, True),
        (Changed, {"unseeded": True, "deaf": True}, False),
        ("Pendulum-v1", {}, True),
        (Faulty, {"fault": "raise", "at": 100}, None),
    ],
)
def test_the_trial_of_actions(env, env_args, answer):
    run_spec = spec_for(env, env_args)
    with closing(run_spec.task.make()) as made:
        assert actions_matter(made, run_spec.policy, None) is answer


def test_a_damaged_folder_is_named(train, cli):
    run = train(Quiz, steps=100).path
    for name in ("summary.json", "vitals.json", "config.toml", "episodes.csv"):
        copy = shutil.copytree(run, Path(f"cut-{name}"))
        (copy / name).write_bytes((run / name).read_bytes()[:-30] + b'"')
        status, _, errors = cli("diagnose", copy)
        assert status == 2 and str(copy / name) in errors


@pytest.mark.slow
def test_every_run_leaves_its_curve(train):
    svg = (train(Quiz, steps=3000).path / "curve.svg").read_text()
    assert len(svg) < 20_000 and "polyline" in svg and ElementTree.fromstring(svg) is not None


def test_a_curve_rises_with_its_scores_and_its_title_stays_text():
    curve = Curve()
    for steps in range(1, 5000):
        curve.add(steps, 2, 2.0 * steps)
    drawn = ElementTree.fromstring(curve.svg("<script>&\x00", 5000))
    assert drawn[1].text == "<script>&"
    points = np.array([pair.split(",") for pair in drawn[-1].get("points").split()], float)
    assert 100 < len(points) <= 256 and (np.diff(points, axis=0) * [1, -1] > 0).all()
    assert "No episode" in Curve().svg("", 0)


@pytest.mark.slow
def test_a_score_that_was_still_rising_is_named(train, codes):
    run = train(
        "CartPole-v1", steps=25_000, learning_rate=5e-5, learning_rate_floor=1, eval_episodes=0
    )
    assert codes(run) == ["still-rising"]


@pytest.mark.slow
def test_exploration_that_ended_too_soon_is_named(train, codes):
    brief = {"epsilon_steps": 1, "epsilon_end": 0, "heatup_steps": 200, "longest_hold": 1}
    small = {"hidden": [16], "update_every_steps": 256, "eval_episodes": 0}
    run = train("MountainCar-v0", algo="dqn", steps=50_000, **brief, **small)
    assert codes(run) == ["stopped-exploring"]
