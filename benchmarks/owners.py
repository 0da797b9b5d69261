"""A limit on a cost, and a policy as a C header."""

import subprocess
import time
from pathlib import Path
from statistics import fmean, median

import numpy as np

import briskrl
from benchmarks.harness import Result, episodes_of, fresh_folder, train
from benchmarks.problems.battery import LIMIT, Battery
from benchmarks.problems.drone import Quad

SEEDS = (3, 4, 5)
_BATTERY = "benchmarks.problems.battery:Battery"
_CALLS = 200_000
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
