"""Runs and times whole processes."""

import contextlib
import csv
import json
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from statistics import fmean, median
from typing import Any

import gymnasium
import numpy as np

import briskrl

Result = dict[str, Any]

ROOT = Path(__file__).parent.parent
OUT = ROOT / "bench" / time.strftime("%Y%m%d-%H%M%S")


def source_commit() -> str:
    """The last commit that changed `src`, so that results of the same code agree."""
    latest = ["git", "log", "-1", "--format=%h", "--", "src"]
    return subprocess.check_output(latest, cwd=ROOT, text=True).strip()


def resident_mb(pid: int | str) -> float:
    """A process and its children. Shared pages count once for each, so this errs high."""
    with contextlib.suppress(OSError, IndexError):
        status = Path(f"/proc/{pid}/status").read_text()
        children = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
        own = int(status.split("VmRSS:")[1].split()[0]) * 1024 / 1e6
        return own + sum(map(resident_mb, children))
    return 0.0


def timed(*command: str, folder: Path = ROOT) -> tuple[float, float, str]:
    """Returns a command's seconds, its peak memory in MB, and what it printed."""
    peak, done = [0.0], threading.Event()
    started = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, cwd=folder) as process:

        def watch() -> None:
            while not done.wait(0.1):
                peak[0] = max(peak[0], resident_mb(process.pid))

        threading.Thread(target=watch).start()
        try:
            output = process.communicate()[0]
        finally:
            done.set()
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, command)
    return time.perf_counter() - started, peak[0], output


def fresh_folder() -> str:
    OUT.mkdir(parents=True, exist_ok=True)
    return tempfile.mkdtemp(prefix="run-", dir=OUT)


def train(*words: object) -> Result:
    """`briskrl train`, as a whole process."""
    out = fresh_folder()
    command = (sys.executable, "-m", "briskrl", "train", *map(str, words), "--out", out)
    seconds, peak, _ = timed(*command)
    summary = json.loads(Path(out, "summary.json").read_text())
    kept = ("env", "seed", "steps", "stopped_by", "recent_mean", "workers", "time")
    winner = summary["race"]["winner"] if "race" in summary else summary["algo"]
    return {"out": out, "seconds": seconds, "peak_mb": peak, "winner": winner} | {
        key: summary[key] for key in kept
    }


def evaluate(run: Result, episodes: int, *words: str) -> Result:
    """`briskrl eval`."""
    command = [sys.executable, "-m", "briskrl", "eval", run["out"], "--json", *words]
    return json.loads(subprocess.check_output([*command, f"--episodes={episodes}"]))


def curve(run: str) -> Result:
    """The mean of the last 16 training episodes, at up to 50 moments."""
    with Path(run, "episodes.csv").open() as file:
        rows = [(row["Wall-Clock Time"], row["Training Reward"]) for row in csv.DictReader(file)]
    seconds, scores = np.array(rows, float).T
    ends = np.unique(seconds.searchsorted(np.linspace(seconds[0], seconds[-1], 50), "right"))
    return {
        "seconds": seconds[ends - 1].tolist(),
        "score": [fmean(scores[max(0, end - 16) : end]) for end in ends],
    }


def traced(*words: object) -> Result:
    run = train(*words)
    return run | {"curve": curve(run["out"])}


def _job(command: tuple[str, ...], job: Result) -> Result:
    seconds, peak, output = timed(*command, json.dumps(job))
    return job | json.loads(output.splitlines()[-1]) | {"seconds": seconds, "peak_mb": peak}


def ours(**job: Any) -> Result:
    return _job((sys.executable, "-m", "benchmarks.run_briskrl"), job | {"out": fresh_folder()})


def peer(name: str, **job: Any) -> Result:
    script = ROOT / "benchmarks" / "peers" / f"run_{name}.py"
    kind = {"rl_games": "rl-games", "rejax": "jax", "sbx": "jax"}.get(name, "peers")
    return _job((str(ROOT / f".venv-{kind}" / "bin" / "python"), str(script)), job)


def side_by_side(
    mine: Callable[[], Result],
    theirs: dict[str, Callable[[], Result]],
    rounds: int,
    compiled: Callable[[], Result] | None = None,
) -> Result:
    """Median steps per second, over rounds in which the sides take turns against the noise.

    The first round finds the peer's best set-up, and the later ones use it alone. `compiled` is
    ours again, on a compiled form of the environment.
    """
    tried = {name: run()["rate"] for name, run in theirs.items()}
    best = max(tried, key=tried.__getitem__)
    rates = {"ours": [mine()["rate"]], "peer": [tried[best]]}
    for _ in range(rounds - 1):
        rates["peer"].append(theirs[best]()["rate"])
        rates["ours"].append(mine()["rate"])
    rates |= {"compiled": [compiled()["rate"] for _ in range(rounds)]} if compiled else {}
    return {"ratio": median(rates["ours"]) / median(rates["peer"]), "tried": tried} | rates


def episodes_of(
    run: str, env: gymnasium.Env[Any, Any], episodes: int, checkpoint: str = "best"
) -> Iterator[tuple[float, bool]]:
    """Greedy play through the public interface: each score, and whether a time limit ended it."""
    policy = briskrl.load(run, checkpoint=checkpoint)
    for episode in range(episodes):
        observation, info = env.reset(seed=10_000 + episode)
        policy.reset()
        score, terminated, truncated = 0.0, False, False
        while not (terminated or truncated):
            action = policy.act(observation, mask=info.get("action_mask"))
            observation, reward, terminated, truncated, info = env.step(action)
            score += float(reward)
        yield score, not terminated


def play(
    run: str, env: gymnasium.Env[Any, Any], episodes: int, checkpoint: str = "best"
) -> list[float]:
    return [score for score, _ in episodes_of(run, env, episodes, checkpoint)]
