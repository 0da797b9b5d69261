"""Each algorithm learns tiny tasks, on every kind of space, with default settings."""

import pytest
import torch

import briskrl
from helpers import TASKS, column, greedy_score
from tasks import ANSWERS, CUES, Corridor, Masked, Quiz, Recall

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("observations", CUES)
def test_ppo_learns_from_any_observation(train, observations):
    run = train(Quiz, env_args={"observations": observations}, steps=5000)
    assert greedy_score(run, Quiz(observations)) == 1
    assert run.summary["engine"] == "compiled"


@pytest.mark.parametrize("algo", ["ppo", "a2c"])
@pytest.mark.parametrize("actions", ANSWERS)
def test_learns_any_action(train, algo, actions):
    run = train(Quiz, env_args={"actions": actions}, algo=algo, steps=25_000)
    assert greedy_score(run, Quiz(actions=actions), checkpoint="latest") > 0.9


@pytest.mark.parametrize(
    "settings",
    [
        {"algo": "a2c", "engine": "torch"},
        {"objective": "kl", "engine": "torch"},
        {"preset": "sb3"},
        {"preset": "paper"},
        {"algo": "a2c", "preset": "sb3"},
        {"algo": "a2c", "preset": "paper", "steps": 40_000},
    ],
    ids=str,
)
def test_other_engines_and_presets_learn(train, settings):
    assert greedy_score(train(Quiz, **{"steps": 4000} | settings), Quiz()) == 1


@pytest.mark.parametrize("algo", ["ppo", "a2c"])
def test_a_sparse_reward_beats_a_near_one_and_stays_learned(train, algo):
    run = train(Corridor, algo=algo, steps=40_000)
    assert column(run, "Training Reward")[-2000:].mean() > 0.95


def test_impala_network_learns(train):
    run = train(Quiz, env_args={"observations": "image"}, network="impala", steps=2500)
    assert greedy_score(run, Quiz("image"), episodes=12) == 1


@pytest.mark.parametrize(
    ("source", "settings"),
    [
        ("info", {}),
        ("observation", {"algo": "a2c"}),
        (
            "method",
            {"memory": "lstm", "stack": 2, "reward_scale": 10, "reward_clip": 2, "epochs": 3},
        ),
    ],
)
def test_masks_hold(train, source, settings):
    run = train(Masked, env_args={"source": source}, steps=12_000, **settings)
    assert greedy_score(run, Masked(source)) > 0.9


@pytest.mark.parametrize(
    ("settings", "solves"),
    [
        ({}, False),
        ({"stack": 6}, True),
        ({"memory": "lstm", "epochs": 4}, True),
        ({"memory": "lstm", "algo": "a2c"}, True),
    ],
    ids=["mlp", "stack", "ppo lstm", "a2c lstm"],
)
def test_recall_needs_memory(train, settings, solves):
    run = train(Recall, steps=20_000, eval_every=5000, **settings)
    score = greedy_score(run, Recall(), episodes=100)
    assert score >= 0.95 if solves else 0.3 < score < 0.7
    assert (column(run, "Success Rate") == column(run, "Evaluation Reward")).all()


def encoder(shape):
    return torch.nn.Sequential(
        torch.nn.Linear(shape[0], 16), torch.nn.LayerNorm(16), torch.nn.Tanh()
    )


def test_custom_encoder_trains_on_workers_and_is_handed_over_again(train, cli):
    run = train(Quiz, encoder=encoder, workers=1, steps=4000)
    assert greedy_score(run, Quiz(), encoder=encoder) == 1
    with pytest.raises(briskrl.InputError, match="encoder="):
        briskrl.load(run)
    with pytest.raises(briskrl.InputError, match="encoder that was trained"):
        briskrl.load(run, encoder=lambda shape: torch.nn.Linear(3, 5))
    status, out, _ = cli(
        "eval", run.path, "--env", f"{TASKS}:Quiz", "--encoder", f"{__file__}:encoder"
    )
    assert status == 0 and "Mean 1.00" in out


def test_custom_encoder_keeps_its_buffers(train):
    layers = (torch.nn.Conv2d(3, 4, 5, 5), torch.nn.BatchNorm2d(4), torch.nn.Flatten())
    normed = torch.nn.Sequential(*layers)
    run = train(Quiz, env_args={"observations": "image"}, encoder=normed, steps=4000)
    assert greedy_score(run, Quiz("image"), encoder=normed) == 1
