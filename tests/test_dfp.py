"""Direct Future Prediction."""

import copy
import json

import numpy as np
import pytest
import torch

import briskrl
from briskrl.algorithms.dfp.algorithm import changes
from briskrl.algorithms.dfp.goals import utilities
from briskrl.replay.buffer import Window
from briskrl.run.plan.layout import Layout
from helpers import TASKS, collect, column, greedy_score, rows, spec_for
from tasks import Corridor, Counter, Masked, Orchard, Quiz

SMALL = {"algo": "dfp", "num_envs": 1, "rollout_length": 30, "replay_steps": 200, "heatup_steps": 0}


def stored(env, env_args=None, layout=None, **settings):
    run_spec = spec_for(env, env_args, **SMALL | settings)
    rollout, _ = collect(run_spec, "torch" if run_spec.policy.network != "mlp" else "compiled")
    algorithm = run_spec.agent(layout or Layout(1))
    algorithm.store.add(rollout)
    return algorithm, rollout


@pytest.mark.slow
@pytest.mark.parametrize(
    ("terminate", "held", "known"),
    [(True, False, 2), (False, False, 2), (False, True, 2), (True, True, 3)],
)
def test_offsets_past_the_end_are_masked(terminate, held, known):
    """From the second of 4 steps, the count rises by 1 and 2; and by 3 in all, before offset 4."""
    ending = {"length": 4, "terminate": terminate, "truncate": not terminate}
    algorithm, _ = stored(Counter, ending, measurements="count", offsets=[1], time_weights=[1])
    replay = algorithm.store.replay
    windows = replay.sample(200, Window(0, 1, 4), 0.0)
    change, is_known = changes(replay, windows, np.array([1, 2, 4]), np.array([held]))
    second = (replay.episode_step.take(windows.starts) == 1) & (windows.starts < 25)
    assert second.any()
    assert (change[second, :, 0] == [1, 2, 3]).all()
    assert (is_known[second, :, 0] == (np.arange(3) < known)).all()


def test_a_measurement_that_reset_leaves_out_is_masked_there():
    algorithm, _ = stored(Counter, {"length": 1000}, measurements="count")
    windows = algorithm.store.replay.sample(500, Window(0, 1, 1), 0.0)
    change, is_known = changes(algorithm.store.replay, windows, np.array([1]), np.array([True]))
    assert (is_known.ravel() == (windows.starts > 0)).all() and (change == is_known).all()


@pytest.mark.slow
def test_targets_are_divided_by_the_scales():
    """Rewards of 60 change the sum by 60 and 120, which a scale of 30 makes 2 and 4."""
    settings = {"offsets": [1, 2], "time_weights": [0, 1], "measurement_scales": [30]}
    settings |= {"update_every_steps": 30, "minibatch_size": 60_000}
    algorithm, rollout = stored(Counter, {"length": 1000, "reward": 60}, **settings)
    algorithm.parameters()["weights"][:] = 0
    # The newest of the 30 steps has no second offset yet.
    assert algorithm.learn(rollout, 0)[0, 0] == pytest.approx(4 + 16 * 29 / 30, rel=0.005)


def test_a_scale_is_the_size_of_the_changes_and_then_stays():
    settings = {"offsets": [1], "time_weights": [1], "update_every_steps": 10}
    algorithm, rollout = stored(Counter, {"length": 1000, "reward": -250}, **settings)
    algorithm.learn(rollout, 0)
    assert algorithm.learner.scales.tolist() == [250]
    rollout.columns["measurement"][:] *= 2
    algorithm.store.add(rollout)
    assert len(algorithm.learn(rollout, 30)) and algorithm.learner.scales.tolist() == [250]


def test_utilities_weigh_offsets_and_measurements():
    predicted = np.float32([[[[1, 2], [3, 4]], [[0, 0], [-1, 6]]]]).reshape(1, -1)
    worth = utilities(predicted, np.float32([[2, -1]]), (0.5, 1.0))
    assert worth.tolist() == [[0.5 * (2 - 2) + (6 - 4), -2 - 6]]


def test_epsilon_is_the_authors():
    s = spec_for(Counter, algo="dfp", preset="paper").settings
    for updates in (0, 150_000, 820_000):
        ours = s.algorithm.epsilon_at(64 * updates, s.run.horizon)
        assert ours == pytest.approx(0.02 + 145_000 / (updates + 150_000), abs=1e-3)


def test_the_papers_network_has_its_sizes():
    from briskrl.engines import encoders
    from briskrl.engines.torch.modules import sequential

    image = sequential(encoders.dfp((1, 84, 84)))
    assert (image[-2].in_features, image(torch.zeros(1, 1, 84, 84)).shape) == (7744, (1, 512))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("env", "env_args", "settings"),
    [
        (Orchard, {"length": 9}, {"measurements": "apples,pears", "random_goals": "signed"}),
        (Quiz, {"observations": "image", "length": 9}, {}),
        (Quiz, {"observations": "image and vector", "length": 9}, {"random_goals": "signed"}),
    ],
)
@pytest.mark.parametrize("device", ["cpu", "cpu:0", "cuda"])
def test_compiled_update_equals_autograd(env, env_args, settings, device):
    if device == "cuda" and not torch.cuda.is_available():
        pytest.skip("needs a GPU")
    settings, results = settings | {"update_every_steps": 10, "learning_rate": 1e-4}, []
    for layout in (Layout(1, "compiled"), Layout(1, "torch", device)):
        algorithm, rollout = stored(env, env_args, layout, **settings)
        state = copy.deepcopy(algorithm.state())
        weights = state["engine"]["weights"]
        weights += np.random.default_rng(0).normal(0, 0.02, len(weights)).astype("float32")
        algorithm.restore(state)
        results.append({"signals": algorithm.learn(rollout, 0)} | algorithm.state()["engine"])
    assert len(results[0]["signals"]) == 2
    for name, ours in results[0].items():
        np.testing.assert_allclose(ours, results[1][name], rtol=2e-3, atol=2e-5, err_msg=name)


@pytest.mark.slow
@pytest.mark.parametrize("env", [Masked, Corridor])
def test_it_learns_from_the_accumulated_reward(train, env):
    run = train(env, algo="dfp", steps=25_000)
    assert greedy_score(run, env(), checkpoint="latest") > 0.9
    np.testing.assert_allclose(column(run, "Info/reward"), column(run, "Training Reward"))


def harvest(run, env, goal):
    policy, (observation, _) = briskrl.load(run, checkpoint="latest"), env.reset()
    for _ in range(env.length):
        observation, *_ = env.step(policy.act(observation, goal=goal))
    return env.fruit


@pytest.mark.slow
@pytest.mark.parametrize("where", ["info", "observation"])
def test_the_goal_changes_without_retraining(train, cli, where):
    named = {"goal": "Apples=1,pears=0"} if where == "info" else {}
    settings = {"algo": "dfp", "steps": 30_000, "random_goals": "signed"} | named
    run = train(f"{TASKS}:Orchard", env_args={"where": where}, **settings)
    assert harvest(run, Orchard(where), {"apples": 1})["apples"] > 30
    assert harvest(run, Orchard(where), {"pears": 1})["pears"] > 30
    words = ("eval", run.path, "--env", f"{TASKS}:Orchard", "--checkpoint", "latest", "--json")
    result = json.loads(cli(*words, "--goal", "pears=1", "--goal", "apples=-0.5")[1])
    assert result["goal"] == {"apples": -0.5, "pears": 1} and result["final"]["pears"] > 30
    status, _, error = cli(*words, "--goal", "peers=1")
    assert status == 2 and "Did you mean 'pears'" in error


def test_episodes_have_coachs_columns(train):
    run = train(Orchard, algo="dfp", steps=4000, goal={"apples": 1}, heatup_steps=1000)
    first, *_, last = rows(run)
    assert (first["In Heatup"], first["Epsilon"], first["Loss/Mean"]) == ("1", "1", "")
    assert last["In Heatup"] == last["Update Target Network"] == "0"
    assert float(last["Epsilon"]) < 0.1 and int(last["ER #Transitions"]) == int(last["Total steps"])
    assert 0 < float(last["Info/apples"]) <= 39
    assert all(len(column(run, f"{s}/Stdev")) for s in ("Learning Rate", "Grads (unclipped)"))


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"measurements": "aples"}, "Did you mean 'apples'"),
        ({"measurements": "apples", "goal": "pears=1"}, "unknown measurement 'pears'"),
        ({"goal": "apples"}, "NAME=WEIGHT"),
        ({"goal": "apples=lots"}, "weight for apples"),
        ({"goal": "apples=0"}, "needs a weight"),
        ({"measurement_scales": [1, 2]}, "a number for each of: reward"),
        ({"offsets": [1, 2]}, "time_weights"),
        ({"offsets": [2, 1], "time_weights": [1, 1]}, "must rise"),
        ({"memory": "lstm"}, "no memory"),
        ({"gamma": 0.9}, "not dfp"),
    ],
)
def test_bad_settings_are_named(train, tmp_path, settings, cause):
    with pytest.raises(briskrl.InputError, match=cause):
        train(Orchard, algo="dfp", **settings)
    assert not list(tmp_path.iterdir())


def test_only_dfp_takes_a_goal(train):
    with pytest.raises(briskrl.InputError, match="only a dfp policy"):
        briskrl.load(train(Orchard, steps=10)).act(2, goal={"apples": 1})
