"""SAC and TD3."""

import csv
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from pathlib import Path
from statistics import fmean

import gymnasium
import numpy as np

import briskrl
from benchmarks.harness import Result, ours, peer, play, side_by_side, traced, train
from benchmarks.small import PENDULUM
from tests.goal_tasks import Reach

# RL Baselines3 Zoo's SAC after a million steps, and the seeds that are run here.
MARKS = {
    "Ant-v5": (4616, 1),
    "HalfCheetah-v5": (9535, 3),
    "Walker2d-v5": (3863, 3),
    "BipedalWalker-v3": (300, 1),
    "Hopper-v5": (2326, 3),
}
_LAST_EVALUATION = 40  # seconds
_CHEETAH = "HalfCheetah-v5"
_SB3_TRIAL = {"env": _CHEETAH, "skip": 150, "rollouts": 400}  # the first 100 steps are its heat-up
_SBX_RECIPES, _PEERS_TIME = ("zoo", "droq", "simba"), 3
_CURVE_EPISODES = 25
_FETCH = "gymnasium_robotics:FetchReach-v4"
_REACH = "tests.goal_tasks:Reach"


def _warm_up() -> None:
    train("Pendulum-v1", "--algo=sac", "--steps=3000")


@cache
def _sb3_seconds() -> float:
    """S: the time that Stable-Baselines3's SAC would take for a million steps of HalfCheetah."""
    return 1e6 / max(peer("sb3", **_SB3_TRIAL, algo="sac", threads=n)["rate"] for n in (1, 2))


def _throughput(algo: str) -> Result:
    _warm_up()
    sb3 = partial(peer, "sb3", **_SB3_TRIAL, algo=algo)
    mine = partial(ours, **_SB3_TRIAL | {"rollouts": 800}, algo=algo, preset="sb3")
    return side_by_side(mine, {f"threads {n}": partial(sb3, threads=n) for n in (1, 2)}, 3)


def sac_throughput() -> Result:
    return _throughput("sac")


def td3_throughput() -> Result:
    return _throughput("td3")


def sac_pendulum_throughput() -> Result:
    _warm_up()
    theirs = {"rltools": partial(peer, "rltools", env="Pendulum-v1", algo="sac", rollouts=3000)}
    alike = {"hidden": [64, 64], "minibatch_size": 100, "learning_rate": 1e-3, "temperature": 0.5}
    job = {"env": "Pendulum-v1", "algo": "sac", "preset": "sb3", "skip": 200, "rollouts": 3000}
    mine = partial(ours, **job, settings=alike | {"eval_episodes": 0})  # as the peer has none
    return side_by_side(mine, theirs, 5, compiled=partial(mine, env=PENDULUM))


def _our_curve(algo: str, seed: int) -> list[float]:
    limits = (f"--steps={200 * _CURVE_EPISODES}", "--set=threads=1", "--set=eval_episodes=0")
    run = train("Pendulum-v1", "--preset=sb3", f"--algo={algo}", f"--seed={seed}", *limits)
    with Path(run["out"], "episodes.csv").open() as file:
        return [float(row["Training Reward"]) for row in csv.DictReader(file)]


def _sb3_curve(algo: str, seed: int) -> list[float]:
    steps = 200 * _CURVE_EPISODES
    job = {"env": "Pendulum-v1", "steps": steps, "rollouts": steps, "threads": 1}
    return peer("sb3", **job, algo=algo, seed=seed)["curve"]


def pendulum_curves() -> Result:
    """Each seed's mean score in each 1,000 steps. Nothing is timed, so two run at once."""
    _warm_up()
    with ThreadPoolExecutor(2) as pool:
        curves = {
            algo: {
                side: pool.map(partial(run, algo), range(5))
                for side, run in (("peer", _sb3_curve), ("ours", _our_curve))
            }
            for algo in ("sac", "td3")
        }
    return {
        algo: {
            side: np.reshape([*runs], (5, -1, 5)).mean(2).tolist() for side, runs in both.items()
        }
        for algo, both in curves.items()
    }


def sac_pendulum() -> Result:
    _warm_up()
    runs = [train("Pendulum-v1", "--algo=sac", "--target=-200", "--seed", n) for n in range(5)]
    env = gymnasium.make("Pendulum-v1")
    return {"runs": [run | {"fresh": fmean(play(run["out"], env, 100))} for run in runs]}


def _locomotion(env: str) -> Result:
    """The target is above the mark, since 20 episodes give only a rough score."""
    _warm_up()
    (mark, seeds), s = MARKS[env], _sb3_seconds()
    limits = (f"--target={mark * 1.02:.0f}", f"--seconds={s / 20 - _LAST_EVALUATION:.0f}")
    runs = [traced(env, "--algo=sac", *limits, "--seed", seed) for seed in range(seeds)]
    scored = [run | {"fresh": fmean(play(run["out"], gymnasium.make(env), 20))} for run in runs]
    return {"env": env, "mark": mark, "S": s, "runs": scored}


def sac_hopper() -> Result:
    return _locomotion("Hopper-v5")


def sac_walker() -> Result:
    return _locomotion("Walker2d-v5")


def sac_cheetah() -> Result:
    return _locomotion(_CHEETAH)


def sbx_race() -> Result:
    """Each of the peer's recipes has a few times our time, and stops sooner if it gets there."""
    mark, _ = MARKS[_CHEETAH]
    _warm_up()
    mine = train(_CHEETAH, "--algo=sac", f"--target={mark}", "--seed=3")
    job = {"env": _CHEETAH, "target": mark, "seed": 3, "limit": _PEERS_TIME * mine["seconds"]}
    return {"ours": mine, "sbx": [peer("sbx", **job, recipe=name) for name in _SBX_RECIPES]}


def sac_ant() -> Result:
    return _locomotion("Ant-v5")


def sac_bipedal() -> Result:
    return _locomotion("BipedalWalker-v3")


def _success_rate(run: Result, episodes: int) -> float:
    env = Reach() if run["env"] == _REACH else gymnasium.make(run["env"])
    policy, successes = briskrl.load(run["out"]), []
    for episode in range(episodes):
        (observation, info), is_over = env.reset(seed=10_000 + episode), False
        while not is_over:
            observation, _, _, is_over, info = env.step(policy.act(observation))
        successes.append(info["is_success"])
    return fmean(successes)


def hindsight() -> Result:
    _warm_up()
    runs = [
        train(env, "--algo=sac", "--seconds=30", f"--set=hindsight={is_on}") | {"is_on": is_on}
        for env in (_FETCH, _REACH)
        for is_on in (True, False)
    ]
    return {"runs": [run | {"success": _success_rate(run, 100)} for run in runs]}
