import json

import gymnasium
import numpy as np
import pytest

from briskrl.core.rollout import Episode
from briskrl.run.evaluate import evidence
from briskrl.run.evaluate.scheduler import EvalScheduler
from briskrl.run.train.statistics import RECENT, RunStatistics
from briskrl.settings.schema import EvalSettings
from briskrl.storage import checkpoints
from briskrl.storage.folder import RunFolder
from helpers import TASKS, column, rows
from tasks import Counter, Quiz


@pytest.mark.slow
def test_an_endless_episode_is_capped(train, cli):
    run = train(f"{TASKS}:Counter", env_args={"length": -1}, steps=100, eval_max_steps=1000)
    words = ("eval", run.path, "--env", f"{TASKS}:Counter", "--episodes", 2)
    result = json.loads(cli(*words, "--json")[1])
    assert (result["lengths"], result["capped"], result["mean"]) == ([1000] * 2, [True] * 2, 1000)
    assert "7 steps (capped" in cli(*words, "--max-steps", 7)[1]


def test_a_score_cut_short_before_any_episode_ended_does_not_stay_the_best(train):
    run = train(
        Counter,
        env_args={"length": 1500, "reward": -1},
        num_envs=1,
        steps=2000,
        eval_every=900,
        eval_episodes=1,
    )
    assert run.summary["best"]["mean"] == -1500


def test_the_final_evaluation_is_on_the_last_row(train):
    run = train(Counter, steps=500, eval_every=10**6)
    assert [row["Evaluation Reward"] for row in rows(run)][-2:] == ["", "3.0"]
    assert rows(run)[-1]["Info/count"] == "3.0"


def test_short_episodes_get_no_extra_weight(train):
    class Alternating(Counter):
        def reset(self, **options):
            self.length = 11 - self.length
            return super().reset(**options)

    assert train(Alternating, env_args={"length": 1}, steps=100).summary["best"]["mean"] == 5.5


def test_eval_repeats_and_states_its_mode(train, cli):
    run = train("CartPole-v1", steps=3000)
    first, second = (json.loads(cli("eval", run.path, "--json")[1]) for _ in range(2))
    assert first == second and first["action_mode"] == "greedy"
    assert first["scores"] == first["lengths"] != run.summary["best"]["scores"]
    assert len(set(first["scores"])) > 1  # each episode has its own seed
    assert first["success_rate"] == np.mean(np.array(first["scores"]) >= 475)
    assert json.loads(cli("eval", run.path, "--json", "--seed", 5)[1])["scores"] != first["scores"]
    assert (
        "sampled actions, latest" in cli("eval", run.path, "--sample", "--checkpoint", "latest")[1]
    )


def test_evaluating_changes_nothing_else(train):
    on, off = (train("CartPole-v1", steps=8000, eval_every=2000, eval_episodes=n) for n in (3, 0))
    blank = dict.fromkeys(("Evaluation Reward", "Shaped Evaluation Reward", "Success Rate"), "")
    assert [row | blank for row in rows(on, timings=False)] == rows(off, timings=False)
    assert len(column(on, "Evaluation Reward")) >= 3


def test_the_best_checkpoint_outlasts_a_decline(train):
    made = []

    def make():
        made.append(gymnasium.wrappers.TransformReward(Quiz(), lambda reward: reward))
        return made[-1]

    def spoil(progress):
        for env in made[1:] if progress.steps > 5000 else ():  # the first is evaluated on
            env.func = lambda reward: -reward

    run = train(make, steps=12_000, eval_every=2500, callback=spoil)
    folder = RunFolder(run)
    best, latest = (checkpoints.read(p, "policy")["weights"] for p in (folder.best, folder.latest))
    assert run.summary["best"]["steps"] < 9000 and (best != latest).any()


@pytest.mark.slow
def test_default_evaluation_plays_few_steps(train):
    run = train(Counter, env_args={"length": 10}, steps=30_000)
    assert 2 <= len(column(run, "Evaluation Reward")) <= run.steps / 30 / 100 + 1


def test_a_run_folder_never_runs_code_by_itself(train, cli, tmp_path):
    code = "from tasks import Counter\nopen('marker', 'w').close()\n"
    (tmp_path / "mine.py").write_text(code)
    run = train(Counter, steps=1)
    config = RunFolder(run).config
    config.write_text(config.read_text().replace("<python:Counter>", "mine.py:Counter"))
    status, _, error = cli("eval", run.path)
    assert status == 2 and f"briskrl eval {run.path} --env mine.py:Counter" in error
    assert not (tmp_path / "marker").exists()


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (("--env", "Acrobot-v1"), "other spaces"),
        (("--env", "ALE/Pong-v5"), "other spaces"),
        (("--episodes", 0), "at least 1"),
        (("--checkpoint", "last"), "'latest'"),
    ],
)
def test_bad_eval_input(train, cli, words, message):
    status, _, error = cli("eval", train("CartPole-v1", steps=1).path, *words)
    assert status == 2 and message in error


class Coin(Counter):
    """One step, whose reward is 1 or -1 by chance, whatever the action."""

    def step(self, action):
        return self.shown, float(self.np_random.choice([-1, 1])), True, False, {}


@pytest.mark.slow
@pytest.mark.parametrize("algo", ["ppo", "dqn"])
def test_a_lucky_run_of_episodes_does_not_reach_the_target(train, algo):
    run = train(Coin, algo=algo, target=0.3, steps=15_000)
    lucky = np.convolve(column(run, "Training Reward"), np.full(16, 1 / 16)).max()
    assert lucky > 0.3 and run.stopped_by == "steps"


def test_a_noisy_target_takes_as_many_episodes_as_it_needs(train):
    run = train(Coin, target=-0.2, steps=15_000)
    scores = run.summary["best"]["scores"]
    assert run.stopped_by == "target" and len(scores) >= 32
    assert np.mean(scores) - 2 * np.std(scores) / len(scores) ** 0.5 >= -0.2


@pytest.mark.slow
def test_the_final_score_is_not_the_luckiest(train):
    run = train(Coin, steps=15_000, eval_every=200)
    assert column(run, "Evaluation Reward").max() >= 0.6 > 0.2 > abs(run.summary["best"]["mean"])


class Weather(Counter):
    """One step, in which luck counts for far more than the action."""

    def __init__(self):
        super().__init__()
        self.action_space = gymnasium.spaces.Box(-1, 1, (1,))

    def step(self, action):
        return self.shown, float(action[0]) + self.np_random.normal(0, 1000), True, False, {}


def test_luck_that_two_policies_share_does_not_hide_the_better(train):
    scores = []

    def watch(progress):
        scores.append((progress.policy.act(Weather().reset()[0])[0], progress.steps))

    run = train(Weather, steps=2000, callback=watch, eval_every=1, rollout_length=8)
    assert run.summary["best"]["steps"] == max(scores)[1]


def test_a_lead_is_counted_in_standard_errors():
    assert evidence.lead([4, 10], [-4, 4]) == pytest.approx(7 / 5)
    assert evidence.paired_lead([14, -7, 5], [10, -9]) == pytest.approx(3 / 1)
    assert evidence.lead([0.1] * 3, [0.1] * 3) == np.inf == -evidence.lead([1], [2])


@pytest.mark.parametrize(("score", "is_due"), [(10, False), (15, True)])
def test_a_game_is_tried_for_its_target_once_training_is_promising(score, is_due):
    scheduler, stats = EvalScheduler(EvalSettings(), 2, target=20), RunStatistics()
    for each in (-20, *[score] * RECENT):
        stats.add(Episode(0, 0, 2000, each, each, {}))
    stats.steps = 50_000
    assert scheduler.is_due(stats, is_near_target=False) == scheduler.is_trial(stats) == is_due
