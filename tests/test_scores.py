"""A score, a best checkpoint or a target is never false, and says what it rests on."""

import json
import os
import signal
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

import briskrl
from briskrl.insight.score import shown
from briskrl.run.evaluate.evaluator import Evaluator
from briskrl.run.plan.evaluation import for_evaluation
from briskrl.storage.folder import RunFolder
from helpers import greedy_score, rows, spec_for
from tasks import Counter, Quiz

SMALL = {"num_envs": 4, "rollout_length": 16}


class Regulator(gymnasium.Env):
    """Being off the mark costs, and so does a spill, which ends it. On the mark, nothing moves."""

    observation_space, action_space = spaces.Discrete(5), spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.level, self.time = 2, 0
        return self.level, {}

    def step(self, action):
        self.level, self.time = self.level + int(action) - 1, self.time + 1
        has_spilled = self.level in (0, 4)
        reward = -20.0 if has_spilled else -float(self.level != 2)
        return self.level, reward, has_spilled, self.time == 700, {}


def test_standing_still_is_scored_as_it_is_and_can_meet_a_target(train):
    run = train(Regulator, algo="dqn", steps=20_000, target=-0.5)
    best = run.summary["best"]
    assert (run.stopped_by, best["mean"], set(best["lengths"])) == ("target", 0, {700})


@pytest.mark.slow
@pytest.mark.parametrize("ending", [pytest.param("signal", marks=pytest.mark.posix), "error"])
def test_a_run_that_is_stopped_hands_over_no_early_policy(ending, capsys):
    def stop(progress):
        if progress.steps > 6000 and ending == "signal":
            os.kill(os.getpid(), signal.SIGINT)
        elif progress.steps > 6000:
            raise ZeroDivisionError

    job = {"steps": 20_000, "out": "run", "settings": {"workers": 0, "eval_every": 10**6}}
    # Its only evaluation so far is that of the policy that it starts from.
    poor = briskrl.train(Quiz, steps=1, out="poor", quiet=True)
    with pytest.raises((KeyboardInterrupt, ZeroDivisionError)):
        briskrl.train(Quiz, callback=stop, init_from=poor, **job)
    latest = greedy_score("run", Quiz(), checkpoint="latest")
    assert greedy_score("run", Quiz()) == latest > greedy_score(poor, Quiz()) + 0.2
    summary = RunFolder("run").read_summary()
    assert ("greedy" if ending == "signal" else "not evaluated") in summary["final_score_basis"]
    assert briskrl.train(Quiz, init_from=poor, **job).summary["best"]["steps"] > 0


class Levels(Counter):
    def set_level(self, level):
        self.reward = float(level)
        return "done"

    def next_level(self):
        self.reward -= 1

    def level_of(self, unit):
        return self.reward


@pytest.mark.slow
@pytest.mark.parametrize("call", [("get_wrapper_attr", "reward"), ("level_of", "m"), ("reward",)])
def test_a_callback_that_reads_changes_nothing(train, call):
    def read(progress):
        assert progress.steps < 300 or progress.call(*call)

    plain, watched = (
        train(Levels, steps=600, eval_every=200, callback=each, **SMALL) for each in (None, read)
    )
    assert watched.summary["best"] == plain.summary["best"] and not watched.summary["former_bests"]


@pytest.mark.slow
@pytest.mark.parametrize("calls", [[("set_level", -1)], [("next_level",), ("next_level",)]])
def test_the_best_of_an_earlier_task_is_kept_and_the_change_outlasts_a_resume(calls):
    def harden(progress):
        for call in calls if 300 < progress.steps < 350 else ():
            progress.call(*call)

    job = {"out": "run", "quiet": True, "settings": SMALL | {"eval_every": 200, "workers": 0}}
    summary = briskrl.train(Levels, steps=600, callback=harden, **job).summary
    (former,) = summary["former_bests"]
    assert summary["best"]["mean"] == -3 and briskrl.load("run", checkpoint=former)
    assert briskrl.train(Levels, steps=900, **job).summary["recent_mean"] == -3


@pytest.mark.slow
def test_a_best_from_before_an_edit_is_scored_again(cli):
    source = "from tasks import Counter\ndef make(): return Counter(reward={})\n"
    words = ("train", "edited.py:make", "--out=run", "--steps")
    Path("edited.py").write_text(source.format(5))
    cli(*words, 100)
    Path("edited.py").write_text(source.format(1))
    cli(*words, 2000)
    summary = RunFolder("run").read_summary()
    assert summary["final_score"] == 3 and len(summary["former_bests"]) == 1


def test_a_cut_episode_confirms_no_target(train, caplog):
    costly = {"env_args": {"length": 300, "reward": -1}, "steps": 1500, **SMALL}
    run = train(Counter, target=-200, eval_max_steps=100, **costly)
    assert run.stopped_by == "steps" and "can't confirm the target" in caplog.text
    assert "cut short at 100 steps" in run.summary["final_score_basis"]


@pytest.mark.slow
def test_long_episodes_are_played_whole_by_default(train):
    run = train(Counter, env_args={"length": 10_500}, num_envs=1, steps=11_000, eval_episodes=1)
    assert run.summary["final_score"] == briskrl.evaluate(run, 1, env=Counter).mean == 10_500


@pytest.mark.slow
def test_a_deterministic_game_is_scored_from_varied_starts():
    run_spec = spec_for("PongDeterministic-v4", noop_max=1)
    env, frames = for_evaluation(run_spec.task, run_spec.policy, None), set()
    evaluator = Evaluator(run_spec.task, env, run_spec.players("compiled"), run_spec.settings)

    def note(_):
        frames.add(env._ale.getEpisodeFrameNumber())

    assert evaluator.play(30, cap=1, is_enough=note).starts == 30
    assert frames == set(range(min(frames), min(frames) + 30))


def test_success_is_blank_where_nothing_defines_it(train):
    last = rows(train(Counter, steps=100))[-1]
    assert (last["Evaluation Reward"], last["Success Rate"]) == ("3.0", "")


@pytest.mark.slow
def test_one_final_score_leads_everywhere(cli):
    said = cli("train", "CartPole-v1", "--steps=3000", "--out=run")[1]
    summary = json.loads(Path("run/summary.json").read_text())
    score = shown(summary["final_score"])
    assert summary["final_score"] == np.mean(summary["best"]["scores"]) != summary["recent_mean"]
    assert f"Final score: {score}. It is the mean of 10 greedy episode(s)" in said
    page = briskrl.report("run", "report.html").read_text("utf-8")
    assert f"<span>Final score</span><b>{score}</b>" in page


def test_a_target_is_refused_where_scores_cannot_be_raw(train):
    class Holder(Counter):
        def __init__(self):
            super().__init__()
            self.inner = gymnasium.wrappers.NormalizeReward(Counter())

    with pytest.raises(briskrl.InputError, match="--target is a raw score"):
        train(Holder, target=1)
    assert "not raw" in train(Holder, steps=10).summary["final_score_basis"]
