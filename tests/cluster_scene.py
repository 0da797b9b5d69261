"""Starts a Ray head and trains on it. `test_cluster.py` runs this where only loopback exists."""

import json
import os
import secrets
import signal
import subprocess
import sys
from pathlib import Path

import briskrl
from briskrl.cli.main import run
from briskrl.commands.tune import search

ADDRESS = "127.0.0.1:6379"


def main():
    os.environ.update(RAY_AUTH_MODE="token", RAY_AUTH_TOKEN=secrets.token_hex(16))
    options = ["--head", "--node-ip-address=127.0.0.1", "--num-cpus=2", "--include-dashboard=false"]
    options += ["--object-store-memory=200000000", f"--temp-dir={sys.argv[1]}"]
    # It ends with this process, which is the first of its namespace.
    subprocess.run([Path(sys.executable).with_name("ray"), "start", *options], check=True, cwd="/")

    seeds = ["train", "mine.py:Mine", "--seeds=2", "--steps=3000", "--set=save_seconds=0.02"]
    assert run([*seeds, "--out=seeds", "--cluster", ADDRESS]) == 0
    search.MOST_TRIALS, search._MOST_SEEDS = 3, 2
    briskrl.tune("mine.py:Mine", seconds=200, steps=1000, cluster=ADDRESS, out="search")
    for path in Path("pids").iterdir():
        path.unlink()

    killed = []

    def watch(progress):
        # From here on, a replacement could not import the user's files for itself.
        for name in ("mine.py", "neighbour.py"):
            Path(name).unlink(missing_ok=True)
        if progress.steps > 3000 and not killed:
            assert progress.call("source") == ["info"] * 16
            killed.append(max(int(path.name) for path in Path("pids").iterdir()))
            os.kill(killed[0], signal.SIGKILL)

    briskrl.train(
        "mine.py:Mine", algo="impala", steps=25_000, cluster=ADDRESS, out="run", callback=watch
    )

    pole = {"cluster": ADDRESS, "out": "pole", "settings": {"horizon": 2000, "workers": 1}}
    for steps in (500, 2000):
        briskrl.train("CartPole-v1", steps=steps, **pole)
    short = {"heatup_steps": 300, "workers": 1}
    briskrl.train("Pendulum-v1", algo="sac", steps=600, cluster=ADDRESS, out="sac", settings=short)
    relay = {"cluster": ADDRESS, "out": "relay", "settings": {"num_envs": 4, "workers": 1}}
    briskrl.train("agent_tasks.py:Relay", steps=1000, **relay)
    command = [sys.executable, "-m", "briskrl", "train", "CartPole-v1", "--cluster", ADDRESS]
    stranger = subprocess.run(
        command, env=os.environ | {"RAY_AUTH_TOKEN": "wrong"}, capture_output=True, text=True
    )
    Path("stranger.json").write_text(json.dumps([stranger.returncode, stranger.stderr]))


if __name__ == "__main__":
    main()
