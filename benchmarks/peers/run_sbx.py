"""SBX's SAC, with RL Zoo's recipe, until a score or a time. Prints its result as JSON."""

import json
import sys
import time
from statistics import fmean
from typing import Any

from sbx import SAC
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy

_HEATUP, _LOOK_EVERY, _EPISODES = 10_000, 10_000, 5


class Watch(BaseCallback):
    """The time that its evaluations take doesn't count."""

    def __init__(self, job: dict[str, Any], env: Any) -> None:
        super().__init__()
        self.job, self.env, self.started, self.best = job, env, time.perf_counter(), None

    def _on_step(self) -> bool:
        now = time.perf_counter()
        self.trained = now - self.started
        is_late = self.trained > self.job["limit"]
        if self.num_timesteps % _LOOK_EVERY and not is_late:
            return True
        scores, _ = evaluate_policy(self.model, self.env, _EPISODES, return_episode_rewards=True)
        self.best = fmean(scores) if self.best is None else max(self.best, fmean(scores))
        self.started += time.perf_counter() - now
        return self.best < self.job["target"] and not is_late


def main(job: dict[str, Any]) -> None:
    env, other = (make_vec_env(job["env"], seed=job["seed"] + k) for k in (0, 1000))
    model = SAC("MlpPolicy", env, seed=job["seed"], learning_starts=_HEATUP)
    model.learn(10**7, watch := Watch(job, other))
    print(json.dumps({"steps": model.num_timesteps, "best": watch.best, "trained": watch.trained}))


if __name__ == "__main__":
    main(json.loads(sys.argv[1]))
