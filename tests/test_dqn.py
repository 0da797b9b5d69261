"""DQN: its targets, both engines' gradients, its periods, its log, and that it learns."""

import copy
from types import SimpleNamespace as Stub

import numpy as np
import pytest
import torch

import briskrl
from briskrl.algorithms.q_learning.objective import TDObjective, duel
from briskrl.algorithms.q_learning.targets import bootstrap
from briskrl.run.plan import prepare
from briskrl.run.plan.layout import Layout
from briskrl.storage import checkpoints
from briskrl.storage.folder import RunFolder
from helpers import collect, column, greedy_score, python, rows, spec_for
from tasks import CUES, Corridor, Counter, Masked, Quiz, Recall, three_legal


def test_bootstrap_by_hand():
    def target(chooser, judge, mask):
        result, values = np.zeros(1, "float32"), np.float32([[chooser], [judge]])
        sums = np.array([[[1]], [[0.5]]])
        bootstrap(*values, np.array([mask], bool), np.array([0]), *sums, False, 0.0, result)
        return result[0]

    assert target([9, 1, 2], [9, 1, 2], [0, 1, 1]) == 1 + 2 / 2
    assert target([0, 5, 3], [9, 1, 2], [1, 1, 1]) == 1 + 1 / 2  # double Q
    assert target([7, 1, 3], [9, 1, 2], [0, 1, 1]) == 1 + 2 / 2


@pytest.mark.parametrize(("mask", "kept"), [([0, 1], [0, 1]), ([0, 0], [1, 1]), ([], [1, 1])])
def test_the_mask_at_a_time_limit_is_kept_for_the_bootstrap(mask, kept):
    class Limited(Counter):
        def action_masks(self):
            return mask if self.count == self.length else [1, 0]

    arguments = {"terminate": False, "truncate": True}
    rollout, _ = collect(spec_for(Limited, arguments, algo="dqn"))
    assert (rollout.mask[rollout.last] == kept).all() and rollout.last.any()


def test_a_random_move_is_held():
    rollout, _ = collect(spec_for(Counter, {"length": 99}, algo="dqn", epsilon_hold=8))
    held = rollout.action[:32].reshape(4, 8, -1)
    assert (held == held[:, :1]).all() and 0 < held.mean() < 1


@pytest.mark.slow
def test_a_target_that_needs_long_episodes_is_noticed(train):
    class Tightrope(Counter):
        def step(self, action):
            observation, reward, _, truncated, info = super().step(action)
            return observation, reward * action, not action, truncated, info

    arguments = {"length": 2100, "constant": True, "truncate": True}
    limits = {
        "target": 2100,
        "steps": 400_000,
        "horizon": 10_000,
        "update_every_steps": 64,
        "epsilon_end": 0.5,
    }
    assert train(Tightrope, env_args=arguments, algo="dqn", **limits).stopped_by == "target"


def test_dueling_and_losses_by_hand():
    assert duel(np.float32([[1, 2, 6, 10]])).tolist() == [[8, 9, 13]]
    q = torch.tensor([[9, 1.5], [-2, 9]])  # the errors of actions 1 and 0 are 0.5 and -3
    batch = Stub(rows=slice(2), output=lambda head: q, take=torch.tensor, send=torch.tensor)
    batch.keep = lambda tensor, out: None
    given = {"action": [[1], [0]], "target": [1, 1], "weight": [0.5, 0.25], "errors": []}
    for huber, second in ((True, 2.5), (False, 4.5)):
        loss, mean_q = TDObjective(**given, huber=huber, dueling=False).loss(batch)
        assert (loss, mean_q) == (0.5 * 0.125 + 0.25 * second, -0.25)


def filled(env, env_args, layout, **settings):
    """A DQN that has stored one rollout, and is due to make one update from it."""
    fixed = {"num_envs": 2, "rollout_length": 30, "replay_steps": 200, "heatup_steps": 0}
    run_spec = spec_for(env, env_args, algo="dqn", **fixed | {"update_every_steps": 40} | settings)
    rollout, _ = collect(run_spec)
    algorithm = run_spec.agent(layout)
    algorithm.store.add(rollout)
    state, rng = copy.deepcopy(algorithm.state()), np.random.default_rng(0)
    for name in ("weights", "target"):
        weights = state["engine"][name]
        weights += rng.normal(0, 30 / len(weights) ** 0.6, len(weights)).astype("float32")
    algorithm.restore(state)
    return algorithm, rollout, state


@pytest.mark.slow
@pytest.mark.parametrize(
    ("env", "env_args", "settings"),
    [
        (Masked, {}, {"double": False, "dueling": False, "n_step": 1, "loss": "squared"}),
        (Masked, {}, {"prioritized": True, "stack": 2, "update_every_steps": 15}),
        (Masked, {}, {"update_every_steps": 5}),
        (Masked, {}, {"munchausen": 0.9, "rescale_values": True, "layer_norm": True}),
        (Masked, {}, {"update_every_steps": 5, "double": False, "dueling": False}),
        (Masked, {}, {"update_every_steps": 5, "double": False}),
        (Quiz, {"observations": "image", "length": 9}, {"minibatch_size": 40}),
        (Masked, {}, {"value_bins": 16, "value_range": 4, "prioritized": True, "munchausen": 0.9}),
        (Masked, {}, {"value_bins": 9, "dueling": False, "rescale_values": True}),
        (Recall, {}, {"memory": "lstm", "memory_size": 6, "munchausen": 0.9, "burn_in": 2}),
        (
            Quiz,
            {"observations": "image", "length": 9},
            {"minibatch_size": 40, "layer_norm": True, "memory": "lstm"},
        ),
    ],
)
@pytest.mark.parametrize("device", ["cpu", "cpu:0", "cuda"])
def test_compiled_q_update_equals_autograd(env, env_args, settings, device):
    if device == "cuda" and not torch.cuda.is_available():
        pytest.skip("needs a GPU")
    settings = settings | {"target_every_steps": 20, "target_tau": 0.3, "learning_rate": 1e-4}
    results = []
    for layout in (Layout(2, "compiled", threads=2), Layout(1, "torch", device)):
        algorithm, rollout, _ = filled(env, env_args, layout, **settings)
        signals, state = algorithm.learn(rollout, 0), algorithm.state()
        priorities = algorithm.store.replay.state()["priorities"]
        results.append(state["engine"] | {"signals": signals, "p": priorities})
    assert len(results[0]["signals"]) and results[0]["moments"].any()
    for name, ours in results[0].items():
        np.testing.assert_allclose(ours, results[1][name], rtol=2e-3, atol=5e-6, err_msg=name)


@pytest.mark.parametrize("double", [False, True])
def test_the_loss_equals_a_slow_references(double):
    settings = {"hidden": [], "dueling": False, "n_step": 2, "gamma": 0.9, "loss": "squared"}
    settings |= {"normalize_observations": False, "normalize_values": False, "double": double}
    algorithm, r, state = filled(Masked, {}, Layout(1), minibatch_size=60_000, **settings)

    def q(name, t, b):
        weights = state["engine"][name]
        return weights[:36].reshape(6, 6) @ r.observations[0][t, b] + weights[36:]

    losses = []
    for t, b in np.argwhere(~r.last[:-1]):
        end = t + 1 if r.last[t + 1, b] or t + 1 == r.length else t + 2
        target = sum(0.9**k * reward for k, reward in enumerate(r.reward[t + 1 : end + 1, b]))
        if not r.terminal[end, b]:
            rated = np.where(r.mask[end, b], q("weights" if double else "target", end, b), -np.inf)
            target += 0.9 ** (end - t) * q("target", end, b)[rated.argmax()]
        losses.append(0.5 * (q("weights", t, b)[int(r.action[t, b, 0])] - target) ** 2)
    assert algorithm.learn(r, 0)[0, 0] == pytest.approx(np.mean(losses), rel=0.02)


def test_a_soft_target_moves_by_tau_each_period():
    settings = {"target_every_steps": 20, "target_tau": 0.25, "update_every_steps": 1000}
    algorithm, rollout, before = filled(Masked, {}, Layout(1), **settings)
    algorithm.learn(rollout, 0)  # 48 steps, so two periods
    online, target = before["engine"]["weights"], before["engine"]["target"]
    expected = online + 0.75**2 * (target - online)
    np.testing.assert_allclose(algorithm.state()["engine"]["target"], expected, atol=1e-6)


def test_without_its_replay_a_restored_dqn_refills_first():
    algorithm, rollout, state = filled(Masked, {}, Layout(1), heatup_steps=60)
    algorithm.restore(state | {"counts": [1000, 23, 3]})
    algorithm.store.refill()
    updates = []
    for _ in range(3):
        algorithm.store.add(rollout)
        updates.append(len(algorithm.learn(rollout, 0)))
    assert updates == [0, 1, 1]


@pytest.mark.slow
@pytest.mark.parametrize("num_envs", [1, 4])
def test_periods_do_not_shift_with_the_environments(train, num_envs):
    periods = {"target_every_steps": 501, "update_every_steps": 10, "heatup_steps": 0}
    run = train(Counter, algo="dqn", steps=10_020, num_envs=num_envs, rollout_length=4, **periods)
    assert (run.steps, run.summary["updates"]) == (10_020, 1002)
    assert checkpoints.read(RunFolder(run).latest)["algorithm"]["counts"][2] == 20
    assert column(run, "Update Target Network").sum() == 20


def test_the_log_shows_heatup_replay_and_epsilon(train):
    schedule = {"heatup_steps": 300, "epsilon_steps": 1000, "epsilon_end": 0.05}
    run = train(Counter, algo="dqn", steps=2000, num_envs=1, replay_steps=800, **schedule)
    steps, episodes = column(run, "Total steps"), column(run, "Episode #")
    np.testing.assert_array_equal(column(run, "In Heatup"), steps <= 300)
    np.testing.assert_allclose(column(run, "Epsilon"), np.interp(steps, [300, 1300], [1, 0.05]))
    np.testing.assert_allclose(column(run, "ER #Transitions"), steps.clip(0, 600), atol=1)
    np.testing.assert_array_equal(column(run, "ER #Episodes"), episodes.clip(0, 200))
    assert not any(row["Q/Mean"] or int(row["Training Iter"]) for row in rows(run)[:100])
    assert (column(run, "Q/Max") >= column(run, "Q/Min")).all()


@pytest.mark.slow
@pytest.mark.parametrize(("terminate", "value"), [(False, 10), (True, 1 / (1 - 0.9 * 0.8))])
def test_a_time_limit_is_bootstrapped(train, terminate, value):
    arguments = {"length": 5, "constant": True, "terminate": terminate, "truncate": True}
    settings = {"gamma": 0.9, "n_step": 1, "target_every_steps": 100}
    run = train(Counter, env_args=arguments, algo="dqn", steps=8000, **settings)
    assert column(run, "Q/Mean")[-10:].mean() == pytest.approx(value, rel=0.05)


@pytest.mark.slow
def test_random_moves_are_legal_and_even():
    run_spec = spec_for(
        three_legal, algo="dqn", num_envs=10, rollout_length=1000, hidden=[], dueling=False
    )
    weights = np.zeros(2 * 2000, np.float32)
    weights[2000 + np.array([700, 5])] = 1, 9
    parameters = run_spec.agent(Layout(1)).parameters() | {"weights": weights, "epsilon": 0.3}
    actions, counts = np.unique(
        collect(run_spec, parameters=parameters)[0].action, return_counts=True
    )
    assert actions.tolist() == [3, 700, 1999]
    np.testing.assert_allclose(counts / counts.sum(), [0.1, 0.8, 0.1], atol=0.015)


@pytest.mark.slow
@pytest.mark.parametrize("observations", CUES)
def test_dqn_learns_from_any_observation(train, observations):
    run = train(Quiz, env_args={"observations": observations}, algo="dqn", steps=2500)
    assert greedy_score(run, Quiz(observations), episodes=12) == 1


@pytest.mark.slow
@pytest.mark.parametrize(
    "settings",
    [
        {"engine": "torch", "prioritized": True, "target_tau": 0.05, "target_every_steps": 8},
        {"preset": "sb3", "target_every_steps": 500},
        {"preset": "paper", "heatup_steps": 500, "target_every_steps": 500},
    ],
    ids=["torch", "sb3", "paper"],
)
def test_dqn_learns_with_masks(train, settings):
    run = train(Masked, algo="dqn", steps=5000, **settings)
    assert greedy_score(run, Masked(), checkpoint="latest") > 0.9


def test_dqn_finds_the_far_reward_and_stops_on_greedy_episodes(train):
    run = train(Corridor, algo="dqn", steps=60_000, target=0.99, epsilon_end=0.5)
    assert run.stopped_by == "target" and run.summary["best"]["scores"] == [1] * 16
    assert run.summary["recent_mean"] < 0.99
    assert greedy_score(run, Corridor(), episodes=1) == 1


@pytest.mark.slow
def test_dqn_with_memory_recalls(train):
    run = train(Recall, algo="dqn", memory="lstm", prioritized=True, steps=5000)
    assert greedy_score(run, Recall(), checkpoint="latest") == 1


@pytest.mark.slow
def test_workers_change_no_dqn_episode_and_it_needs_no_torch(train):
    inline, spread = (train("CartPole-v1", algo="dqn", steps=3000, workers=w) for w in (0, 1))
    assert rows(inline, timings=False) == rows(spread, timings=False)
    code = "import sys, briskrl; briskrl.train('CartPole-v1', algo='dqn', steps=1200, quiet=True)"
    assert python(f"{code}; print('torch' in sys.modules)") == "False\n"


@pytest.mark.slow
def test_a_replay_that_cannot_fit_is_refused_with_one_that_can(train, monkeypatch, tmp_path):
    monkeypatch.setattr(prepare, "usable_memory", lambda: 2 * 10**9)
    job = {"algo": "dqn", "preset": "paper", "steps": 4, "eval_episodes": 0}
    with pytest.raises(briskrl.InputError, match=r"needs 7\.1 GB.* 2\.0 GB is usable") as refusal:
        train("PongNoFrameskip-v4", **job)
    assert not list(tmp_path.iterdir())
    largest = int(str(refusal.value).rpartition("=")[2])
    with pytest.raises(briskrl.InputError, match="largest that fits"):
        train("PongNoFrameskip-v4", **job, replay_steps=largest + 1)
    run = train("PongNoFrameskip-v4", **job, replay_steps=largest)
    assert (RunFolder(run).latest).stat().st_size < 50e6


@pytest.mark.parametrize(
    ("env", "settings", "message"),
    [
        ("Pendulum-v1", {}, "continuous: .* Use --algo ppo, a2c"),
        (Quiz, {"env_args": {"actions": "multi-discrete"}}, "4 parts: .* Use --algo ppo, a2c"),
        (Quiz, {"replay_steps": 10}, "replay_steps is 10, too few"),
        (Quiz, {"epsilon_hold": 99}, "at most rollout_length"),
        (Quiz, {"clip": 0.1}, "clip is a setting of ppo, not dqn"),
    ],
)
def test_what_dqn_cannot_do_is_refused(train, tmp_path, env, settings, message):
    with pytest.raises(briskrl.InputError, match=message):
        train(env, algo="dqn", **settings)
    assert not list(tmp_path.iterdir())
