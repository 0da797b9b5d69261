"""From what the user asked for to best.toml."""

import time
from collections.abc import Callable
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

import msgspec

from briskrl.commands.train import Training
from briskrl.commands.tune.start import starting_point
from briskrl.commands.whole_runs import checked, job_pool
from briskrl.core import results, secrets
from briskrl.core.errors import InputError, is_out_of_room, require_extra
from briskrl.core.ranges import Positive
from briskrl.envs import sources, wrappers
from briskrl.insight import search_report
from briskrl.insight.verdict import judge
from briskrl.run import display
from briskrl.run.naming import command_with, names_beside
from briskrl.run.plan.fingerprint.data_files import names_a_path
from briskrl.run.plan.fingerprint.inputs import Fingerprint, in_words
from briskrl.settings import files
from briskrl.settings import space as spaces
from briskrl.settings.layers import Layer
from briskrl.settings.resolve import FILES
from briskrl.settings.schema import SHAPING, LayoutSettings, Settings
from briskrl.settings.values import convert
from briskrl.storage import files as storage
from briskrl.storage.folder import default_path
from briskrl.storage.search import Ledger, SearchFolder, Trial
from briskrl.system import user_code
from briskrl.system.interrupts import stopping
from briskrl.system.output import tolerant_output

# They change nothing that is learned.
_INCIDENTAL = {*LayoutSettings.__struct_fields__, "eval_max_steps", "stall_steps", "loop_steps"}
_ARGUMENT, _HASHED, _OBJECT, _A_FILE = "the environment's ", "hash ", "an object", "a file"


@secrets.without_causes()
@tolerant_output()
def tune(
    asked: Training, seconds: object, space: spaces.SpaceLike, say: Callable[[str], None]
) -> results.Search:
    started, budget = time.perf_counter(), convert("--seconds", seconds, Positive)
    require_extra("tune", "tune", "optuna")
    from briskrl.commands.tune.search import Search
    from briskrl.commands.tune.study import Study

    if asked.config.test:
        raise InputError("the config file is in test mode, which has nothing to tune.")
    request = asked.request()
    usual = default_path(sources.name_of(request.require_env()), request.label, "search")
    folder = SearchFolder(Path(asked.out).expanduser() if asked.out else usual)
    with closing(folder):
        start = starting_point(asked, spaces.keys_of(space), folder.claim(), budget, say)
    if start:
        layer = replace(asked.config.layer, values=start | asked.config.layer.values)
        flags = replace(asked.flags, values=asked.flags.values | {"algo": start["algo"]})
        asked = replace(asked, config=replace(asked.config, layer=layer), flags=flags)
    with stopping() as stop:
        searched = _space(asked, space)
        training, settings = checked(asked)
        study = Study(searched, settings.run.seed)
        with closing(folder), stop.allowing(grace=None):
            ledger = _ledger(folder, training, settings, searched)
            ledger.start = start
            if ledger.finished_at < budget:
                ledger.trials = [trial for trial in ledger.trials if not _was_unlucky(trial)]
                with job_pool(training, settings, asked.cluster) as pool:
                    folder.write(ledger)
                    say(_opening(ledger, searched, settings, pool.size))
                    first = _first_trials(asked, settings, searched)
                    Search(folder, ledger, study, settings, pool, say).run(
                        budget, started, first, stop
                    )
            verdict = judge(ledger)
            by_number = {trial.number: trial.values for trial in ledger.trials}
            best = by_number[verdict.winner.trial] if verdict.winner else {}
            storage.replace(folder.best, _as_config(asked, best, settings).encode())
            importances = study.importances(ledger.trials)
            title = f"{settings.run.env}, {settings.definition.name.upper()}"
            page = search_report.page(title, list(searched), ledger.trials, verdict, importances)
            storage.replace(folder.report, page.encode(errors="replace"))
        say(f"{len(ledger.trials):,} trials in {ledger.seconds:.0f} s. {verdict.text}")
        if best:
            say(f"Its settings: {display.pairs(best)}.")
        say(f"The report is in {folder.path / folder.report.name}")
        config = str(folder.path / folder.best.name)
        beside = names_beside(asked.encoder, settings.env_args)
        say(f"To train: {command_with(['train', '--config', config], beside)}")
    return results.Search(
        path=folder.path,
        config=folder.best,
        winner=verdict.winner and verdict.winner.trial,
        settings=best,
        interval=verdict.winner and verdict.winner.interval,
        verdict=verdict.text,
        importances=importances,
        trials=msgspec.to_builtins(ledger.trials),
    )


def _space(asked: Training, given: spaces.SpaceLike) -> spaces.Space:
    """Without what the user holds fixed."""
    request = asked.request()
    space = spaces.read(given, request.definition)
    if request.values.get("init_from"):
        for key in space.keys() & {*SHAPING, *request.definition.settings.shaping}:
            raise InputError(f"{key} can't be searched: the policy of --init-from fixes it.")
    free = {key: each for key, each in space.items() if key not in asked.flags.values}
    if not free:
        raise InputError(
            "there is nothing to search: the space is empty, or --set fixes all of it."
        )
    return free


def _first_trials(asked: Training, start: Settings, space: spaces.Space) -> list[dict[str, Any]]:
    """The start and, if a config has moved it, the preset's own values."""
    config = asked.config.layer
    if not config.values.keys() & space:
        return [{}]
    others = {key: value for key, value in config.values.items() if key not in space}
    _, usual = checked(
        replace(asked, config=replace(asked.config, layer=replace(config, values=others)))
    )
    values = {key: usual.flat()[key] for key in space}
    return [{}] if values.items() <= start.flat().items() else [{}, values]


def _was_unlucky(trial: Trial) -> bool:
    """It failed by the machine's fault, and so runs again."""
    return trial.is_lost or is_out_of_room(trial.error or "")


def _ledger(
    folder: SearchFolder, training: Training, settings: Settings, space: spaces.Space
) -> Ledger:
    assert training.preloaded
    ledger, fingerprint = folder.claim(), Fingerprint({}, known=training.preloaded.inputs)
    asked = _asked(settings, space, like=ledger.asked if ledger else {})
    if not ledger:
        return Ledger(asked, inputs=fingerprint.checksums)
    # An older release saved more, and secrets as they were.
    old = {key: text for key, text in ledger.asked.items() if key not in _INCIDENTAL}
    old |= {key: repr(_A_FILE) for key in FILES if old.get(key, "None") != "None"}
    plain = {_ARGUMENT + key: repr(value) for key, value in settings.env_args.items()}
    keys = [*old, *(key for key in asked if key.startswith(_ARGUMENT) and key not in old)]
    texts = ((key, old.get(key, "not given"), asked.get(key, "not given")) for key in keys)
    lines = [
        f"  {key}: has changed"
        if _HASHED in was + now
        else f"  {key}: was {was:.200}, now {now:.200}"
        for key, was, now in texts
        if was not in (now, plain.get(key)) and not (now == _OBJECT and key not in old)
    ]
    if changes := fingerprint.changes_since(ledger.inputs):
        lines.append(f"  {in_words(changes)}")
    if lines:
        raise InputError(
            f"{folder.path} holds a search with other settings or inputs. Give them as they were "
            "to resume it, or choose another folder with --out.\n" + "\n".join(lines)
        )
    fingerprint.follow(ledger.inputs)
    ledger.asked, ledger.inputs = asked, fingerprint.checksums
    return ledger


def _asked(settings: Settings, space: spaces.Space, like: dict[str, str]) -> dict[str, str]:
    """A secret keeps the salt that it has in `like`."""
    values = settings.flat() | {"env": Path(settings.run.env).name}  # a file may have moved
    values["wrappers"] = wrappers.short_names(settings.run.wrappers or ())
    values |= {key: _A_FILE for key in FILES if values[key]}  # its content is in the fingerprint
    asked = {key: repr(value) for key, value in values.items() if key not in _INCIDENTAL}
    for key, saved in files.as_saved(settings.env_args).items():
        name, text = _ARGUMENT + key, _OBJECT if isinstance(saved, files.Unsaved) else repr(saved)
        if isinstance(saved, files.Secret):
            salt = like.get(name, "").removeprefix(_HASHED)
            text = _HASHED + secrets.salted_hash(key, settings.env_args[key], salt)
        asked[name] = text
    return asked | {"the space": msgspec.json.encode(space, order="sorted").decode()}


def _opening(ledger: Ledger, space: spaces.Space, settings: Settings, width: int) -> str:
    steps = f" of {settings.limits.steps:,} steps" if settings.limits.steps else ""
    resumed = f" Resuming after {len(ledger.trials):,} trials." if ledger.trials else ""
    return f"Searching {', '.join(space)}, with {width} trial(s){steps} at a time.{resumed}"


def _as_config(asked: Training, values: dict[str, Any], settings: Settings) -> str:
    """Only what was chosen, so that the preset adapts the rest as it did in the trials."""
    request = replace(asked, trial=Layer(values)).request()
    names = {"env": sources.name_of(request.env), "algo": request.algo, "preset": request.preset}
    chosen = {key: user_code.absolute(name) for key, name in names.items()} | request.values
    if request.eval_env:
        chosen["eval_env"] = user_code.absolute(sources.name_of(request.eval_env))
    if request.wrappers:
        chosen["wrappers"] = [user_code.absolute(wrappers.name_of(w)) for w in request.wrappers]
    if chosen.get("horizon") == chosen.get("steps"):
        chosen.pop("horizon", None)
    chosen.pop("seed", None)
    if asked.encoder is not None:  # so that it is refused without one
        chosen["network"] = "custom"
    arguments = {
        key: user_code.absolute_if_there(value)
        if type(value) is str and names_a_path(key, value)
        else value
        for key, value in settings.env_args.items()
    }
    return files.to_toml(chosen, files.as_saved(arguments))
