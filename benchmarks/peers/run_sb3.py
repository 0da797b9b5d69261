"""Stable-Baselines3. Takes its job as JSON, and prints its result as JSON."""

import json
import sys
import time
from collections.abc import Callable
from statistics import fmean
from typing import Any

import gymnasium
import torch
from sb3_contrib import RecurrentPPO
from stable_baselines3 import DQN, PPO, SAC, TD3
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import make_atari_env, make_vec_env
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecEnv, VecFrameStack

ALGORITHMS = {"ppo": PPO, "lstm": RecurrentPPO, "dqn": DQN, "sac": SAC, "td3": TD3}


def falling(start: float) -> Callable[[float], float]:
    return lambda remaining: start * remaining


# RL Baselines3 Zoo's tuned settings: environments, budget, and PPO's arguments.
ZOO = {
    "CartPole-v1": (
        8,
        100_000,
        {"n_steps": 32, "batch_size": 256, "gae_lambda": 0.8, "gamma": 0.98, "n_epochs": 20}
        | {"learning_rate": falling(1e-3), "clip_range": falling(0.2)},
    ),
    "LunarLander-v3": (
        16,
        1_000_000,
        {"n_steps": 1024, "batch_size": 64, "gae_lambda": 0.98, "gamma": 0.999, "n_epochs": 4}
        | {"ent_coef": 0.01},
    ),
    "PongNoFrameskip-v4": (
        8,
        10_000_000,
        {"n_steps": 128, "batch_size": 256, "n_epochs": 4, "ent_coef": 0.01}
        | {"learning_rate": falling(2.5e-4), "clip_range": falling(0.1)},
    ),
}
ZOO_ATARI_DQN = {
    "buffer_size": 100_000,
    "target_update_interval": 1000,
    "exploration_final_eps": 0.01,
}


class OneBatch(VecEnv):
    """Gymnasium's own batch, with no Python for each copy."""

    def __init__(self, name: str, count: int) -> None:
        self.batch = gymnasium.make_vec(name, count)
        self.infos: list[dict[str, Any]] = [{} for _ in range(count)]
        super().__init__(count, self.batch.single_observation_space, self.batch.single_action_space)

    def reset(self) -> Any:
        return self.batch.reset(seed=0)[0]

    def step_async(self, actions: Any) -> None:
        self.actions = actions

    def step_wait(self) -> Any:
        observations, rewards, terminated, truncated, _ = self.batch.step(self.actions)
        return observations, rewards, terminated | truncated, self.infos

    def get_attr(self, name: str, indices: Any = None) -> list[Any]:
        return [getattr(self.batch, name)] * self.num_envs

    close = set_attr = env_method = env_is_wrapped = lambda *arguments: None


class Watch(BaseCallback):
    def __init__(self, job: dict[str, Any]) -> None:
        super().__init__()
        self.job, self.marks, self.reached = job, [], False

    def _on_rollout_start(self) -> None:
        self.marks.append((self.num_timesteps, time.perf_counter()))

    def _on_step(self) -> bool:
        if "target" not in self.job:
            return len(self.marks) < self.job.get("skip", 1) + self.job["rollouts"] + 1
        if self.locals["dones"].any():
            scores = [episode["r"] for episode in list(self.model.ep_info_buffer)[-16:]]
            self.reached = len(scores) == 16 and fmean(scores) >= self.job["target"]
        return not self.reached and time.perf_counter() < self.marks[0][1] + self.job["limit"]


def main(job: dict[str, Any]) -> None:
    torch.set_num_threads(job["threads"])
    name, seed = job["env"], job.get("seed", 0)
    count, budget, arguments = ZOO[name] if job.get("zoo") else (1, 1_000_000, {})
    algorithm = ALGORITHMS[job.get("algo", "ppo")]
    if algorithm is DQN:
        count, arguments = 1, ZOO_ATARI_DQN if job.get("zoo") else {}
    kind = SubprocVecEnv if job.get("processes") else DummyVecEnv
    arguments = arguments | job.get("arguments", {})
    if "batch" in job:
        env, policy = OneBatch(name, job["batch"]), "MlpPolicy"
    elif "NoFrameskip" in name:
        env = make_atari_env(f"ale_py:{name}", count, seed, vec_env_cls=kind)
        env, policy = VecFrameStack(env, 4), "CnnPolicy"
    else:
        env, policy = make_vec_env(name, count, seed, vec_env_cls=kind), "MlpPolicy"
    if algorithm is RecurrentPPO:
        policy = "MlpLstmPolicy"
    watch, device = Watch(job), job.get("device", "cpu")
    model = algorithm(policy, env, seed=seed, device=device, **arguments).learn(
        job.get("steps", budget), watch
    )
    (first, started), (last, ended) = watch.marks[job.get("skip", 1)], watch.marks[-1]
    rate = (last - first) / (ended - started)
    scores = [episode["r"] for episode in list(model.ep_info_buffer)[-16:]]
    outcome = {"steps": model.num_timesteps, "reached": watch.reached, "scores": scores}
    print(json.dumps({"rate": rate, "curve": [e["r"] for e in model.ep_info_buffer]} | outcome))


if __name__ == "__main__":
    main(json.loads(sys.argv[1]))
