"""Problems as their owners would state them: with limits, held-out data and hidden state."""

import subprocess
import time
from pathlib import Path
from statistics import fmean, median

import gymnasium
import numpy as np

import briskrl
from benchmarks import emulator
from benchmarks.harness import Result, episodes_of, fresh_folder, train
from benchmarks.problems.battery import LIMIT, Battery
from benchmarks.problems.drone import Quad

SEEDS = (3, 4, 5)
PENALTIES = (0.5, 1, 2, 4, 8)
_BATTERY, _DRONE = "benchmarks.problems.battery:Battery", "benchmarks.problems.drone:Quad"
_HOPPER = "benchmarks.problems.hopper:speed_limited"
_SPREAD = "mpe2.simple_spread_v4:parallel_env"
_CALLS = 200_000
_USUAL_E = 140  # see `emulator`
_TIMER = """
#include <stdio.h>
#include <time.h>
#include "policy.h"
int main(void) {
    policy_state state;
    float observation[POLICY_OBSERVATION_SIZE] = {0}, action[POLICY_ACTION_SIZE] = {0};
    const clock_t started = clock();
    policy_reset(&state);
    for (long k = 0; k < %d; k++) {
        observation[k %% POLICY_OBSERVATION_SIZE] = action[0] + (float)(k %% 7) / 7;
        policy_act(&state, observation, action);
    }
    printf("%%f %%f", (double)(clock() - started) / CLOCKS_PER_SEC, action[0]);
}
"""


def _kept(run: Result) -> Result:
    return {key: run[key] for key in ("seed", "steps", "winner")}


def battery_run(limit: str, seed: int) -> Result:
    words = (f"--cost-limit={limit}", "--eval-env-arg=split=val", "--seconds=120", f"--seed={seed}")
    run, env = train(_BATTERY, *words), Battery("test")
    scores, cycles = zip(
        *((s, env.cycles) for s, _ in episodes_of(run["out"], env, 26)), strict=True
    )
    over = sum(each > LIMIT + 1e-4 for each in cycles)
    return _kept(run) | {"score": fmean(scores), "cycles": fmean(cycles), "over": int(over)}


def battery_limits() -> Result:
    return {x: [battery_run(x, seed) for seed in SEEDS] for x in ("over=0.05", "cycles=7")}


def hopper_run(penalty: float | None, seed: int) -> Result:
    how = "--cost-limit=speeding=25" if penalty is None else f"--env-arg=penalty={penalty}"
    run = train(_HOPPER, how, "--seconds=60", f"--seed={seed}")
    plain = {"env": _HOPPER, "env_args": {"penalty": 0}, "info_sums": ["speeding"]}
    result = briskrl.evaluate(run["out"], 40, **plain)
    cost = result.details["info_sums"]["speeding"]
    return _kept(run) | {"penalty": penalty, "score": result.mean, "cost": cost}


def hopper_limit() -> Result:
    """Each penalty has one run, since the best of the five is what counts."""
    limited = [hopper_run(None, seed) for seed in SEEDS]
    return {"limit": limited, "penalties": [hopper_run(each, SEEDS[0]) for each in PENALTIES]}


def drone_run(is_privileged: bool, seed: int) -> Result:
    run = train(_DRONE, f"--env-arg=privileged={is_privileged}", "--seconds=60", f"--seed={seed}")
    return _kept(run) | {"score": fmean(s for s, _ in episodes_of(run["out"], Quad(), 200))}


def spread_run(is_privileged: bool, seed: int) -> Result:
    words = ["--set=critic_inputs=state"] * is_privileged
    run = train(_SPREAD, *words, "--seconds=60", f"--seed={seed}")
    return _kept(run) | {"score": briskrl.evaluate(run["out"], 300, seed=1).mean}


def critic_inputs() -> Result:
    return {
        name: {key: [one(key == "with", seed) for seed in SEEDS] for key in ("with", "without")}
        for name, one in (("Drone", drone_run), ("simple_spread", spread_run))
    }


def header() -> Result:
    """Microseconds for one observation, of a 64x64 policy with 6 inputs."""
    import onnxruntime

    folder = Path(fresh_folder())
    run = briskrl.train(Quad, algo="ppo", steps=20_000, out=folder / "run", quiet=True)
    briskrl.export(run, folder / "policy.h")
    (folder / "timer.c").write_text(_TIMER % _CALLS)
    subprocess.run(
        ["cc", "-std=c99", "-O2", "timer.c", "-o", "timer", "-lm"], cwd=folder, check=True
    )
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(briskrl.export(run, folder / "policy.onnx"), options)
    feed, times = {"observation": np.ones((1, 6), np.float32)}, {"c": [], "onnxruntime": []}
    for _ in range(5):
        seconds = float(subprocess.check_output([folder / "timer"]).split()[0])
        times["c"].append(1e6 * seconds / _CALLS)
        started = time.perf_counter()
        for _ in range(_CALLS // 10):
            session.run(None, feed)
        times["onnxruntime"].append(1e7 * (time.perf_counter() - started) / _CALLS)
    return {name: median(each) for name, each in times.items()}


def locomotion_run(env: str, seconds: int, seed: int) -> Result:
    run = train(env, f"--seconds={seconds}", f"--seed={seed}")
    scores = (score for score, _ in episodes_of(run["out"], gymnasium.make(env), 20))
    return _kept(run) | {"seconds": seconds, "score": fmean(scores)}


def long_first_run() -> Result:
    """The budgets are stretched on a machine that is slower than usual."""
    budgets, stretch = {"Ant-v5": 600, "Humanoid-v5": 900}, max(emulator.measure() / _USUAL_E, 1)
    return {
        env: locomotion_run(env, round(own * stretch), SEEDS[0]) for env, own in budgets.items()
    }
