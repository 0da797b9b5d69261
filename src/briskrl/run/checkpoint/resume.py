"""The run that a folder already holds, and whether a command may go on with it."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec

from briskrl.algorithms import BUILT_IN
from briskrl.core.arrays import State, of_policy
from briskrl.core.errors import InputError
from briskrl.core.results import Run
from briskrl.core.secrets import HIDDEN
from briskrl.envs import sources, wrappers
from briskrl.envs.rivalry import Sides
from briskrl.run import display
from briskrl.run.checkpoint.policies import agents_state, describe_policy
from briskrl.run.plan.fingerprint.inputs import Checksums
from briskrl.run.plan.layout import Kept
from briskrl.run.plan.spec import RunSpec
from briskrl.settings import files
from briskrl.settings.resolve import FILES, Request
from briskrl.settings.schema import PRESETS, LayoutSettings, Limits, Settings
from briskrl.storage.folder import RunFolder

# These say when to stop and where to run, and change nothing that is learned.
_FREE = {
    *Limits.__struct_fields__,
    *LayoutSettings.__struct_fields__,
    *("save_seconds", "step_timeout", "eval_max_steps", "stall_steps"),
}
ALONE = "alone"
"""The id of a command with --overwrite that trains one run."""
_HORIZONS = {"horizon": "steps", "horizon_seconds": "s"}  # with their units


class Record(msgspec.Struct):
    """What a checkpoint says of the run besides its state."""

    given: list[str] = []  # the settings that the user chose
    kind: str | None = None  # of environment, which a name such as <python:lambda> doesn't tell
    inputs: Checksums = {}  # see `Fingerprint`
    overwrite: str | None = None  # if it was started by --overwrite, the id of that command
    sides: Sides = ()  # if its agents turned out to compete, as it trained
    layout: Kept | None = None
    events: list[dict[str, Any]] = []
    resumed_at: list[int] = []
    init_from: dict[str, Any] | None = None  # the run that this one started from
    calls: dict[str, str] = {}  # those by which a callback changed the task; see `Controls`


@dataclass
class SavedRun:
    folder: RunFolder
    saved: Request
    summary: dict[str, Any]
    path: Path | None  # of the checkpoint to go on from, unless it was stopped before its first
    state: State
    older: Iterator[tuple[Path, State]]
    record: Record

    def lend_settings(self, request: Request) -> None:
        """What the user never chose stays as it was saved, even if a preset has changed since."""
        saved = self.saved
        if self.path is None:  # it starts again, and there is no record of what was chosen
            return
        chosen = {*self.record.given, *_FREE, "env_list"}  # which could name code
        chosen -= request.implied.keys()
        request.inherited = {key: value for key, value in saved.values.items() if key not in chosen}
        request.revisited = chosen
        if "horizon" not in request.given and "horizon" in saved.values:
            for key in set(_HORIZONS) - request.given:
                request.values[key] = saved.values.get(key)
        elif "horizon_seconds" not in request.given:
            request.values["horizon_seconds"] = None

    def require_same(self, run_spec: RunSpec) -> None:
        settings, task = run_spec.settings, run_spec.task
        _refuse(self.folder, {"env": self.record.kind or task.kind}, {"env": task.kind})
        old, new = self.saved.values, settings.flat()
        keys = [key for key in old if key not in {*_FREE, *_HORIZONS}]
        keys = [key for key in keys if not (key in FILES and is_same_file(old[key], new[key]))]
        was = files.as_saved(self.saved.env_args)  # an older release saved secrets as they were
        _refuse(
            self.folder,
            {key: old[key] for key in keys} | arguments(was),
            {key: new.get(key) for key in keys} | arguments(files.as_saved(settings.env_args, was)),
        )
        if self.path and not _is_same_policy(self.path, self.state.get("policy", {}), run_spec):
            raise InputError(
                f"the spaces of {task.name} have changed since the run in {self.folder.path} was "
                "saved. Start afresh with --overwrite or another --out."
            )

    def is_made_by(self, overwrite: str) -> bool:
        """Whether a command with --overwrite only repeats the one that began this run.

        Several seeds share an id, since some may have finished when their command was stopped.
        """
        is_unfinished = self.summary.get("stopped_by", "interrupt") in ("interrupt", "error")
        is_sound = self.path and not self.summary.get("diverged")
        return bool(
            is_sound
            and self.record.overwrite == overwrite
            and (is_unfinished or overwrite != ALONE)
        )

    def finished(self, limits: Limits) -> Run | None:
        """The run as it stands, if it has met one of these limits already."""
        summary, target = self.summary, self.saved.values.get("target")
        try:
            counts = [float(summary[key]) for key in ("steps", "episodes", "seconds")]
            if summary["stopped_by"] not in ("steps", "episodes", "seconds", "target"):
                return None
            if summary["steps"] != self.state["recorder"]["tally"]["steps"]:
                return None
        except (KeyError, TypeError, ValueError):
            return None
        had_hit = summary["stopped_by"] == "target" and target is not None
        is_enough = had_hit and limits.target is not None and limits.target <= (target or 0)
        return Run(self.folder.path, summary) if is_enough or limits.reached(*counts) else None

    def death_note(self) -> str | None:
        if not self.folder.crash.exists():
            return None
        how = self.folder.how_it_crashed() or (
            "its process ended without a word, as by SIGKILL, lack of memory or a power cut."
        )
        return f"When this run was last trained, {how}"

    def schedule_note(self, settings: Settings, steps: int, seconds: float) -> str | None:
        old, new = self.saved.values, settings.flat()
        ends = {key: new[key] for key in _HORIZONS if new[key]}
        span = " or ".join(f"{end:,.12g} {_HORIZONS[key]}" for key, end in ends.items())
        if any(old.get(key) != new[key] for key in _HORIZONS):
            return f"Schedules now stretch over {span}, so rate and epsilon may jump."
        if all(old.get(key) == new[key] for key in Limits.__struct_fields__):
            return None
        is_past = steps >= settings.run.horizon_at(steps, seconds)
        return (
            f"The budget has changed. Schedules keep their horizon of {span}, and "
            f"{'' if is_past else 'then '}stay at their floors. To stretch them, add "
            f"{' '.join(f'--set {key}=N' for key in ends)}."
        )


def _is_same_policy(path: Path, saved: State, run_spec: RunSpec) -> bool:
    described = (describe_policy(path, of_policy(k, saved)) for k in range(len(run_spec.policies)))
    return saved.get("agents") == agents_state(run_spec).get("agents") and all(
        spec.acts_like(run_spec.policies[k]) and interface.equals(run_spec.task.interfaces[k])
        for k, (spec, interface) in enumerate(described)
    )


def _refuse(folder: RunFolder, old: dict[str, Any], new: dict[str, Any]) -> None:
    def text(values: dict[str, Any], key: str) -> str:
        if isinstance(value := values.get(key, "not given"), files.Secret):
            return HIDDEN
        return f"{repr(value) if isinstance(value, float) else display.text(value):.200}"

    pairs = {key: (old.get(key, ...), new.get(key, ...)) for key in old | new}
    # NaN equals nothing, so the texts are compared too.
    keys = [key for key, (was, now) in pairs.items() if was != now and repr(was) != repr(now)]
    if lines := [f"  {key}: was {text(old, key)}, now {text(new, key)}" for key in keys]:
        raise InputError(
            f"{folder.path} holds a run with other settings. Type them as they were to "
            "resume it, or start afresh with --overwrite or another --out.\n" + "\n".join(lines)
        )


def _plain(env: str) -> str:
    """A file may have moved with the run."""
    if sources.names_file(env):
        return Path(env).name.removeprefix("ale_py:")
    return env.removeprefix("ale_py:")


def is_same_file(old: str | None, new: str | None) -> bool:
    """It may have moved, or gone. Its content is in the fingerprint."""
    if not (old and new):
        return old == new
    was, now = Path(old), Path(new)
    return was.samefile(now) if was.exists() and now.exists() else was.name == now.name


def arguments(saved: dict[str, Any]) -> dict[str, Any]:
    """By their names in a message. An object's content is in the fingerprint."""
    return {
        f"the environment's {key}": "an object" if type(value) is files.Unsaved else value
        for key, value in saved.items()
    }


def find_saved_run(folder: RunFolder, request: Request) -> SavedRun:
    layer = files.read(folder.config).layer
    old = {key: str(layer.values.get(key)) for key in ("env", "algo", "preset")}
    old |= {key: name.lower() for key, name in old.items() if name.lower() in {*BUILT_IN, *PRESETS}}
    new = {"env": sources.name_of(request.env), "algo": request.algo, "preset": request.preset}
    _refuse(folder, *({key: _plain(name) for key, name in names.items()} for names in (old, new)))
    # The algorithm is the one that was asked for: a folder never makes code run by itself.
    saved, summary = Request([layer], request.definition), folder.read_summary()
    _refuse(folder, *({"wrappers": wrappers.short_names(r.wrappers)} for r in (saved, request)))
    saves = folder.saves()
    path, state = next(saves, (None, {}))
    has_ended = summary.get("stopped_by") not in (None, "error", "interrupt")
    if path is None and (has_ended or folder.has_saved.exists()):
        raise InputError(
            f"the run in {folder.path} has lost its checkpoints, so it can't go on. Start afresh "
            "with --overwrite or another --out."
        )
    try:
        record = msgspec.convert(state.get("session", {}), Record)
        if record.layout is None and path and "engine" in summary:
            record.layout = msgspec.convert(summary, Kept)
    except msgspec.ValidationError as error:
        raise InputError(f"the record of the run in {folder.path} is malformed: {error}") from error
    return SavedRun(folder, saved, summary, path, state, saves, record)
