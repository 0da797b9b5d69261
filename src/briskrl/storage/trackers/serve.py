"""A tracker's process. It reads lines of JSON: the settings, then points, and then the summary."""

import gc
import json
import math
import os
import re
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

import msgspec
from filelock import FileLock, Timeout

from briskrl.core.errors import brief
from briskrl.storage import files
from briskrl.storage.trackers import mlflow_keys
from briskrl.system import start_up

_Point = tuple[int, dict[str, float]]
_MOST_METRICS, _MOST_PARAMETERS = 1000, 100  # in one call to MLflow
_MOST_BYTES_AT_ONCE = 2**20
_SECONDS_TO_WAIT = 30.0  # for the tracker's process of a run that was killed
# Both libraries would otherwise report to their makers.
_QUIET = {"WANDB_ERROR_REPORTING": "false", "MLFLOW_DISABLE_TELEMETRY": "true"}
_ANY_STORE = {"MLFLOW_ALLOW_FILE_STORE": "true"}  # or it refuses a folder that the user has named


class Sent(msgspec.Struct):
    """What a tracker's run has been sent, kept in the run folder for when the run resumes."""

    id: str = ""  # of the tracker's run
    last_steps: dict[str, int] = {}  # of each curve, for a tracker that can't be asked
    metric_keys: dict[str, str] = {}  # what the tracker calls each of our names
    parameter_keys: dict[str, str] = {}

    @classmethod
    def read(cls, folder: Path, tracker: str) -> "Sent":
        id = ""
        with suppress(FileNotFoundError, msgspec.DecodeError):
            id = (folder / f"{tracker}.id").read_text().strip()
            sent = msgspec.json.decode((folder / f"{tracker}.json").read_bytes(), type=cls)
            if sent.id == id:
                return sent
        return cls(id)

    def write(self, folder: Path, tracker: str) -> None:
        files.replace(folder / f"{tracker}.id", f"{self.id}\n".encode(), lasting=False)
        files.replace(folder / f"{tracker}.json", msgspec.json.encode(self), lasting=False)


def _flat(tree: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    """A slash within a key is escaped, so {"a/b": 1} and {"a": {"b": 2}} get different names."""
    flat: dict[str, Any] = {}
    for key, value in tree.items():
        name = prefix + re.sub(r"([\\/])", r"\\\1", key)
        flat |= _flat(value, f"{name}/") if isinstance(value, dict) else {name: value}
    return flat


def _extending(
    points: list[_Point], last_steps: dict[str, int], look_up: Callable[[str], int]
) -> Iterator[_Point]:
    """The points that lie past the end of their curves. `look_up` finds an end that isn't known.

    A resumed run goes back to its checkpoint, and a tracker can't drop the points since then.
    """
    for steps, scalars in points:
        for key in scalars.keys() - last_steps.keys():
            last_steps[key] = look_up(key)
        if new := {key: value for key, value in scalars.items() if steps > last_steps[key]}:
            last_steps.update(dict.fromkeys(new, steps))
            yield steps, new


def _has_failed(summary: dict[str, Any]) -> bool:
    return bool(summary.get("stopped_by", "error") == "error")


class WeightsAndBiases:
    def __init__(self, sent: Sent, name: str, settings: dict[str, Any]) -> None:
        import wandb

        os.environ.setdefault("WANDB_PROJECT", "briskrl")
        self._run = wandb.init(
            id=sent.id or None,
            name=os.environ.get("WANDB_NAME", name),
            resume="allow",
            settings=wandb.Settings(console="off", x_disable_stats=True, x_disable_meta=True),
        )
        sent.id, self._last_steps = self._run.id, sent.last_steps
        self._run.config.update(settings, allow_val_change=True)  # type: ignore[no-untyped-call]
        # Its own step takes one call each, and an evaluation shares its step with other points.
        self._run.define_metric("*", step_metric="steps")

    def write(self, points: list[_Point]) -> None:
        for steps, scalars in _extending(points, self._last_steps, lambda key: -1):
            self._run.log(scalars | {"steps": steps})

    def finish(self, summary: dict[str, Any]) -> None:
        self._run.summary.update(summary)
        self._run.finish(exit_code=int(_has_failed(summary)))


class MLflow:
    def __init__(self, sent: Sent, name: str, settings: dict[str, Any]) -> None:
        import mlflow

        self._client = mlflow.MlflowClient()
        if not sent.id:
            if not (experiment := os.environ.get("MLFLOW_EXPERIMENT_ID")):
                named = os.environ.get("MLFLOW_EXPERIMENT_NAME")
                experiment = mlflow.set_experiment(named).experiment_id if named else "0"
            sent.id = self._client.create_run(experiment, run_name=name).info.run_id
        self._id, self._keys = sent.id, sent.metric_keys
        self._client.update_run(self._id, status="RUNNING")
        self._earlier = self._client.get_run(self._id).data
        self._last_steps: dict[str, int] = {}
        self._write_parameters(_flat(settings), sent.parameter_keys)

    def _write_parameters(self, values: dict[str, Any], keys: dict[str, str]) -> None:
        """A parameter can't be changed, so a resumed run's new limits become tags."""
        from mlflow.entities import Param, RunTag

        mlflow_keys.assign(values, keys)
        old = self._earlier.params
        new = [(keys[name], f"{value!s:.500}") for name, value in values.items()]
        for start in range(0, len(new), _MOST_PARAMETERS):
            part = new[start : start + _MOST_PARAMETERS]
            self._client.log_batch(
                self._id,
                params=[Param(k, v) for k, v in part if k not in old],
                tags=[RunTag(k, v) for k, v in part if old.get(k, v) != v],
            )

    def _last_step(self, name: str) -> int:
        if (key := self._keys[name]) not in self._earlier.metrics:
            return -1
        return max(int(each.step) for each in self._client.get_metric_history(self._id, key))

    def write(self, points: list[_Point]) -> None:
        from mlflow.entities import Metric

        mlflow_keys.assign((name for _, scalars in points for name in scalars), self._keys)
        now = int(1000 * time.time())
        metrics = [
            Metric(self._keys[name], value, now, steps)
            for steps, scalars in _extending(points, self._last_steps, self._last_step)
            for name, value in scalars.items()
            if math.isfinite(value)
        ]
        for start in range(0, len(metrics), _MOST_METRICS):
            self._client.log_batch(self._id, metrics=metrics[start : start + _MOST_METRICS])

    def finish(self, summary: dict[str, Any]) -> None:
        flat = _flat(summary, "summary/")
        numbers = {name: value for name, value in flat.items() if type(value) in (int, float)}
        mlflow_keys.assign(numbers, self._keys)
        # MLflow shows the value at the highest step, so this goes after any earlier summary.
        steps = max([summary.get("steps", 0), *(self._last_step(name) + 1 for name in numbers)])
        self.write([(steps, numbers)])
        for key in flat.keys() & {"summary/stopped_by", "summary/error"}:
            self._client.set_tag(self._id, key, flat[key])
        self._client.set_terminated(self._id, "FAILED" if _has_failed(summary) else "FINISHED")


def _batches() -> Iterator[list[dict[str, Any]]]:
    """All that has arrived, since a tracker takes many points nearly as quickly as one."""
    rest = b""
    while chunk := os.read(0, _MOST_BYTES_AT_ONCE):
        *lines, rest = (rest + chunk).split(b"\n")
        yield [json.loads(line) for line in lines]


def serve(name: str, folder: Path) -> None:
    kind = WeightsAndBiases if name == "wandb" else MLflow
    sent, tracker = Sent.read(folder, name), None
    summary: dict[str, Any] = {}
    for messages in _batches():
        if messages and tracker is None:
            tracker = kind(sent, folder.name, messages[0]["settings"])
            sent.write(folder, name)
        if tracker:
            tracker.write([(m["steps"], m["scalars"]) for m in messages if "scalars" in m])
            sent.write(folder, name)
        summary = next((m["summary"] for m in messages if "summary" in m), summary)
    if tracker:
        tracker.finish(summary)
        sent.write(folder, name)


def serve_in_turn(name: str, folder: Path) -> None:
    """This process outlives a run that is killed, so the last one may still be sending."""
    with ExitStack() as stack:
        with suppress(Timeout):
            stack.enter_context(FileLock(folder / f".{name}.lock", timeout=_SECONDS_TO_WAIT))
        serve(name, folder)


if __name__ == "__main__":
    gc.set_threshold(start_up.THRESHOLD)
    os.environ.update(_QUIET | _ANY_STORE | dict(os.environ))
    with os.fdopen(os.dup(1), "w") as to_the_run:
        os.dup2(2, 1)  # what a library prints is no message of ours
        try:
            serve_in_turn(sys.argv[1], Path(sys.argv[2]))
        except Exception as error:
            print(brief(f"{type(error).__name__}: {error}"), file=to_the_run)
            sys.exit(1)
