"""A tracker's process. It reads lines of JSON: the settings, then points, and then the summary."""

import json
import math
import os
import re
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from briskrl.core.errors import brief

_Point = tuple[int, dict[str, float]]
_MOST_METRICS, _MOST_PARAMETERS = 1000, 100  # in one call to MLflow
_MOST_BYTES_AT_ONCE = 2**20
# Both libraries would otherwise report to their makers.
_QUIET = {"WANDB_ERROR_REPORTING": "false", "MLFLOW_DISABLE_TELEMETRY": "true"}
_ANY_STORE = {"MLFLOW_ALLOW_FILE_STORE": "true"}  # or it refuses a folder that the user has named


def _flat(tree: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in tree.items():
        flat |= (
            _flat(value, f"{prefix}{key}/") if isinstance(value, dict) else {prefix + key: value}
        )
    return flat


def _has_failed(summary: dict[str, Any]) -> bool:
    return bool(summary.get("stopped_by", "error") == "error")


class WeightsAndBiases:
    def __init__(self, id: str | None, name: str, settings: dict[str, Any]) -> None:
        import wandb

        os.environ.setdefault("WANDB_PROJECT", "briskrl")
        self._run = wandb.init(
            id=id,
            name=os.environ.get("WANDB_NAME", name),
            resume="allow",
            settings=wandb.Settings(console="off", x_disable_stats=True, x_disable_meta=True),
        )
        self.id: str = self._run.id
        self._run.config.update(settings, allow_val_change=True)  # type: ignore[no-untyped-call]
        # Its own step only goes forward, and a resumed run goes back to its checkpoint.
        self._run.define_metric("*", step_metric="steps")

    def write(self, points: list[_Point]) -> None:
        for steps, scalars in points:
            self._run.log(scalars | {"steps": steps})

    def finish(self, summary: dict[str, Any]) -> None:
        self._run.summary.update(summary)
        self._run.finish(exit_code=int(_has_failed(summary)))


class MLflow:
    def __init__(self, id: str | None, name: str, settings: dict[str, Any]) -> None:
        import mlflow
        from mlflow.entities import Param, RunTag

        self._client = mlflow.MlflowClient()
        if id is None:
            if not (experiment := os.environ.get("MLFLOW_EXPERIMENT_ID")):
                named = os.environ.get("MLFLOW_EXPERIMENT_NAME")
                experiment = mlflow.set_experiment(named).experiment_id if named else "0"
            id = self._client.create_run(experiment, run_name=name).info.run_id
        self.id: str = id
        self._client.update_run(id, status="RUNNING")
        # A parameter can't be changed, so a resumed run's new limits become tags.
        old = self._client.get_run(id).data.params
        new = [(self._key(key), f"{value!s:.500}") for key, value in _flat(settings).items()]
        for start in range(0, len(new), _MOST_PARAMETERS):
            part = new[start : start + _MOST_PARAMETERS]
            self._client.log_batch(
                id,
                params=[Param(k, v) for k, v in part if k not in old],
                tags=[RunTag(k, v) for k, v in part if old.get(k, v) != v],
            )

    @staticmethod
    def _key(name: str) -> str:
        """It must be fit for a file's path."""
        parts = (re.sub(r"[^\w -]", "", part).strip() or "_" for part in name.split("/"))
        return "/".join(parts)[:240].rstrip("/")

    def write(self, points: list[_Point]) -> None:
        from mlflow.entities import Metric

        now = int(1000 * time.time())
        metrics = [
            Metric(self._key(key), value, now, steps)
            for steps, scalars in points
            for key, value in scalars.items()
            if math.isfinite(value)
        ]
        for start in range(0, len(metrics), _MOST_METRICS):
            self._client.log_batch(self.id, metrics=metrics[start : start + _MOST_METRICS])

    def finish(self, summary: dict[str, Any]) -> None:
        flat = _flat(summary, "summary/")
        numbers = {key: value for key, value in flat.items() if type(value) in (int, float)}
        self.write([(summary.get("steps", 0), numbers)])
        for key in flat.keys() & {"summary/stopped_by", "summary/error"}:
            self._client.set_tag(self.id, key, flat[key])
        self._client.set_terminated(self.id, "FAILED" if _has_failed(summary) else "FINISHED")


def _batches() -> Iterator[list[dict[str, Any]]]:
    """All that has arrived, since a tracker takes many points nearly as quickly as one."""
    rest = b""
    while chunk := os.read(0, _MOST_BYTES_AT_ONCE):
        *lines, rest = (rest + chunk).split(b"\n")
        yield [json.loads(line) for line in lines]


def serve(name: str, folder: Path) -> None:
    kind = WeightsAndBiases if name == "wandb" else MLflow
    kept, tracker = folder / f"{name}.id", None
    summary: dict[str, Any] = {}
    for messages in _batches():
        if messages and tracker is None:
            known = kept.read_text().strip() if kept.exists() else None
            tracker = kind(known, folder.name, messages[0]["settings"])
            kept.write_text(f"{tracker.id}\n")
        if tracker:
            tracker.write([(m["steps"], m["scalars"]) for m in messages if "scalars" in m])
        summary = next((m["summary"] for m in messages if "summary" in m), summary)
    if tracker:
        tracker.finish(summary)


if __name__ == "__main__":
    os.environ.update(_QUIET | _ANY_STORE | dict(os.environ))
    with os.fdopen(os.dup(1), "w") as to_the_run:
        os.dup2(2, 1)  # what a library prints is no message of ours
        try:
            serve(sys.argv[1], Path(sys.argv[2]))
        except Exception as error:
            print(brief(f"{type(error).__name__}: {error}"), file=to_the_run)
            sys.exit(1)
