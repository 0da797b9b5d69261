"""IMPALA and `tune` on a Ray head and two nodes, each in a network namespace with no way out."""

import contextlib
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
from collections.abc import Callable, Iterator
from functools import partial
from itertools import pairwise
from pathlib import Path
from statistics import median
from typing import Any
from unittest import mock

import psutil

import briskrl
from benchmarks.atari import PONG
from benchmarks.harness import ROOT, Result, fresh_folder
from briskrl.acting.actor import Actor
from briskrl.engines.compiled.model import CompiledModel
from tests.namespaces import ISOLATED, isolated

_HEAD = "10.77.0.1"
_ADDRESS = f"{_HEAD}:6379"
_STORE_BYTES = 300_000_000
_WARM_UP = 3.0  # seconds
_ACTOR_BYTES = 170_000_000


def _staged(act: str) -> Result:
    # A short path, since Ray's sockets go under it.
    with tempfile.TemporaryDirectory() as home:
        scene = [sys.executable, "-m", "benchmarks.cluster", "scene", act, home, fresh_folder()]
        isolated(scene, home, cwd=ROOT, check=True)
        return json.loads(Path(home, "result.json").read_text())


def cluster() -> Result:
    return _staged("throughput")


def learner_cost() -> Result:
    return _staged("cost")


def ray_scaling() -> Result:
    return _staged("scaling")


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


@contextlib.contextmanager
def _timing(kind: type, *names: str) -> Iterator[list[float]]:
    """Lists the CPU seconds of each call to those methods, within this process."""
    spent: list[float] = []

    def timed(method: Callable[..., Any]) -> Callable[..., Any]:
        def call(*arguments: Any, **named: Any) -> Any:
            started = time.thread_time()
            result = method(*arguments, **named)
            spent.append(time.thread_time() - started)
            return result

        return call

    with mock.patch.multiple(kind, **{name: timed(getattr(kind, name)) for name in names}):
        yield spent


def _measure(
    folder: str, env: str, seconds: float, warm_up: float = _WARM_UP, **options: Any
) -> Result:
    """Is timed once updates have begun, and a warm-up has passed."""
    marks: list[tuple[briskrl.Progress, tuple[float, ...]]] = []
    began: list[float] = []

    def watch(progress: briskrl.Progress) -> bool:
        if progress.updates and not began:
            began.append(progress.seconds)
        if began and progress.seconds - began[0] - warm_up > (seconds if marks else 0):
            # In A3C the actors run the network, so only the optimiser is the learner's.
            learning = sum(optimizer) + (0 if options["algo"] == "a3c" else sum(passes))
            marks.append((progress, (*_traffic(), time.process_time() - sum(acting), learning)))
        return len(marks) < 2

    options["settings"] = options.get("settings", {}) | {"eval_episodes": 0, "threads": 1}
    options = {"algo": "impala", "out": tempfile.mkdtemp(dir=folder), "quiet": True} | options
    with (
        _timing(CompiledModel, "forward", "final_memory", "backward", "fit") as passes,
        _timing(CompiledModel, "step") as optimizer,
        _timing(Actor, "work") as acting,
    ):
        run = briskrl.train(env, callback=watch, **options)
    (first, before), (last, after) = marks
    steps = last.steps - first.steps
    received, sent, busy, learning = ((b - a) / steps for a, b in zip(before, after, strict=True))
    result = {
        "rate": steps / (last.seconds - first.seconds),
        "bytes_in": received,
        "bytes_out": sent,
        "gradient_us": 1e6 * learning,
        "other_us": 1e6 * (busy - learning),
        "actor_us": 1e6 * sum(acting) / run.steps,
        "workers": run.summary["workers"],
    }
    print(env, options, result, flush=True)
    if options.get("cluster"):
        time.sleep(3)  # for Ray to count the actors' CPUs as free again
    return result


def _throughput(folder: str) -> Result:
    pairs = [[_measure(folder, PONG, 12, cluster=on) for on in (None, _ADDRESS)] for _ in range(3)]
    local, remote = (median(run["rate"] for run in side) for side in zip(*pairs, strict=True))
    return {"local": local, "remote": remote}


def _costs(folder: str) -> Result:
    """What the learner spends on a step of Pong, with default settings."""
    costs = {}
    for algo in ("a3c", "impala", "apex", "r2d2"):
        measure = partial(_measure, folder, PONG, algo=algo)
        alone, local = measure(3, settings={"workers": 0}), measure(10, settings={"workers": 1})
        costs[algo] = {"actor_us": alone["actor_us"], "local": local}
    for algo, cost in costs.items():  # last, since Ray's threads then stay in this process
        cost["ray"] = _measure(folder, PONG, 10, algo=algo, cluster=_ADDRESS)
    return costs


def _scaling(folder: str) -> Result:
    """By the milliseconds that a step waits, and then by the number of actors."""
    rates: Result = {}
    for milliseconds, counts in ((5, (1, 16, 64)), (25, (1, 64))):
        for actors in counts:
            if actors * _ACTOR_BYTES > psutil.virtual_memory().available:
                break
            job = {"env_args": {"seconds": milliseconds / 1000}}
            job["settings"] = {"num_envs": actors, "workers": actors, "rollout_length": 20}
            warm_up = _WARM_UP + actors / 2  # each loads its kernels for its first rollout
            run = _measure(folder, "benchmarks.slow:Slow", 10, warm_up, cluster=_ADDRESS, **job)
            rates.setdefault(milliseconds, {})[actors] = run["rate"]
    return rates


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
        lose = partial(_lose_a_node, node=nodes[1], link="to3")
        acts = {"loss": lose, "throughput": _throughput, "cost": _costs, "scaling": _scaling}
        result = acts[act](folder)
    Path(home, "result.json").write_text(json.dumps(result))
    os._exit(0)  # this process is the first of its namespace, so the cluster ends with it


if __name__ == "__main__":
    {"scene": _scene, "node": _node}[sys.argv[1]](*sys.argv[2:])
