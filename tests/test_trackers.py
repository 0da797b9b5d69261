"""W&B and MLflow, offline and on local files."""

import json
import os
from contextlib import closing
from pathlib import Path

import pytest

import briskrl
from briskrl.storage.trackers import feed
from helpers import python
from tasks import Reporter

pytestmark = pytest.mark.slow

READ_MLFLOW = """
import json, mlflow
client = mlflow.MlflowClient()
(run,) = client.search_runs(["0"])
points = [each.step for each in client.get_metric_history(run.info.run_id, "Training Reward")]
print(json.dumps([run.info.status, run.data.params, run.data.tags, run.data.metrics, points]))
"""
READ_CURVES = """
import json, mlflow
client = mlflow.MlflowClient()
(run,) = client.search_runs(["0"])
history = {key: client.get_metric_history(run.info.run_id, key) for key in run.data.metrics}
curves = {key: [(each.step, each.value) for each in curve] for key, curve in history.items()}
print(json.dumps([run.data.params, curves]))
"""
MOCK_WANDB = """
import json, uuid
from unittest.mock import Mock as Settings

def log(point):
    with open("logged", "a") as file:
        print(json.dumps(point), file=file)

def init(id, **others):
    return Settings(id=id or uuid.uuid4().hex, log=log)
"""


@pytest.fixture(autouse=True)
def offline(monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("WANDB_MODE", "offline")
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tmp_path}/mlflow.db")


def go(steps, log):
    settings = {"workers": 0, "gamma": 0.875}
    return briskrl.train(Reporter, steps=steps, log=log, out="run", settings=settings, quiet=True)


@pytest.mark.dependencies
def test_both_get_one_run_across_a_resume(caplog):
    first, second = (go(steps, ["wandb", "MLflow"]) for steps in (1500, 4000))
    assert not caplog.text

    status, params, tags, metrics, points = json.loads(python(READ_MLFLOW))
    assert (status, params["gamma"], params["steps"]) == ("FINISHED", "0.875", "1500")
    assert tags["steps"] == "4000" and metrics["summary/steps"] == second.steps
    assert min(points) < first.steps < max(points) and metrics["Info/stats/gold"] == 2.5

    logs = sorted(Path("wandb").glob("offline-run-*/*.wandb"))
    assert [log.name for log in logs] == [
        f"run-{Path('run/wandb.id').read_text().strip()}.wandb"
    ] * 2
    for word in (b"0.875", b"Training Reward", b"stopped_by"):
        assert word in logs[1].read_bytes()


@pytest.mark.parametrize(
    ("code", "cause"),
    [
        ("raise OSError('no room')", "OSError: no room"),
        ("import os; os._exit(9)", "status 9"),
        ("import time; time.sleep(1000)", "had not finished"),
    ],
)
def test_a_tracker_that_fails_ends_no_run(monkeypatch, caplog, tmp_path, code, cause):
    Path("mlflow.py").write_text(code)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.setattr(feed, "_SECONDS_TO_FINISH", 1 if "sleep" in code else 60)
    assert go(2000, "mlflow").stopped_by == "steps"
    assert caplog.text.count("logging to mlflow failed") == 1 and cause in caplog.text


def test_an_unknown_tracker_is_refused(cli):
    status, _, errors = cli("train", "CartPole-v1", "--log=wanb")
    assert status == 2 and "Did you mean 'wandb'" in errors and not Path("runs").exists()


def send(tracker, points, settings=None, summary=None):
    """One session of a run. Without a summary, it is one that was killed."""
    Path("run").mkdir(exist_ok=True)
    with closing(feed.Feed(tracker, Path("run"), settings or {})) as sent:
        for steps, scalars in points:
            sent.write(steps, scalars)
        if summary:
            sent.conclude(summary)


@pytest.mark.dependencies
def test_mlflow_has_one_point_a_step_and_one_curve_a_name(monkeypatch, tmp_path, caplog):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", (tmp_path / "store").as_uri())
    monkeypatch.setenv("MLFLOW_ALLOW_FILE_STORE", "true")
    names = {"x.y": 1, "xy": 2, "x?y": 3, "xy/z": 4, "XY": 5}
    settings = {"a.b": 1, "ab": 2, "c/d": 3, "c": {"d": 4}}
    summary = {"steps": 30, "stopped_by": "steps"}
    send("mlflow", [(n, names) for n in (10, 20, 30)], settings, summary | {"best": 1})
    backwards = dict(reversed(names.items()))
    send("mlflow", [(n, backwards) for n in (20, 25, 30, 40)], settings, summary | {"best": 2})
    assert not caplog.text

    parameters, curves = json.loads(python(READ_CURVES))
    assert parameters == {"ab": "2", "ab-2": "1", "c/d": "4", "c/d-2": "3"}
    assert curves.pop("summary/best") == [[30, 1], [31, 2]] and curves.pop("summary/steps")
    assert sorted(curves.values()) == [[[n, v] for n in (10, 20, 30, 40)] for v in names.values()]
    assert curves["xy"][0] == [10, 2]


def test_wandb_has_one_point_a_step(monkeypatch, tmp_path, caplog):
    Path("wandb.py").write_text(MOCK_WANDB)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    send("wandb", [(10, {"a": 1}), (20, {"a": 2})])
    send("wandb", [(20, {"a": 3}), (20, {"b": 4}), (30, {"a": 5})])
    Path("run/wandb.id").unlink()  # as for a new run in the same folder
    send("wandb", [(10, {"a": 6})])
    logged = [list(json.loads(line).values()) for line in Path("logged").read_text().splitlines()]
    assert logged == [[1, 10], [2, 20], [4, 20], [5, 30], [6, 10]] and not caplog.text
