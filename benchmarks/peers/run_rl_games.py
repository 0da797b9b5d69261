"""rl-games' PPO on EnvPool's Pong, at RL Zoo's settings. Its job and its result are JSON."""

import contextlib
import json
import sys
import tempfile
import time
from importlib import resources
from typing import Any

import yaml
from rl_games.common.algo_observer import AlgoObserver
from rl_games.torch_runner import Runner

ZOO = {
    "num_actors": 8,
    "horizon_length": 128,
    "minibatch_size": 256,
    "mini_epochs": 4,
    "normalize_input": False,
    "normalize_value": False,
    "use_diagnostics": False,
    "learning_rate": 2.5e-4,
    "lr_schedule": None,
    "e_clip": 0.1,
    "grad_norm": 0.5,
}


class Done(Exception):
    pass


class Watch(AlgoObserver):
    def __init__(self, job: dict[str, Any]) -> None:
        self.job, self.marks, self.steps = job, {}, 0

    def process_infos(self, infos: dict[str, Any], done_indices: Any) -> None:
        self.steps += len(infos["scores"])

    def after_print_stats(self, frame: int, epoch_num: int, total_time: float) -> None:
        self.marks.setdefault(epoch_num, (self.steps, time.perf_counter()))  # it is called twice
        if len(self.marks) > self.job["rollouts"]:
            raise Done


def main(job: dict[str, Any]) -> None:
    run_spec = resources.files("rl_games") / "configs" / "atari" / "ppo_pong_envpool.yaml"
    settings, watch = yaml.safe_load(run_spec.read_text()), Watch(job)
    params = settings["params"]
    params["torch_threads"] = job["threads"]
    params["config"] |= ZOO
    for part in ("cnn", "mlp"):
        params["network"][part]["activation"] = "relu"
    with tempfile.TemporaryDirectory() as folder, contextlib.suppress(Done):
        params["config"] |= {"device": "cpu", "train_dir": folder, "torch_compile": job["compiles"]}
        runner = Runner(watch)
        runner.load(settings)
        runner.run({"train": True})
    (first, started), (last, ended) = min(watch.marks.values()), max(watch.marks.values())
    rate = (last - first) / (ended - started)
    print(json.dumps({"rate": rate}))


if __name__ == "__main__":
    main(json.loads(sys.argv[1]))
