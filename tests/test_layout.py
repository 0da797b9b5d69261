"""Workers, cores, and the choice between layouts."""

import os
import signal
import subprocess
import threading
import time
from pathlib import Path

import gymnasium
import numpy as np
import psutil
import pytest

import briskrl
from briskrl.envs.checks import step_cost
from briskrl.envs.checks.step_cost import StepCost
from briskrl.run.plan import layout
from briskrl.system.machine import usable_cores, usable_memory
from helpers import COMMAND, collect, column, python, rows, spec_for
from killing import KILL, survivors
from tasks import Counter, Faulty, Sleepy, Threads


def lay_out_cgroups(root, files):
    named = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in (named | {"proc/self/cgroup": "0::/job/step"}).items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(f"{text}\n")


@pytest.mark.parametrize(
    ("files", "affinity", "cores"),
    [
        ({"cpu.max": "200000 100000"}, 64, 2),
        ({"cpu.max": "50000 100000"}, 64, 1),
        ({"cpu.max": "max 100000"}, 3, 3),
        ({}, 3, 3),
        ({"job/cpu.max": "400000 100000", "job/step/cpu.max": "max 100000"}, 64, 4),
        ({"cpu/cpu.cfs_quota_us": "250000", "cpu/cpu.cfs_period_us": "100000"}, 64, 2),
        ({"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 5, 5),
    ],
)
def test_usable_cores(tmp_path, monkeypatch, files, affinity, cores):
    monkeypatch.setattr("psutil.Process.cpu_affinity", lambda own: range(affinity), raising=False)
    lay_out_cgroups(tmp_path, files)
    assert usable_cores(tmp_path) == cores


def plan(wall, busy, cores, env="CartPole-v1", **settings):
    run_spec = spec_for(env, **{"steps": 100_000} | settings)
    return layout.plan(run_spec.settings, run_spec.policy, StepCost(wall, busy), cores, None)


def test_workers_follow_the_cost_of_a_step():
    assert plan(5e-6, 5e-6, 4).workers == 0
    assert [plan(1e-3, 1e-3, cores).workers for cores in (1, 2, 4)] == [0, 1, 3]
    assert plan(5e-3, 2e-5, 2, num_envs=16).workers == 15
    assert plan(1e-3, 1e-3, 4, num_envs=1).workers == 0
    assert plan(5e-6, 5e-6, 4, workers=2).workers == 2


def test_engine_and_device_follow_the_network(monkeypatch):
    monkeypatch.setattr("briskrl.engines.accelerators.why_unusable", lambda device: None)

    def chosen(**settings):
        result = plan(1e-5, 1e-5, 4, **settings)
        return result.engine, result.device, result.threads

    assert chosen() == ("compiled", "cpu", 2)
    assert chosen(algo="a2c") == ("compiled", "cpu", 1)
    assert chosen(memory="lstm") == ("compiled", "cpu", 1)
    assert chosen(device="cuda:1")[:2] == ("torch", "cuda:1")
    assert chosen(hidden=[1024, 1024]) == ("torch", "cpu", 4)
    assert plan(1e-5, 1e-5, 2, hidden=[1024, 1024]).engine == "compiled"
    assert chosen(env="ALE/Pong-v5", device="cpu", threads=99) == ("compiled", "cpu", 4)


def test_the_probe_tells_waiting_from_working():
    run_spec = spec_for(Sleepy)
    cost = step_cost.measure(run_spec.task.make(), run_spec.policy, "Sleepy")
    assert cost.seconds - cost.busy > 1e-3  # of the 2 ms that it sleeps, on a machine of any speed


@pytest.mark.slow
@pytest.mark.parametrize(("env", "memory"), [("CartPole-v1", "lstm"), ("Pendulum-v1", None)])
def test_workers_change_no_episode(train, env, memory):
    settings = {"steps": 8000, "num_envs": 7, "memory": memory}
    inline, spread = (train(env, workers=workers, **settings) for workers in (0, 2))
    assert rows(inline, timings=False) == rows(spread, timings=False)
    assert spread.summary["workers"] == 2


def test_every_environment_has_its_own_stream():
    rollouts = [collect(spec_for("CartPole-v1", num_envs=8, seed=seed))[0] for seed in (0, 1)]
    for name, rows_used in (("part0", 1), ("action", 60)):
        streams = np.concatenate([r.arrays[name][:rows_used] for r in rollouts], axis=1)
        assert len({streams[:, b].tobytes() for b in range(16)}) == 16


@pytest.mark.slow
def test_each_process_has_one_maths_thread(train):
    run = train(Threads, steps=20, num_envs=2, rollout_length=12, workers=1, engine="torch")
    assert set(column(run, "Info/threads")[2:]) == {1}


@pytest.mark.slow
def test_a_script_needs_no_main_guard_for_lambdas_or_its_own_ids(tmp_path):
    code = """
import gymnasium, briskrl
from gymnasium.envs.classic_control import CartPoleEnv
class Mine(CartPoleEnv): pass
gymnasium.register("Mine-v0", "__main__:Mine", max_episode_steps=7)
for env in (lambda: Mine(), "Mine-v0"):
    run = briskrl.train(env, steps=500, settings={"workers": 1}, quiet=True)
    print(run.path, run.summary["workers"])
"""
    assert python(code).replace(os.sep, "/").splitlines() == [
        "runs/lambda-auto-0 1",
        "runs/Mine-v0-auto-0 1",
    ]


@pytest.mark.slow
def test_an_environment_that_cannot_travel_stays_inline(train):
    lock = threading.Lock()
    assert (
        train(
            lambda: lock and Sleepy(), workers="auto", steps=10**6, seconds=0.1, rollout_length=2
        ).summary["workers"]
        == 0
    )
    with pytest.raises(briskrl.InputError, match="can't be sent"):
        train(lambda: lock and Counter(), workers=1)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fault", "workers", "message"),
    [
        ("raise", 1, r"(?s)environment \d, step 300 .*ZeroDivisionError: the pump ran dry"),
        ("nan", 0, "environment 0, step 300 of its episode: element 0 of the observation is nan"),
        ("inf", 1, "step 300 of its episode: element 0 of the observation is inf"),
        ("reward", 0, "step 300 of its episode: the reward is inf"),
        ("mask", 0, "step 300 of its episode: the action mask allows no action"),
        ("exit", 1, "worker 1 exited with status 7. It had just been replaced 3 times"),
    ],
)
def test_a_broken_environment_is_named(train, tmp_path, fault, workers, message):
    with pytest.raises(briskrl.RunError, match=message):
        train(
            Faulty,
            env_args={"fault": fault, "at": 300},
            num_envs=2,
            workers=workers,
            eval_episodes=0,
        )
    assert '"stopped_by": "error"' in (tmp_path / "run0" / "summary.json").read_text()


@pytest.mark.slow
def test_an_environment_that_no_worker_can_make_stays_inline(train):
    home = os.getpid()

    def make():
        assert os.getpid() == home
        return Sleepy()

    options = {"num_envs": 2, "steps": 10**6, "seconds": 0.1}
    assert train(make, workers="auto", **options).summary["workers"] == 0


def test_environments_are_closed(train):
    opened = []

    class Tracked(gymnasium.Wrapper):
        def __init__(self):
            super().__init__(Counter())
            opened.append(self)

        def close(self):
            opened.remove(self)

    assert train(Tracked, steps=1).steps and not opened


def wait_for(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


@pytest.mark.slow
@pytest.mark.posix
@pytest.mark.parametrize(
    ("number", "status"), [(signal.SIGINT, 130), (signal.SIGTERM, 143), (KILL, -9)]
)
def test_a_signal_saves_and_leaves_no_worker(tmp_path, number, status):
    words = ["train", "CartPole-v1", "--seconds", "200", "--set", "workers=1", "--out", "run"]
    with subprocess.Popen(
        [*COMMAND, *words], stdout=subprocess.PIPE, stderr=subprocess.PIPE
    ) as parent:
        wait_for(lambda: Path("run/episodes.csv").exists() and rows("run"))
        family = psutil.Process(parent.pid).children(recursive=True)
        parent.send_signal(number)
        assert parent.communicate(timeout=120)[1] == b""
    assert parent.returncode == status
    assert family and not survivors(family, seconds=120)
    if number != KILL:
        assert '"stopped_by": "interrupt"' in Path("run/summary.json").read_text()
        assert briskrl.load("run", checkpoint="latest").act(np.zeros(4)) in (0, 1)


@pytest.mark.parametrize(
    "files",
    [
        {"job/memory.max": "5000000", "job/step/memory.max": "max"},
        {"memory/memory.limit_in_bytes": "5000000"},
    ],
)
def test_usable_memory_obeys_the_container(tmp_path, files):
    assert usable_memory(tmp_path) > 1e8
    lay_out_cgroups(tmp_path, files)
    assert usable_memory(tmp_path) == 5_000_000
