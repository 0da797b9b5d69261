"""`rollouts_at_once`: learning between steps, from inside the actor's kernel."""

import numpy as np
import pytest
from safetensors.numpy import load_file

import briskrl
from briskrl.acting.selector import ActionSelector
from briskrl.algorithms import experience
from briskrl.algorithms.off_policy.round import Round
from briskrl.core.errors import RunError
from briskrl.run.plan.interleaving import rollouts_at_once
from briskrl.run.plan.layout import Layout
from briskrl.storage import checkpoints
from briskrl.storage.folder import RunFolder
from compiled_tasks import push, walk
from helpers import column, greedy_score, rows, spec_for
from tasks import Faulty

pytestmark = pytest.mark.slow

SMALL = {"preset": "sb3", "hidden": [16, 16], "minibatch_size": 8, "eval_episodes": 0}
GREEDY = {"epsilon_start": 0.0, "epsilon_end": 0.0}


class Repeating:
    """Stands in for a replay's generator, and gives every minibatch the same shares."""

    def __init__(self, rng):
        self.bit_generator, self.shares = rng.bit_generator, rng.random(SMALL["minibatch_size"])

    def random(self, count=None, out=None):
        out = np.empty(count) if out is None else out
        out.reshape(-1, len(self.shares))[:] = self.shares
        return out


@pytest.fixture
def no_chance(monkeypatch):
    """The two ways draw their random numbers in different portions."""
    generator = experience.generator
    monkeypatch.setattr(experience, "generator", lambda *seed: Repeating(generator(*seed)))
    monkeypatch.setattr(ActionSelector, "draw_noise", lambda *_: None)
    monkeypatch.setattr(Round, "draw_noise", lambda self: self._noise.fill(0.5))


def weights(run):
    return checkpoints.read(RunFolder(run).latest, "policy")["weights"]


@pytest.mark.parametrize(
    ("env", "settings"),
    [
        ("CartPole-v1", {"algo": "dqn", "target_every_steps": 10} | GREEDY),
        (
            "CartPole-v1",
            {"algo": "dqn", "double": True, "dueling": True, "n_step": 3, "stack": 2}
            | {"target_every_steps": 12, "target_tau": 0.5, "replay_steps": 100, "reward_scale": 3}
            | GREEDY,
        ),
        (walk, {"algo": "dqn", "rollout_length": 2, "update_every_steps": 3} | GREEDY),
        ("Pendulum-v1", {"algo": "sac", "max_episode_steps": 7, "n_step": 2}),
        (push, {"algo": "td3", "actor_every_updates": 3}),
    ],
)
def test_it_takes_the_same_steps_and_makes_the_same_updates(train, no_chance, env, settings):
    settings = SMALL | {"heatup_steps": 0, "learning_rate": 1e-2, "steps": 10**6} | settings

    def run(at_once):
        calls = iter(range(192 // at_once - 1, -1, -1))
        return train(env, callback=lambda _: next(calls) > 0, rollouts_at_once=at_once, **settings)

    runs = run(1), run(16)
    apart, joined = (run.summary for run in runs)
    assert apart["updates"] > 100
    for key in ("steps", "episodes", "updates"):
        assert joined[key] == apart[key]
    for name in ("Episode Length", "Training Reward"):
        np.testing.assert_allclose(column(runs[1].path, name), column(runs[0].path, name), 1e-3)
    np.testing.assert_allclose(weights(runs[1]), weights(runs[0]), atol=1e-3)


@pytest.mark.parametrize(("algo", "env"), [("dqn", walk), ("sac", push), ("td3", push)])
def test_it_learns_a_tiny_task(train, algo, env):
    run = train(
        env, algo=algo, steps=8000, learning_rate=3e-3, gamma=0.5, **SMALL | {"minibatch_size": 32}
    )
    assert greedy_score(run.path, env(), checkpoint="latest") > -4


@pytest.mark.parametrize(("algo", "env"), [("dqn", "CartPole-v1"), ("td3", "Pendulum-v1")])
def test_a_resumed_run_is_as_if_never_stopped(tmp_path, algo, env):
    def run(name, callback=None):
        given = SMALL | {"algo": algo, "steps": 1000}
        return briskrl.train(
            env, settings=given, out=tmp_path / name, callback=callback, quiet=True
        )

    whole = run("whole")
    assert 300 < run("parts", lambda progress: progress.steps < 300).summary["steps"] < 500
    parts = run("parts")
    assert rows(parts.path, timings=False) == rows(whole.path, timings=False)
    np.testing.assert_array_equal(weights(parts), weights(whole))


@pytest.mark.parametrize("fault", ["nan", "inf"])
def test_an_observation_that_is_not_finite_is_blamed_and_never_learned(train, tmp_path, fault):
    with pytest.raises(RunError, match=f"step 300 of its episode: element 0 .* is {fault}"):
        train(lambda: Faulty(fault, at=300), algo="dqn", **SMALL)
    saved = [x for path in tmp_path.rglob("*.safetensors") for x in load_file(path).values()]
    assert saved and not any(np.isnan(each).any() for each in saved)


def test_an_evaluation_within_a_rollout_changes_no_training(train):
    settings = SMALL | {"algo": "dqn", "steps": 1000, "heatup_steps": 0}
    off = train("CartPole-v1", **settings)
    on = train("CartPole-v1", **settings | {"eval_episodes": 1, "eval_every": 200})
    assert len(column(on.path, "Evaluation Reward")) > 2
    assert on.summary["updates"] == on.summary["steps"] // 4
    np.testing.assert_array_equal(weights(on), weights(off))
    held, steps = column(on.path, "ER #Transitions"), column(on.path, "Total steps")
    np.testing.assert_array_equal(held, steps)


@pytest.mark.parametrize(
    "change",
    [
        {"num_envs": 2},
        {"prioritized": True},
        {"hidden": [512, 512]},
        {"memory": "lstm"},
        {"value_bins": 11},
        {"normalize_values": True},
        {"idle_penalty": 0.1},
    ],
)
def test_a_run_that_is_not_plain_takes_its_rollouts_one_by_one(change):
    plain = {"algo": "dqn", "preset": "sb3"}
    assert rollouts_at_once(spec_for("CartPole-v1", **plain), Layout(1)) == 32
    assert rollouts_at_once(spec_for("CartPole-v1", **plain | change), Layout(1)) == 1
