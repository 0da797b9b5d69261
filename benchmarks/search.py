"""`briskrl tune` from a bad start, beside Optuna with Stable-Baselines3."""

import json
import sys
import tomllib
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from importlib import resources
from pathlib import Path
from statistics import fmean

import gymnasium

from benchmarks.harness import Result, fresh_folder, peer, play, timed, train
from briskrl.system.machine import usable_cores

_LANDER, _STEPS, _SECONDS = "LunarLander-v3", 100_000, 480


def tune_lander() -> Result:
    train(_LANDER, "--steps=3000")  # so that no trial compiles
    start = Path(fresh_folder(), "start.toml")
    start.write_text("learning_rate = 1e-6\n")
    out = start.with_name("search")
    words = (f"--config={start}", f"--steps={_STEPS}", f"--seconds={_SECONDS}", f"--out={out}")
    timed(sys.executable, "-m", "briskrl", "tune", _LANDER, *words)
    ledger = json.loads((out / "search.json").read_text())
    runs = [train("--config", out / "best.toml", "--seed", 5000 + n) for n in range(3)]
    return {
        "trials": Counter(trial["status"] for trial in ledger["trials"]),
        "reruns": len(ledger["reruns"]),
        "best": tomllib.loads((out / "best.toml").read_text()),
        "fresh": [fmean(play(run["out"], gymnasium.make(_LANDER), 50)) for run in runs],
    }


def tune_sb3() -> Result:
    """One process for each core. Its time leaves out start-up, and it plays no evaluation."""
    text = resources.files("briskrl.settings").joinpath("presets/spaces.toml").read_text()
    spaces = tomllib.loads(text)
    space = {key: each for key, each in (spaces["all"] | spaces["ppo"]).items() if key != "n_step"}
    job = {"env": _LANDER, "steps": _STEPS, "limit": _SECONDS, "space": space}
    job["journal"] = f"{fresh_folder()}/journal"
    with ThreadPoolExecutor() as pool:
        shares = pool.map(lambda seed: peer("optuna", **job, seed=seed), range(usable_cores()))
    return {"trials": Counter(state.lower() for share in shares for state in share["trials"])}
