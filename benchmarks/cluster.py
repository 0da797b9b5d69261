"""IMPALA and `tune` on a Ray head and two nodes, each in a network namespace with no way out."""

import json
import os
import secrets
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from itertools import pairwise
from pathlib import Path
from statistics import median
from typing import Any

import briskrl
from benchmarks.atari import PONG
from benchmarks.harness import ROOT, Result, fresh_folder
from tests.namespaces import ISOLATED, isolated

_HEAD = "10.77.0.1"
_ADDRESS = f"{_HEAD}:6379"
_STORE_BYTES = 300_000_000
_WARM_UP = 3.0  # seconds


def _staged(act: str) -> Result:
    # A short path, since Ray's sockets go under it.
    with tempfile.TemporaryDirectory() as home:
        scene = [sys.executable, "-m", "benchmarks.cluster", "scene", act, home, fresh_folder()]
        isolated(scene, home, cwd=ROOT, check=True)
        return json.loads(Path(home, "result.json").read_text())


def cluster() -> Result:
    return _staged("throughput")


def lost_node() -> Result:
    return _staged("loss")


def tune_nodes() -> Result:
    return _staged("search")


def _shell(script: str, inside: int | None = None) -> None:
    entry = ["nsenter", f"--net=/proc/{inside}/ns/net"] if inside else []
    subprocess.run([*entry, "sh", "-ec", script], check=True)


def _add_node(number: int) -> subprocess.Popen[str]:
    """Killing the process that is returned kills all that runs on the node."""
    address = f"10.77.0.{number}"
    command = [*ISOLATED, sys.executable, "-m", "benchmarks.cluster", "node", address]
    node = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
    node.stdout.readline()
    _shell(
        f"ip link add to{number} type veth peer name eth0 netns {node.pid};"
        f"ip link set to{number} master hub up"
    )
    _shell(
        f"ip address add {address}/24 dev eth0; ip link set eth0 up; ip link set lo up", node.pid
    )
    print(file=node.stdin, flush=True)
    if node.stdout.readline() != "joined\n":
        raise RuntimeError(f"the node at {address} did not join")
    return node


def _node(address: str) -> None:
    """Does what `ray start --address` does, which refuses to run under our switches."""
    from ray._private.node import Node
    from ray._private.parameter import RayParams

    print("made", flush=True)
    input()
    room = {"num_cpus": 1, "object_store_memory": _STORE_BYTES}
    node = Node(RayParams(gcs_address=_ADDRESS, node_ip_address=address, **room), head=False)
    print("joined", flush=True)
    signal.pause()
    del node


def _traffic() -> tuple[int, int]:
    """Bytes that the head has received and sent."""
    lines = Path("/proc/net/dev").read_text().splitlines()
    fields = next(line for line in lines if "hub:" in line).partition(":")[2].split()
    return int(fields[0]), int(fields[8])


def _measure(folder: str, env: str, seconds: float, **options: Any) -> Result:
    marks: list[tuple[briskrl.Progress, tuple[float, ...]]] = []
    began: list[float] = []

    def watch(progress: briskrl.Progress) -> bool:
        began.append(progress.seconds)
        elapsed = progress.seconds - began[0] - _WARM_UP
        if elapsed > (seconds if marks else 0):
            marks.append((progress, (*_traffic(), time.process_time())))
        return len(marks) < 2

    options["settings"] = options.get("settings", {}) | {"eval_episodes": 0}
    out = tempfile.mkdtemp(dir=folder)
    run = briskrl.train(env, algo="impala", out=out, callback=watch, quiet=True, **options)
    (first, before), (last, after) = marks
    steps = last.steps - first.steps
    result = {
        "rate": steps / (last.seconds - first.seconds),
        "bytes_in_per_step": (after[0] - before[0]) / steps,
        "bytes_out_per_step": (after[1] - before[1]) / steps,
        "learner_us_per_step": 1e6 * run.summary["time"]["learning"] / run.steps,
        "main_process_us_per_step": 1e6 * (after[2] - before[2]) / steps,
        "workers": run.summary["workers"],
    }
    print(env, options, result, flush=True)
    time.sleep(3)  # for Ray to count the actors' CPUs as free again
    return result


def _throughput(folder: str) -> Result:
    pairs = [[_measure(folder, PONG, 12, cluster=on) for on in (None, _ADDRESS)] for _ in range(3)]
    local, remote = (median(run["rate"] for run in side) for side in zip(*pairs, strict=True))
    result: Result = {"share_of_local": remote / local, "pairs": pairs, "waiting": {}}
    for actors in (1, 2, 4, 8, 16):
        job = {"env_args": {"sleeps": True, "seconds": 5e-3}, "cluster": _ADDRESS}
        job["settings"] = {"num_envs": actors, "workers": actors, "rollout_length": 20}
        result["waiting"][actors] = _measure(folder, "benchmarks.slow:Slow", 5, **job)
    return result


def _lose_a_node(folder: str, node: subprocess.Popen[str], link: str) -> Result:
    """The link goes first, so the node says no goodbye."""
    seen: list[briskrl.Progress] = []

    def watch(progress: briskrl.Progress) -> None:
        if progress.steps > 5000:
            seen.append(progress)
        if len(seen) == 1:
            _shell(f"ip link set {link} down")
            node.kill()

    options = {"out": folder, "callback": watch, "quiet": True}
    summary = briskrl.train(PONG, algo="impala", seconds=120, cluster=_ADDRESS, **options).summary
    assert summary["workers"] == 2 and summary["events"], "no actor was replaced"
    return {key: summary[key] for key in ("stopped_by", "steps", "events")} | {
        "lost_at": seen[0].seconds,
        "longest_pause": max(b.seconds - a.seconds for a, b in pairwise(seen)),
    }


def _trials(folder: str, seconds: float) -> Counter[str]:
    """Only the rate is searched, so that every search's trials cost about the same."""
    found = briskrl.tune(
        "CartPole-v1",
        seconds=seconds,
        steps=50_000,
        space={"learning_rate": {"low": 1e-4, "high": 1e-2, "log": True}},
        out=tempfile.mkdtemp(dir=folder),
        cluster=_ADDRESS,
    )
    return Counter(trial["status"] for trial in found.trials)


def _searches(folder: str) -> Result:
    """On one node, on two, and on two of which one is killed."""
    result, nodes = {}, []
    for name, number in (("one", 2), ("two", 3)):
        nodes.append(_add_node(number))
        time.sleep(3)  # for the head to count the node's CPU
        result[name] = _trials(folder, 90)
    threading.Timer(15, nodes[-1].kill).start()
    return result | {"lost": _trials(folder, 60)}


def _scene(act: str, home: str, folder: str) -> None:
    os.environ.update(RAY_AUTH_MODE="token", RAY_AUTH_TOKEN=secrets.token_hex(16))
    _shell(f"ip link add hub type bridge; ip address add {_HEAD}/24 dev hub; ip link set hub up")
    options = ["--head", f"--node-ip-address={_HEAD}", "--num-cpus=0", "--include-dashboard=false"]
    options += [f"--object-store-memory={_STORE_BYTES}", f"--temp-dir={home}"]
    subprocess.run([Path(sys.executable).with_name("ray"), "start", *options], check=True)
    if act == "search":
        result = _searches(folder)
    else:
        nodes = [_add_node(number) for number in (2, 3)]
        time.sleep(3)  # for the head to count the nodes' CPUs
        result = _lose_a_node(folder, nodes[1], "to3") if act == "loss" else _throughput(folder)
    Path(home, "result.json").write_text(json.dumps(result))
    os._exit(0)  # this process is the first of its namespace, so the cluster ends with it


if __name__ == "__main__":
    {"scene": _scene, "node": _node}[sys.argv[1]](*sys.argv[2:])
