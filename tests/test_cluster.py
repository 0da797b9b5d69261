"""Actors on a real Ray cluster."""

import json
import shutil
import socket
import sys
import tempfile
from pathlib import Path

import numpy as np
import pytest

from briskrl.pools.cluster import ClusterPool
from helpers import TASKS, greedy_score
from namespaces import can_isolate, isolated
from tasks import Masked

MINE = """
import os, pathlib
from neighbour import Masked

class Mine(Masked):
    def __init__(self):
        super().__init__()
        pathlib.Path({folder!r}, str(os.getpid())).touch()
"""


@pytest.mark.slow
@pytest.mark.skipif(not can_isolate(), reason="needs network namespaces")
def test_impala_survives_a_killed_actor_on_a_cluster_with_a_token(tmp_path):
    Path("pids").mkdir()
    Path("mine.py").write_text(MINE.format(folder=str(tmp_path / "pids")))
    shutil.copy(TASKS, "neighbour.py")
    shutil.copy(Path(TASKS).with_name("agent_tasks.py"), ".")
    scene = [sys.executable, Path(__file__).with_name("cluster_scene.py")]
    # A short path, since Ray's sockets go under it.
    with tempfile.TemporaryDirectory() as home:
        result = isolated([*scene, home], home, capture_output=True, text=True, timeout=240)
    assert result.returncode == 0, result.stdout[-2000:] + result.stderr[-4000:]
    summary = json.loads(Path("run/summary.json").read_text())
    assert summary["workers"] == 2 and "was lost" in summary["events"][0]["event"]
    assert greedy_score("run", Masked(), checkpoint="latest") > 0.9
    assert "Resuming the run in pole" in result.stdout and "Not restored" not in result.stdout
    for folder in ("sac", "relay"):
        assert json.loads(Path(folder, "summary.json").read_text())["updates"] > 0
    for folder in ("seeds/seed-1", "search/trials/0002", "search/reruns/0000-1"):
        assert json.loads(Path(folder, "summary.json").read_text())["stopped_by"] == "steps"
    assert json.loads(Path("seeds/seed-1/summary.json").read_text())["resumed_at"]
    status, error = json.loads(Path("stranger.json").read_text())
    assert status == 2 and "token" in error


@pytest.mark.parametrize(("shares", "versions"), [(True, [0, 0, 2, 2]), (False, [0, 1, 2, 3])])
def test_shared_weights_are_renewed_before_a_worker_gets_them_twice(monkeypatch, shares, versions):
    sent = []
    monkeypatch.setattr(ClusterPool, "_start", lambda *_: None)
    monkeypatch.setattr(ClusterPool, "wait_until_ready", lambda _: None)
    monkeypatch.setattr(ClusterPool, "_send", lambda _, order: sent.append(order.inputs.arrays))
    pool = ClusterPool([b"", b""], ["first", "second"], cpus=1, timeout=1, shares_inputs=shares)
    for version, worker in enumerate((0, 1, 1, 0)):
        pool.order(worker, {"weights": np.array([version])})
    assert [arrays["weights"][0] for arrays in sent] == versions


def test_a_cluster_that_is_not_there_is_a_clear_error(cli):
    with socket.socket() as ours:
        ours.bind(("127.0.0.1", 0))  # and never listens
        address = f"127.0.0.1:{ours.getsockname()[1]}"
        status, _, error = cli("train", "CartPole-v1", "--cluster", address)
    assert status == 2 and f"can't reach a Ray cluster at {address}" in error
    assert not Path("runs").exists()


@pytest.mark.parametrize("address", ["local", "auto", "", "host:port"])
def test_no_address_makes_it_start_a_cluster(cli, address):
    status, _, error = cli("train", "CartPole-v1", "--cluster", address)
    assert status == 2 and "must be the head's HOST:PORT" in error
