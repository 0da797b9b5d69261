"""The runs in `fixtures`, which released versions wrote, and the actions that their policies took.

To add those of a new format, run this file with that release installed.
"""

import json
import sys
from pathlib import Path

import numpy as np

import briskrl

FIXTURES = Path(__file__).with_name("fixtures")
TINY = {"num_envs": 2, "rollout_length": 16, "hidden": [8], "eval_episodes": 1, "workers": 0}
REPLAY = {"heatup_steps": 100, "replay_steps": 300, "minibatch_size": 16, "learning_rate": 0.05}
RUNS = {
    "ppo": ("CartPole-v1", {"objective": "kl"}),
    "a2c": ("CartPole-v1", {"algo": "a2c", "stack": 2}),
    "a3c": ("CartPole-v1", {"algo": "a3c", "envs_per_actor": 1}),
    "impala": ("CartPole-v1", {"algo": "impala", "batch_trajectories": 3}),
    "dqn": ("CartPole-v1", {"algo": "dqn", "dueling": False, **REPLAY}),
    "apex": ("CartPole-v1", {"algo": "apex", **REPLAY}),
    "r2d2": ("CartPole-v1", {"algo": "r2d2", "memory_size": 8, "sequence_length": 4, **REPLAY}),
    "dfp": ("CartPole-v1", {"algo": "dfp", "random_goals": "signed", **REPLAY}),
    "lstm": ("CartPole-v1", {"memory": "lstm", "memory_size": 8}),
    "continuous": ("Pendulum-v1", {"max_episode_steps": 50}),
    "atari": ("ALE/Pong-v5", {"screen": [24, 24], "max_episode_steps": 60, "epochs": 1}),
    # Since format 2.
    "pqn": ("CartPole-v1", {"algo": "pqn"}),
    "histogram": ("CartPole-v1", {"algo": "dqn", "value_bins": 16, "value_range": 5, **REPLAY}),
    "sac": ("Pendulum-v1", {"algo": "sac", "max_episode_steps": 50, **REPLAY}),
    "td3": ("Pendulum-v1", {"algo": "td3", "max_episode_steps": 50, **REPLAY}),
}
SHAPES = {"CartPole-v1": (4,), "Pendulum-v1": (3,), "ALE/Pong-v5": (210, 160, 3)}
STEPS = 400


def train(name, out, steps):
    env, settings = RUNS[name]
    return briskrl.train(env, settings=TINY | settings, steps=steps, out=out, quiet=True)


def observations(name, count=32):
    shape = SHAPES[RUNS[name][0]]
    for k in range(count):
        wave = np.sin((1 + k) ** 2 * (1 + np.indices(shape).sum(0)) ** 0.5)
        yield np.uint8(127 + 127 * wave) if len(shape) == 3 else np.float32(3 * wave)


def actions(name, run):
    policy = briskrl.load(run)
    return [policy.act(observation).tolist() for observation in observations(name)]


if __name__ == "__main__":
    folder = FIXTURES / f"format-{sys.argv[1]}"
    taken = {name: actions(name, train(name, folder / name, STEPS)) for name in RUNS}
    (folder / "actions.json").write_text(json.dumps(taken) + "\n")
    for path in (*folder.glob("*/.lock"), *folder.glob("*/checkpoints/previous.safetensors")):
        path.unlink()
