"""JSON config files with a section for each agent."""

import json
import math
from pathlib import Path

import gymnasium
import pytest

import briskrl
from briskrl.settings import files
from briskrl.settings.resolve import Request
from helpers import column, rows

PONG, BREAKOUT = "PongDeterministic-v4", "BreakoutDeterministic-v4"
KEYS = {
    "server_ip": "localhost",
    "server_port": 9100,
    "num_actors": 3,
    "env": [BREAKOUT, PONG, BREAKOUT],
    "available_action": [4, 6, 4],
    "model_input": [48, 40, 2],
    "model_output": 7,
    "queue_size": 8,
    "batch_size": 5,
    "trajectory": 12,
    "seq_len": 10,
    "burn_in": 4,
    "discount_factor": 0.98,
    "baseline_loss_coef": 3.0,
    "entropy_coef": 0.04,
    "reward_clipping": "soft_asymmetric",
    "start_learning_rate": 2e-4,
    "end_learning_rate": 5e-5,
    "learning_frame": 8000,
    "gradient_clip_norm": 7.0,
    "optimization_method": "any",
}


def write(section, **changes):
    Path("config.json").write_text(json.dumps({section: KEYS | changes, "other": {}}))
    return "config.json"


@pytest.mark.parametrize(
    ("section", "changes", "expected", "idle"),
    [
        (
            "a3c",
            {},
            {"value_weight": 3, "entropy_weight": 0.04, "envs_per_actor": 1},
            "queue_size batch_size seq_len burn_in",
        ),
        (
            "impala",
            {"lstm_size": 9},
            {
                "value_weight": 1.5,
                "entropy_floor": 1,
                "batch_trajectories": 5,
                "memory": "lstm",
            },
            "seq_len burn_in",
        ),
        (
            "apex",
            {},
            {"minibatch_size": 5, "prioritized": True, "queue_size": 8},
            "seq_len burn_in entropy_coef baseline_loss_coef",
        ),
        (
            "r2d2",
            {"lstm_size": 9},
            {
                "minibatch_size": 30,
                "sequence_length": 6,
                "burn_in": 4,
                "memory_size": 9,
                "rescale_values": True,
            },
            "entropy_coef baseline_loss_coef",
        ),
    ],
)
def test_each_key_takes_effect_or_is_reported(section, changes, expected, idle):
    config = files.read(write(section, **changes), section.upper())
    settings = Request([config.layer]).resolve(BREAKOUT, ["image", "atari", "atari_screen"])
    common = {"algo": section, "num_envs": 3, "screen": (48, 40), "stack": 2, "gamma": 0.98}
    common |= {"rollout_length": 12, "max_grad_norm": 7, "action_outputs": 7, "network": "small"}
    assert (common | expected).items() <= settings.flat().items()
    rates = [settings.algorithm.rate(steps, horizon=1) for steps in (0, 1000, 2000, 9000)]
    assert rates == pytest.approx([2e-4, 1.25e-4, 5e-5, 5e-5])
    shaped = [settings.env.shape(reward) for reward in (5, -5)]
    assert shaped == pytest.approx([5 * math.tanh(1), -1.5 * math.tanh(1)])
    reported = {note.split("no effect: ")[1].split()[0] for note in config.notes}
    assert reported == {*idle.split(), "server_port", "optimization_method"}


@pytest.mark.slow
def test_games_share_one_head_and_are_logged_apart(cli):
    words = ("--section", "impala", "--steps", 3200, "--out", "run", "--set", "workers=0")
    config = write("impala", server_ip="10.1.2.3")
    status, out, _ = cli("train", "--config", config, *words)
    assert status == 0 and "not 10.1.2.3; to use others, see --cluster" in out
    pong, breakout = (column("run", f"Info/Score/{game}") for game in (PONG, BREAKOUT))
    assert pong.max() < -10 < breakout.min() and len(pong) + len(breakout) == len(rows("run"))
    assert column("run", "Entropy/Max").max() == pytest.approx(math.log(7), abs=0.01)

    policy, frame = briskrl.load("run"), gymnasium.make("ale_py:ALE/Breakout-v5").reset()[0]
    assert {int(policy.act(frame, greedy=False)) for _ in range(60)} <= {0, 1, 2, 3}
    assert cli("eval", "run", "--env", PONG, "--episodes", 1, "--max-steps", 20)[0] == 0
    assert cli("train", "--config", "run/config.toml", "--steps", 1, "--out", "again")[0] == 0


@pytest.mark.parametrize(
    ("changes", "section", "message"),
    [
        ({}, "impala", "unknown section 'impala'"),
        ({}, None, "pick a section with --section"),
        ({"num_actors": 4}, "r2d2", "env has 3 entries, but num_actors is 4"),
        ({"available_action": [4, 6]}, "r2d2", "available_action has 2 entries"),
        ({"available_action": [4, 5, 4]}, "r2d2", f"available_action is 5 for {PONG}, which has 6"),
        ({"model_output": 5}, "r2d2", "available_action has 6, but model_output is only 5"),
        ({"burn_in": 10}, "r2d2", "burn_in is 10, but must be less than seq_len"),
        ({"reward_clipping": "sign"}, "r2d2", "reward_clipping must be abs_one or soft_asymmetric"),
        ({"entropy_cof": 1}, "r2d2", "Did you mean 'entropy_coef'"),
        ({"env": PONG}, "r2d2", "env must be a list"),
    ],
)
def test_a_fault_names_its_key(cli, changes, section, message):
    picked = ("--section", section) if section else ()
    status, _, error = cli("train", "--config", write("r2d2", **changes), *picked)
    assert status == 2 and message in error and not Path("runs").exists()
