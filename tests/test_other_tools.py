"""Other tools' files and names."""

import json
from pathlib import Path

import pytest

from briskrl.insight import table
from briskrl.settings import files
from briskrl.settings.resolve import Request
from helpers import column, rows

NEWER = """
general_cfg:
  algo_name: {algo}
  env_name: gym
  mp_backend: ray
  n_interactors: 2
  max_episode: 12
  max_step: 15
algo_cfg:
  gamma: 0.9
  {keys}
env_cfg:
  id: CartPole-v1
  render_mode: human
  sutton_barto_reward: true
  wrappers:
    - wrapper_name: MultiHeadObsWrapper
    - wrapper_name: TheirOwnReward
"""
LAYERS = "[{layer_type: Linear, layer_size: [24], activation: Tanh}]"
OLDER_LAYERS = "[{layer_type: linear, layer_dim: [n_states, 24], activation: relu}, "
OLDER_LAYERS += "{layer_type: linear, layer_dim: [24, n_actions], activation: none}]"


@pytest.mark.parametrize(
    ("algo", "keys", "expected"),
    [
        (
            "PPO",
            f"batch_size: 40\n  lr: 0.002\n  branch_layers: [{{name: state, layers: {LAYERS}}}]",
            {"rollout_length": 20, "learning_rate": 0.002, "hidden": (24,), "activation": "tanh"},
        ),
        (
            "PPO",
            "update_freq: 30\n  actor_lr: 0.005",
            {"rollout_length": 15, "learning_rate": 0.005},
        ),
        (
            "A2C",
            f"update_freq: 20\n  critic_layers: {LAYERS}",
            {"algo": "a2c", "value_hidden": (24,)},
        ),
        (
            "DoubleDQN",
            f"value_layers: {OLDER_LAYERS}\n  batch_size: 8\n  epsilon_decay: 40",
            {
                "double": True,
                "dueling": False,
                "hidden": (24,),
                "minibatch_size": 8,
                "epsilon_steps": 80,
            },
        ),
        (
            "PER_DQN",
            "per_alpha: 0.7\n  learn_frequency: 3\n  target_update: 5",
            {"prioritized": True, "priority_exponent": 0.7, "target_every_steps": 15},
        ),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 10 else "",
)
def test_joyrls_newer_layout_trains(cli, algo, keys, expected):
    Path("joy.yaml").write_text(NEWER.format(algo=algo, keys=keys))
    settings = Request([files.read("joy.yaml").layer]).resolve("CartPole-v1", []).flat()
    assert {key: settings[key] for key in expected} == expected and settings["gamma"] == 0.9
    status, said, _ = cli("train", "--config=joy.yaml", "--out=run")
    assert status == 0 and "not applied: the wrappers TheirOwnReward" in said
    assert "no effect: mp_backend" in said and len(rows("run")) >= 12
    assert (
        column("run", "Episode Length").max() <= 15 and column("run", "Training Reward").max() <= 0
    )


def test_a_joyrl_file_with_no_limit_or_a_retired_id_still_ends():
    text = NEWER.format(algo="PPO", keys="reward_threshold: 200").replace(
        "episode: 12", "episode: -1"
    )
    Path("joy.yaml").write_text(text.replace("CartPole-v1", "LunarLander-v2"))
    config = files.read("joy.yaml")
    request = Request([config.layer])
    limits = request.resolve("env", []).limits
    assert request.env == "LunarLander-v3" and limits.target == 200 and limits.steps
    assert any("no longer has LunarLander-v2" in note for note in config.notes)


@pytest.mark.parametrize(
    ("word", "message"),
    [
        ("--config=ppo.yml", "RL Baselines3 Zoo's hyperparameters"),
        ("--config=noisy.yaml", "algo_name is NoisyDQN"),
        ("--set=ent_coef=0", "set by entropy_weight"),
        ("--set=target_kl=0.01", "set by kl_limit. It lowers the learning rate"),
        ("--set=n_steps=3", "set by rollout_length"),
        ("--set=n_steps=3 --algo=dqn", "set by n_step."),
        ("--set=gradient_steps=2 --algo=dqn", "divided by gradient_steps"),
        ("--set=env_wrapper=a.B", "name a function that makes it"),
        ("--set=sde_sample_freq=4", "unknown setting 'sde_sample_freq'.\n"),
    ],
)
def test_another_tools_file_or_name_is_recognised(cli, word, message):
    Path("ppo.yml").write_text("atari: &base\n  n_timesteps: !!float 1e7\nPong:\n  <<: *base\n")
    Path("noisy.yaml").write_text(NEWER.format(algo="NoisyDQN", keys=""))
    status, _, error = cli("train", "CartPole-v1", *word.split())
    assert status == 2 and message in error


def test_a_monitor_file_of_many_short_restarts_keeps_its_order():
    scores = [5, 1, 7, 2, 9, 3, 8]
    Path("m.csv").write_text(
        "r,l,t\n" + "".join(f"{r},4,{1 + k % 2}\n" for k, r in enumerate(scores))
    )
    log = table.read(Path("m.csv"))
    assert log[table.SCORE].values.tolist() == scores
    assert log[table.SECONDS].values.tolist() == [1, 2, 3, 4, 5, 6, 7]


def coach(name, score=0, epsilon=lambda k: 0.1):
    lines = (f"{k},{k},{100 * k},{epsilon(k)},{score + k % 2}\n" for k in range(1, 200))
    Path(name).write_text(
        "Episode #,Training Iter,Total steps,Epsilon,Training Reward\n" + "".join(lines)
    )
    return name


def test_the_index_of_a_head_is_not_taken_for_epsilon(cli):
    findings = json.loads(cli("diagnose", coach("a.csv", epsilon=lambda k: k % 10), "--json")[1])
    assert [finding["code"] for finding in findings] == ["no-progress"]


def test_logs_of_unknown_environments_are_not_ranked(cli):
    assert cli("report", coach("pong.csv"), coach("doom.csv", 50), "--out=page.html")[0] == 0
    page = Path("page.html").read_text("utf-8")
    assert "Not ranked" in page and "No winner between" not in page
