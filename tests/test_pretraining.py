"""Starting from a trained policy, or from demonstrations."""

import shutil
from pathlib import Path

import minari
import numpy as np
import pytest
from minari.data_collector import EpisodeBuffer

import briskrl
from briskrl.algorithms import cloning
from briskrl.core.model import Minibatch, loss_checksum
from briskrl.run.plan.layout import Layout
from briskrl.run.train.demonstrations import as_rollout
from briskrl.storage import demonstrations
from helpers import TASKS, collect, column, greedy_score, rows, spec_for
from tasks import Counter, Masked, Quiz, Recall, Shop
from traps import Aim

BOX = {"actions": "box", "length": 5}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("algo", "env_args", "steps"),
    [("ppo", {"length": 5}, 12_000), ("dqn", {"length": 5}, 5000), ("sac", BOX, 8000)],
)
def test_a_policy_survives_its_first_updates(train, algo, env_args, steps):
    parent = train(Quiz, env_args=env_args, algo=algo, steps=steps, hidden=[24], stack=2)
    child = train(Quiz, env_args=env_args | {"length": 3}, init_from=parent, steps=4000, seed=1)
    assert child.summary["algo"] == algo and child.summary["updates"] > 0
    assert child.summary["init_from"]["run"] == str(parent.path)
    scores, before = column(child, "Training Reward"), column(parent, "Training Reward")[-100:]
    assert min(part.mean() for part in np.array_split(scores, 8)) > before.mean() - 0.12
    assert column(child, "Evaluation Reward")[0] > 0.85
    assert not briskrl.diagnose(child).findings


@pytest.mark.slow
def test_the_start_is_the_parents_policy_and_stays_the_best(train):
    parent = train("CartPole-v1", target=200)
    wrecking = {"learning_rate": 1, "warmup_steps": 1, "rollout_length": 64, "steps": 3000}
    child = train("CartPole-v1", init_from=parent, **wrecking)
    state = np.float32([0, 0.1, 0.02, -0.1])
    assert child.summary["best"]["steps"] == 0
    assert briskrl.load(child).value(state) == briskrl.load(parent).value(state)


@pytest.mark.slow
@pytest.mark.parametrize("out", ["cut", None])
def test_it_resumes_exactly_and_without_its_parent(train, out):
    parent = train("CartPole-v1", algo="dqn", steps=1500)
    job = {"init_from": parent, "steps": 3000, "quiet": True, "settings": {"workers": 0}}
    whole = briskrl.train("CartPole-v1", out="whole", **job)
    briskrl.train("CartPole-v1", out=out, callback=lambda now: now.steps < 1500, **job)
    shutil.rmtree(parent)
    resumed = briskrl.train("CartPole-v1", out=out, **job)
    assert resumed.summary["init_from"] and rows(resumed, timings=False) == rows(
        whole, timings=False
    )


@pytest.mark.parametrize(
    ("words", "difference"),
    [
        (["Acrobot-v1"], "observation's shape: [4] there, [6] here"),
        (["CartPole-v1", "--set=hidden=8"], "policy head's hidden: [64,64] there, [8] here"),
        (["CartPole-v1", "--algo=dqn"], "categorical there, epsilon_greedy here"),
        (["CartPole-v1", "--out=parent", "--overwrite"], "needs a new folder"),
        (["CartPole-v1", "--init-from=nowhere"], "no briskrl run in nowhere"),
    ],
)
def test_a_parent_that_does_not_fit_is_refused(cli, words, difference):
    cli("train", "CartPole-v1", "--steps=1", "--out=parent")
    status, _, errors = cli("train", "--init-from=parent", *words)
    assert status == 2 and difference in errors and [*Path().iterdir()] == [Path("parent")]


def record(env, act, episodes):
    """As the manual has it."""
    steps = []
    for seed in range(episodes):
        (seen, info), is_over = env.reset(seed=seed), False
        while not is_over:
            step = {"observations": np.copy(seen), "actions": act(env)}
            step |= {"action_masks": info["action_mask"]} if "action_mask" in info else {}
            seen, reward, terminated, truncated, info = env.step(step["actions"])
            step |= {"rewards": reward, "terminations": terminated, "truncations": truncated}
            steps.append(step | {"next_observations": np.copy(seen)})
            is_over = terminated or truncated
    return {key: np.array([step[key] for step in steps]) for key in steps[0]}


def answer(env):
    return np.array(env.unwrapped.answers[env.unwrapped.cue], env.action_space.dtype)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("env", "act", "settings"),
    [
        (Quiz, answer, {"algo": "dqn"}),
        (lambda: Quiz("image", "multi-discrete"), answer, {}),
        (lambda: Quiz(**BOX), answer, {"algo": "a2c"}),
        (lambda: Quiz(**BOX), answer, {"algo": "sac"}),
        (lambda: Quiz(**BOX), answer, {"algo": "td3", "num_envs": 1}),
        (Masked, lambda env: env.mask.nonzero()[0][-1] + 1, {}),
        (Recall, lambda env: env.bit, {"memory": "lstm"}),
    ],
)
def test_cloning_alone_gives_the_demonstrators_score(train, env, act, settings):
    np.savez("shown.npz", **record(env(), act, 40))
    run = train(env, demonstrations="shown.npz", steps=0, cloning_updates=250, **settings)
    assert run.steps == 0 and run.summary["best"]["mean"] > 0.9
    assert greedy_score(run, env()) > 0.9


@pytest.mark.slow
@pytest.mark.parametrize("env", [lambda: Quiz(actions="multi-discrete"), lambda: Quiz(**BOX), Shop])
def test_the_cloning_kernels_are_their_losses(env):
    run_spec = spec_for(env)
    rollout, _ = collect(run_spec)
    objective, found = cloning.objective_for(rollout), []
    assert hex(objective.loss_checksum) == hex(loss_checksum(type(objective)))
    for engine in ("compiled", "torch"):
        model = run_spec.agent(Layout(cores=1, engine=engine)).setup.model
        gradient = np.zeros_like(model.weights())
        signals = model.backward(objective, rollout, Minibatch(rollout.steps()[:50]), gradient)
        found.append(np.append(gradient, signals))
    np.testing.assert_allclose(*found, atol=1e-5)


def test_demonstrations_become_the_record_by_hand():
    np.savez(
        "shown.npz",
        Obs=[[1], [2], [3]],
        acts=[1, 0, 1],
        rewards=[[10], [20], [30]],
        terminals=[0, 1, 0],
        next_obs=[[2], [8], [9]],
    )
    run_spec = spec_for(Counter, reward_scale=0.1)
    steps = as_rollout(demonstrations.read("shown.npz", 10**6), run_spec)
    assert steps.observations[0].ravel().tolist() == [1, 2, 8, 3, 9]
    assert steps.reward.ravel().tolist() == [0, 1, 2, 0, 3]
    assert steps.episode_step.ravel().tolist() == [0, 1, 2, 0, 1]
    assert steps.last.ravel().tolist() == [0, 0, 1, 0, 1]
    assert steps.terminal.ravel().tolist() == [0, 0, 1, 0, 0]
    assert steps.action.ravel()[steps.steps()].tolist() == [1, 0, 1]


@pytest.mark.parametrize(
    ("flags", "ends", "terminations"),
    [
        ({"dones": "0111", "timeouts": "0101"}, "0111", "0010"),
        ({"terminals": "0111", "timeouts": "0101"}, "0111", "0010"),
        ({"terminals": "0110", "timeouts": "0101"}, "0111", "0110"),
        ({"terminations": "0101", "truncations": "0101"}, "0101", "0101"),
        ({"terminals": "0100", "dones": "0111"}, "0111", "0100"),
        ({"dones": "0101", "masks": "1010"}, "0101", "0101"),
        ({"dones": "0101", "masks": "1011"}, "0101", "0100"),  # 1 at a time limit
        ({"dones": "0101", "masks": "0101"}, "0101", "0101"),  # 0 at an episode's first step
        ({"masks": "1011"}, "0101", "0100"),
    ],
)
def test_each_convention_for_endings_is_read(flags, ends, terminations):
    arrays = {name: [float(flag) for flag in text] for name, text in flags.items()}
    np.savez("shown.npz", obs=np.zeros((4, 1)), acts=[0] * 4, **arrays)
    shown = demonstrations.read("shown.npz", 10**6)
    read = ["".join(str(int(flag)) for flag in each) for each in (shown.ends, shown.terminations)]
    assert read == [ends, terminations] and shown.masks is None


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_minari_datasets_flags_are_read_alike(monkeypatch, tmp_path):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    env = Counter()
    spaces = {"observation_space": env.observation_space, "action_space": env.action_space}

    def terminations(name, *flags):
        step = {"observations": np.zeros((2, 1), "f"), "actions": np.int64([0]), "rewards": [0.0]}
        episodes = [EpisodeBuffer(**step, terminations=[a], truncations=[b]) for a, b in flags]
        minari.create_dataset_from_buffers(name, episodes, **spaces)
        return demonstrations.read(name, 10**6).terminations.tolist()

    assert terminations("dones-v0", (True, True), (True, False)) == [False, True]
    assert terminations("apart-v0", (True, True), (False, True)) == [True, False]
    with pytest.raises(briskrl.InputError, match="row 0 of terminations is nan"):
        terminations("broken-v0", (np.nan, False))


@pytest.mark.slow
def test_cloning_shows_progress_and_keeps_to_the_seconds(cli, monkeypatch):
    monkeypatch.setattr("briskrl.run.train.demonstrations._FIRST_LINE", 0)
    np.savez("shown.npz", **record(Quiz(), answer, 40))
    job = ["train", f"{TASKS}:Quiz", "--demonstrations=shown.npz", "--set=workers=0"]
    cli(*job, "--steps=0", "--set=cloning_updates=1", "--out=compiles")
    status, said, _ = cli(*job, "--seconds=1.5", "--set=cloning_updates=200000", "--out=run")
    assert status == 0 and "Cloning: 1 of 200,000 updates" in said and "1.5 s ran out" in said
    assert "Stopped by seconds" in said and greedy_score("run", Quiz()) > 0.9


@pytest.mark.slow
@pytest.mark.parametrize("dropped", ["nothing", "next_observations"])
def test_the_replay_teaches_what_only_the_demonstrations_show(dropped):
    """They pay 1 for each of 3 steps, and time out. The live environment shows other states."""
    shown = record(Counter(terminate=False, truncate=True, constant=True), lambda env: 0, 300)
    shown["observations"] += 5
    shown["next_observations"] += 5
    np.savez("shown.npz", **{key: array for key, array in shown.items() if key != dropped})
    settings = {"gamma": 0.5, "cloning_updates": 0, "eval_episodes": 0, "workers": 0}
    job = {"demonstrations": "shown.npz", "out": "run", "algo": "dqn", "quiet": True}
    for steps in (0, 8000):
        run = briskrl.train(Counter, env_args={"reward": 0}, steps=steps, settings=settings, **job)
    assert briskrl.load(run).q_values([5])[0] == pytest.approx(2, rel=0.1)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_minari_dataset_is_cloned(train, monkeypatch, tmp_path):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "data"))
    env, cues = Quiz("nested"), np.arange(3)
    seen = {"z": np.full(4, 0.5, np.float32), "a": (np.ones(4, int), {"cue": np.arange(4) % 3})}
    episode = EpisodeBuffer(
        observations=seen,
        actions=np.take(env.answers, cues),
        rewards=[1.0] * 3,
        terminations=list(cues == 2),
        truncations=[False] * 3,
    )
    spaces = {"observation_space": env.observation_space, "action_space": env.action_space}
    minari.create_dataset_from_buffers("quiz/expert-v0", [episode] * 2, **spaces)
    job = {"env_args": {"observations": "nested"}, "steps": 0, "cloning_updates": 200}
    for name in ("quiz/expert-v0", tmp_path / "data/quiz/expert-v0"):
        assert train(Quiz, demonstrations=name, **job).summary["best"]["mean"] == 1
    with pytest.raises(briskrl.InputError, match="doesn't fit"):
        train(Aim, demonstrations="quiz/expert-v0")


GOOD = {"observations": np.zeros((3, 4)), "actions": [0, 1, 0]}


@pytest.mark.parametrize(
    ("arrays", "words", "cause"),
    [
        ({"observations": np.zeros((4, 4))}, [], "4 observations and 3 actions"),
        ({"observations": np.zeros((3, 5))}, [], "has shape (5,)"),
        ({"observations": np.full((3, 4), np.nan)}, [], "observation 0 is not finite"),
        ({"observations": np.array([{}, {}, {}])}, [], "not an array of numbers"),
        ({"actions": [0, 2, 0]}, [], "action 1 is 2"),
        ({"actions": [0, 0.5, 0]}, [], "action 1 is 0.5"),
        ({"action_masks": [[1, 0]] * 3}, [], "action 1 is one that its mask forbids"),
        ({"masks": np.ones((3, 3))}, [], "`masks`), the action mask has 3 entries"),
        ({"terminations": [0, np.nan, 1]}, [], "row 1 of terminations is nan"),
        ({"timeouts": [0, 0, 1e9]}, [], "row 2 of timeouts is 1000000000.0"),
        ({"masks": [np.nan, 1, 0]}, [], "row 0 of masks is nan"),
        ({"obs": np.zeros((3, 4))}, [], "observations twice"),
        ({}, ["--set=stack=2"], "needs terminations"),
        ({}, ["--algo=dfp"], "dfp can't learn from"),
        ({}, ["--demonstrations=other.npz"], "no .npz file"),
        ({}, ["--demonstrations=none", "--steps=0"], "at least 1"),
    ],
)
def test_bad_demonstrations_are_refused(cli, arrays, words, cause):
    np.savez("shown.npz", **GOOD | arrays)
    status, _, errors = cli("train", "CartPole-v1", "--demonstrations=shown.npz", *words)
    assert status == 2 and cause in errors and not Path("runs").exists()
