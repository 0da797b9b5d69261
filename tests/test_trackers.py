"""W&B and MLflow, offline and on local files."""

import json
import os
from pathlib import Path

import pytest

import briskrl
from briskrl.storage.trackers import feed
from helpers import python
from tasks import Reporter

READ_MLFLOW = """
import json, mlflow
client = mlflow.MlflowClient()
(run,) = client.search_runs(["0"])
points = [each.step for each in client.get_metric_history(run.info.run_id, "Training Reward")]
print(json.dumps([run.info.status, run.data.params, run.data.tags, run.data.metrics, points]))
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
