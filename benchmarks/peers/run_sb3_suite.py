"""Stable-Baselines3's default PPO on a task of the suite. Its job and its score are JSON."""

import json
import runpy
import sys
import time
from pathlib import Path
from typing import Any

import torch
from gymnasium.wrappers import FlattenObservation
from sb3_contrib import RecurrentPPO
from stable_baselines3 import PPO
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.monitor import Monitor

TASKS = runpy.run_path(str(Path(__file__).parent.parent / "suite_tasks.py"))["TASKS"]


class Deadline(BaseCallback):
    def __init__(self, seconds: float) -> None:
        super().__init__()
        self.end = time.perf_counter() + seconds

    def _on_step(self) -> bool:
        return time.perf_counter() < self.end


def main(job: dict[str, Any]) -> None:
    torch.set_num_threads(1)
    task = TASKS[job["task"]]
    algorithm, policy = (RecurrentPPO, "MlpLstmPolicy") if task.needs_memory else (PPO, "MlpPolicy")
    model = algorithm(policy, FlattenObservation(task.make()), seed=job["seed"], device="cpu")
    model.learn(10**8, Deadline(task.seconds))
    episodes = max(task.episodes // 5, 20)  # it acts too slowly for more
    score, _ = evaluate_policy(model, Monitor(FlattenObservation(task.make())), episodes)
    print(json.dumps({"score": float(score), "steps": model.num_timesteps}))


if __name__ == "__main__":
    main(json.loads(sys.argv[1]))
