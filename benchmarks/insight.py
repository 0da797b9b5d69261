"""How often `diagnose` is right."""

import multiprocessing
import sys
from contextlib import suppress
from typing import Any

import briskrl
from benchmarks.broken import Broken
from benchmarks.harness import Result, fresh_folder
from briskrl.system.machine import usable_cores

POLE, ROBOT, SWING, LANDER = "CartPole-v1", "Acrobot-v1", "Pendulum-v1", "LunarLander-v3"
Case = tuple[str, str, int | None, dict[str, Any], dict[str, Any]]  # with faults, and settings

_UNSCALED = {"normalize_values": False}
_RASH = {"learning_rate": 0.3, "entropy_weight": 0}
BROKEN: dict[str, list[Case]] = {
    "no-reward": [
        (POLE, "ppo", 20_000, {"rewards": 0}, {}),
        (ROBOT, "dqn", 10_000, {"rewards": 0}, {}),
        (SWING, "a2c", 20_000, {"rewards": 0}, {}),
    ],
    "reward-scale": [
        (POLE, "a2c", 20_000, {"rewards": 5e4}, _UNSCALED),
        (SWING, "ppo", 10_000, {"rewards": 1e4}, {"preset": "sb3"}),
        (LANDER, "dqn", 10_000, {"rewards": 1e3}, _UNSCALED),
    ],
    "loss-scale": [
        (POLE, "ppo", 20_000, {"rewards": 1000}, _UNSCALED),
        (SWING, "a2c", 20_000, {}, {"value_weight": 1e8}),
        (ROBOT, "dqn", 10_000, {"observations": 1e6}, {"normalize_observations": False}),
    ],
    "diverged": [
        (SWING, "ppo", 20_000, {}, {"learning_rate": 100}),
        (POLE, "dqn", 10_000, {}, {"learning_rate": 1e6}),
        (ROBOT, "impala", 20_000, {}, {"learning_rate": 1e15}),
    ],
    "forgot": [
        (POLE, "ppo", 60_000, {"deaf_after": 2500, "deafness": "random"}, {}),
        (ROBOT, "ppo", 100_000, {"deaf_after": 4000}, {}),
        (POLE, "dqn", 30_000, {"deaf_after": 5000}, {}),
    ],
    "slow-environment": [
        (POLE, "ppo", 3000, {"sleep": 0.002}, {}),
        (ROBOT, "dqn", 2000, {"sleep": 0.002}, {}),
        (SWING, "impala", 2000, {"sleep": 0.002}, {}),
    ],
    "constant-observation": [
        (POLE, "ppo", 20_000, {"observations": 0}, {}),
        (SWING, "a2c", 20_000, {"observations": 0}, {}),
        (ROBOT, "dqn", 20_000, {"observations": 0}, {}),
    ],
    "actions-ignored": [
        (POLE, "ppo", 20_000, {"deaf_after": 0, "deafness": "random"}, {}),
        (SWING, "a2c", 20_000, {"deaf_after": 0}, {}),
        (LANDER, "dqn", 10_000, {"deaf_after": 0}, {}),
    ],
    "entropy-collapse": [
        (POLE, "a2c", 20_000, {}, _RASH),
        (LANDER, "ppo", 20_000, {}, _RASH),
        (ROBOT, "impala", 30_000, {}, _RASH),
    ],
    "still-exploring": [
        (POLE, "dqn", 10_000, {}, {"epsilon_steps": 10**7}),
        (LANDER, "dfp", 10_000, {}, {"horizon": 10**8}),
        (ROBOT, "apex", 20_000, {}, {"epsilon": 1, "epsilon_spread": 0}),
    ],
    "policy-lag": [
        (POLE, "a3c", 30_000, {}, {"num_envs": 512, "envs_per_actor": 1, "learning_rate": 0.01}),
        (LANDER, "a3c", 50_000, {}, {"num_envs": 256, "envs_per_actor": 1}),
        (SWING, "impala", 60_000, {}, {"num_envs": 128, "batch_trajectories": 1}),
    ],
    "too-short": [
        (POLE, "ppo", 500, {}, {}),
        (LANDER, "dqn", 2000, {}, {}),
        ("PongDeterministic-v4", "ppo", 5000, {}, {}),
    ],
}
HEALTHY: list[Case] = [
    *((POLE, algo, None, {}, {}) for algo in ("ppo", "dqn")),
    *((POLE, algo, 60_000, {}, {}) for algo in ("a2c", "a3c", "impala", "apex", "dfp")),
    (POLE, "r2d2", 30_000, {}, {}),
    (POLE, "ppo", 40_000, {}, {"preset": "sb3"}),
    (POLE, "ppo", 50_000, {}, {"objective": "kl"}),
    *((ROBOT, algo, 70_000, {}, {}) for algo in ("ppo", "dqn", "a2c")),
    (SWING, "ppo", None, {}, {}),
    *((LANDER, algo, 100_000, {}, {}) for algo in ("ppo", "dqn")),
    ("MountainCar-v0", "dqn", None, {}, {}),
    *(("FrozenLake-v1", algo, 50_000, {}, {}) for algo in ("ppo", "dqn")),
    ("Blackjack-v1", "ppo", 40_000, {}, {}),
    ("Taxi-v4", "ppo", 60_000, {}, {}),
    ("CliffWalking-v1", "dqn", 30_000, {}, {"max_episode_steps": 200}),
]


def _codes(job: tuple[Case, int]) -> list[str]:
    (id, algo, steps, faults, settings), seed = job
    env, arguments = (Broken, {"id": id, **faults}) if faults else (id, {})
    settings = settings | {"algo": algo, "steps": steps, "seed": seed, "workers": 0, "threads": 1}
    out = fresh_folder()
    with suppress(briskrl.RunError):
        briskrl.train(env, env_args=arguments, settings=settings, out=out, quiet=True)
    codes = [finding.code for finding in briskrl.diagnose(out).findings]
    print(id, algo, faults, codes, out, file=sys.stderr, flush=True)
    return codes


def diagnoses(seed: int = 0) -> Result:
    cases = [(code, case) for code, each in BROKEN.items() for case in each]
    cases += [("", case) for case in HEALTHY]
    with multiprocessing.get_context("spawn").Pool(usable_cores()) as pool:
        found = pool.map(_codes, [(case, seed) for _, case in cases], chunksize=1)
    runs = [
        {"cause": code, "env": case[0], "algo": case[1], "found": codes}
        for (code, case), codes in zip(cases, found, strict=True)
    ]
    broken = [run["found"][:1] == [run["cause"]] for run in runs if run["cause"]]
    return {"right": sum(broken), "broken": len(broken), "runs": runs}
