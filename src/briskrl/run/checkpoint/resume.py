"""The run that a folder already holds, and whether a command may go on with it."""

import tomllib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import msgspec

from briskrl.algorithms import BUILT_IN
from briskrl.core.arrays import State, of_policy
from briskrl.core.errors import InputError
from briskrl.core.results import Run
from briskrl.core.rollout import owner_of
from briskrl.core.secrets import HIDDEN
from briskrl.envs import sources, wrappers
from briskrl.envs.rivalry import Sides
from briskrl.run import display
from briskrl.run.checkpoint.policies import agents_state, describe_policy
from briskrl.run.plan.fingerprint.inputs import Checksums
from briskrl.run.plan.layout import Kept
from briskrl.run.plan.spec import RunSpec
from briskrl.settings import files
from briskrl.settings.layers import Layer
from briskrl.settings.resolve import FILES, HORIZONS, NAMING, Request, saved_candidate
from briskrl.settings.schema import PRESETS, LayoutSettings, Limits, Settings
from briskrl.storage.folder import Entry, RunFolder

# These say when to stop and where to run, and change nothing that is learned.
_FREE = {
    *Limits.__struct_fields__,
    *LayoutSettings.__struct_fields__,
    *("save_seconds", "step_timeout", "eval_max_steps", "stall_steps", "loop_steps"),
}
# A run that saved none of these had none.
_NEWER = ("cost_limits", "info_sums", "critic_inputs", "entities")
ALONE = "alone"
"""The id of a command with --overwrite that trains one run."""


class Raced(msgspec.Struct):
    """A candidate, as it was planned."""

    entry: Entry
    settings: str  # as in config.toml, without the environment's arguments
    layout: Kept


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
    race: list[Raced] = []


@dataclass
class SavedRun:
    folder: RunFolder
    request: Request  # the command's, with the run's own algorithm if it left that open
    saved: Request
    summary: dict[str, Any]
    path: Path | None  # of the checkpoint to go on from, unless it was stopped before its first
    state: State
    older: Iterator[tuple[Path, State]]
    record: Record

    def lend_settings(self) -> None:
        """What the user never chose stays as it was saved, even if a preset has changed since."""
        saved, request = self.saved, self.request
        if self.path is None:  # it starts again, and there is no record of what was chosen
            return
        chosen = {*self.record.given, *_FREE, "env_list"}  # which could name code
        chosen -= request.implied.keys()
        request.inherited = {key: value for key, value in saved.values.items() if key not in chosen}
        request.revisited = chosen
        if "horizon" not in request.given and "horizon" in saved.values:
            for key in set(HORIZONS) - request.given:
                request.values[key] = saved.values.get(key)
        elif "horizon_seconds" not in request.given:
            request.values["horizon_seconds"] = None

    def candidates(self, asked: Settings) -> list[tuple[Entry, Request]]:
        """A race's, as they were saved, but for the limits and the layout that are `asked` for."""
        values, found = asked.flat(), []
        free = {key: values[key] for key in (*_FREE, *HORIZONS)}
        for entry, settings, _ in map(msgspec.structs.astuple, self.record.race):
            own = {k: v for k, v in _values_in(settings).items() if k not in NAMING}
            request = Request([Layer(saved_candidate(own) | free)])
            request.env, request.env_args = self.request.env, self.request.env_args
            request.eval_env = self.request.eval_env
            request.wrappers, request.given = self.request.wrappers, self.request.given
            request.inherited = {}
            found.append((msgspec.structs.replace(entry), request))
        return found

    def require_same(self, run_spec: RunSpec, candidates: Sequence[RunSpec]) -> None:
        """`run_spec` is of `request`."""
        settings, task = run_spec.settings, run_spec.task
        _refuse(self.folder, {"env": self.record.kind or task.kind}, {"env": task.kind})
        old, new = self.saved.values, settings.flat()
        old = dict.fromkeys(_NEWER) | old | {"eval_env": self.saved.eval_env}
        keys = [key for key in old if key not in {*_FREE, *HORIZONS}]
        keys = [key for key in keys if not (key in FILES and is_same_file(old[key], new[key]))]
        was = files.as_saved(self.saved.env_args)  # an older release saved secrets as they were
        _refuse(
            self.folder,
            {key: old[key] for key in keys} | arguments(was),
            {key: new.get(key) for key in keys} | arguments(files.as_saved(settings.env_args, was)),
        )
        policy = self.state.get("policy", {})
        leader = candidates[min(owner_of(policy), len(candidates) - 1)]
        if self.path and not _is_same_policy(self.path, policy, leader):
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
            counts[2] -= float(summary.get("compiling_seconds", 0))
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
        ends = {key: new[key] for key in HORIZONS if new[key]}
        span = " or ".join(f"{end:,.12g} {HORIZONS[key]}" for key, end in ends.items())
        if any(old.get(key) != new[key] for key in HORIZONS):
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


def _values_in(settings: str) -> dict[str, Any]:
    try:
        return Layer(tomllib.loads(settings)).values
    except (ValueError, RecursionError) as error:
        raise InputError(f"a candidate's saved settings are malformed: {error}") from error


def _require_a_candidate(
    folder: RunFolder, config: dict[str, Any], candidates: list[dict[str, Any]]
) -> None:
    """An edit to a race's config.toml would otherwise be ignored."""
    nearest = max(candidates, key=lambda own: sum(config.get(k) == v for k, v in own.items()))
    _refuse(folder, config, nearest)


def find_saved_run(folder: RunFolder, request: Request) -> SavedRun:
    layer, summary = files.read(folder.config).layer, folder.read_summary()
    old = {key: str(layer.values.get(key)) for key in ("env", "algo", "preset")}
    old |= {key: name.lower() for key, name in old.items() if name.lower() in {*BUILT_IN, *PRESETS}}
    new = {"env": sources.name_of(request.env), "preset": request.preset}
    _refuse(folder, {key: _plain(old[key]) for key in new}, {k: _plain(v) for k, v in new.items()})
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

    is_open = bool(request.raced) or not request.names_algo
    if record.race and request.raced:  # config.toml is the leader's, and the command is the first's
        free = {key: value for key, value in layer.values.items() if key in {*_FREE, *HORIZONS}}
        _require_a_candidate(
            folder, layer.values, [_values_in(c.settings) | free for c in record.race]
        )
        layer = replace(layer, values=_values_in(record.race[0].settings) | free)
        request = request.variant(saved_candidate(record.race[0].entry.values))
    elif path and is_open and old["algo"] in BUILT_IN:
        request = request.variant({"algo": old["algo"]})
    elif not (request.raced and old["algo"] in request.raced):  # a race would start again
        _refuse(folder, {"algo": _plain(old["algo"])}, {"algo": _plain(request.algo)})
    # The algorithm is the one that was asked for: a folder never makes code run by itself.
    saved = Request([layer], None if request.raced else request.definition)
    _refuse(folder, *({"wrappers": wrappers.short_names(r.wrappers)} for r in (saved, request)))
    return SavedRun(folder, request, saved, summary, path, state, saves, record)
