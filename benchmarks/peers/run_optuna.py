"""One process of an Optuna search over Stable-Baselines3's PPO, with briskrl's space and rungs."""

import json
import sys
import time
from statistics import fmean
from typing import Any

import optuna
import torch
from optuna.storages.journal import JournalFileBackend, JournalStorage
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env

NAMES = {  # Stable-Baselines3's, where they differ
    "entropy_weight": "ent_coef",
    "rollout_length": "n_steps",
    "epochs": "n_epochs",
    "minibatch_size": "batch_size",
    "clip": "clip_range",
}
RUNGS = (0.25, 0.5)
ENVIRONMENTS = 16


class OutOfTime(Exception):
    pass


def suggest(trial: optuna.Trial, name: str, dimension: Any) -> Any:
    if isinstance(dimension, list):
        return dimension[trial.suggest_int(name, 0, len(dimension) - 1)]
    draw = trial.suggest_int if isinstance(dimension["low"], int) else trial.suggest_float
    return draw(name, **dimension)


def main(job: dict[str, Any]) -> None:
    torch.set_num_threads(1)
    deadline, finished = time.perf_counter() + job["limit"], []

    def objective(trial: optuna.Trial) -> float:
        chosen = {NAMES.get(key, key): suggest(trial, key, d) for key, d in job["space"].items()}
        env = make_vec_env(job["env"], ENVIRONMENTS, seed=trial.number)
        model, rung = PPO("MlpPolicy", env, seed=trial.number, device="cpu", **chosen), 0

        def score() -> float:
            return fmean(episode["r"] for episode in list(model.ep_info_buffer)[-16:])

        def goes_on(*_: Any) -> bool:
            nonlocal rung
            if time.perf_counter() > deadline:
                raise OutOfTime
            if RUNGS[rung:] and model.num_timesteps >= RUNGS[rung] * job["steps"]:
                rung += 1
                trial.report(score(), step=rung)
                if trial.should_prune():
                    raise optuna.TrialPruned
            return True

        model.learn(job["steps"], goes_on)
        return score()

    study = optuna.create_study(
        study_name="search",
        storage=JournalStorage(JournalFileBackend(job["journal"])),
        sampler=optuna.samplers.TPESampler(seed=job["seed"], multivariate=True),
        pruner=optuna.pruners.SuccessiveHalvingPruner(min_resource=1, reduction_factor=2),
        direction="maximize",
        load_if_exists=True,
    )
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    try:
        study.optimize(objective, callbacks=[lambda _, trial: finished.append(trial.state.name)])
    except OutOfTime:
        print(json.dumps({"trials": finished}))


if __name__ == "__main__":
    main(json.loads(sys.argv[1]))
