"""Training, from what the user asked for to a finished run folder."""

import os
import time
from collections.abc import Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from briskrl.algorithms.definition import Algorithm
from briskrl.core import secrets
from briskrl.core.errors import InputError, warn
from briskrl.core.results import Run
from briskrl.engines.accelerators import why_unusable
from briskrl.engines.compiled.warm_up import compiling_ahead
from briskrl.envs import sources
from briskrl.kernels.jit import announcing_compilation, timing_compilation
from briskrl.run.checkpoint.resume import ALONE, Raced, Record, SavedRun, find_saved_run
from briskrl.run.checkpoint.saver import Saver, require_savable
from briskrl.run.display import Display
from briskrl.run.plan import networks
from briskrl.run.plan.candidates import Entrant, entrants
from briskrl.run.plan.fingerprint.inputs import PARENT, Change, Checksums, Fingerprint, in_words
from briskrl.run.plan.layout import Kept
from briskrl.run.plan.prepare import Plan, folder_for, prepare
from briskrl.run.plan.spec import RunSpec
from briskrl.run.plan.specify import Survey, specify, survey
from briskrl.run.train.assembly import assemble
from briskrl.run.train.clock import Clock
from briskrl.run.train.loop import Loop
from briskrl.run.train.pretraining import Pretraining, algorithm_of
from briskrl.run.train.session import SELF_PLAY, Callback, Session
from briskrl.settings import files
from briskrl.settings.algorithms import name_of
from briskrl.settings.layers import Config, Layer
from briskrl.settings.resolve import AUTO, RACED, Request
from briskrl.settings.schema import Limits
from briskrl.settings.values import convert
from briskrl.storage.folder import RunFolder
from briskrl.storage.replaced import Replaced
from briskrl.storage.trackers.feed import Feed
from briskrl.system.interrupts import stopping
from briskrl.system.machine import usable_cores
from briskrl.system.output import tolerant_output


class Preloaded(NamedTuple):
    """What a run takes from the user's files, for a process that may not have them."""

    definition: Algorithm | None  # a race has none
    pretraining: Pretraining
    inputs: Checksums


@dataclass(frozen=True, kw_only=True)
class Training:
    """What was asked for. See `briskrl.train`."""

    config: Config
    flags: Layer
    out: str | os.PathLike[str] | None = None
    encoder: networks.EncoderFactory | None = None
    callback: Callback | None = None
    quiet: bool = True
    cluster: str | None = None
    overwrite: bool = False
    overwrite_id: str | None = None  # for one of several seeds; see `SavedRun.is_made_by`
    log: tuple[str, ...] = ()
    trial: Layer | None = None  # a search's values, which go between the config and the flags
    among: Sequence[str] = RACED  # the algorithms that may race
    preloaded: Preloaded | None = None
    evaluates_if_stopped: bool = True  # by the callback

    def request(self) -> Request:
        """A run that starts from another has its algorithm, unless it names one."""
        layers = [self.config.layer, self.trial or Layer({}), self.flags]
        values = self.config.layer.values | self.flags.values
        parent = convert("init_from", values.get("init_from"), str | None)
        if parent and name_of(values.get("algo", AUTO)) == AUTO:
            # A resumed run's parent may have gone.
            layers.append(Layer(algorithm_of(parent, *[Path(self.out)] if self.out else ())))
        request = Request(layers, self.preloaded and self.preloaded.definition)
        request.raced = [name for name in request.raced if name in self.among]
        return request


def read_config(path: str | os.PathLike[str] | None, section: str | None) -> Config:
    if section is not None and path is None:
        raise InputError("--section picks a part of a config file: name the file with --config.")
    return Config(Layer({})) if path is None else files.read(path, section)


@secrets.without_causes()
@tolerant_output()
def train(job: Training, started: float) -> Run:
    run = _train(job, started)
    if run.stopped_by == SELF_PLAY:
        return _train(replace(job, overwrite=False), time.perf_counter())
    return run


def _train(job: Training, started: float) -> Run:
    config, request, encoder = job.config, job.request(), job.encoder
    folder = folder_for(request, sources.name_of(request.require_env()), job.out)
    parent = request.values.get("init_from")
    if parent and RunFolder(parent).root.resolve() == folder.root.resolve():
        raise InputError(
            f"--init-from needs a new folder for its run, and not {parent}. Add --out."
        )
    if config.prefers_cuda and not config.test and "device" not in request.values:
        request.values["device"] = "cpu" if why_unusable("cuda") else "cuda"
        if request.values["device"] == "cpu":
            config.notes.append(
                f"{config.layer.origin}device is cuda, but there is no GPU. Using the CPU."
            )

    with stopping() as stop, ExitStack() as stack:
        display = stack.enter_context(closing(Display(job.quiet)))
        stack.enter_context(announcing_compilation(display.say))
        compiling = stack.enter_context(timing_compilation())
        for note in config.notes:
            display.say(note)
        if config.test:
            from briskrl.commands.evaluate import run_test

            return run_test(config.test, request, folder, encoder, display)
        stack.enter_context(compiling_ahead(usable_cores()))
        holds_run = stack.enter_context(closing(folder)).claim()
        if Replaced(folder).exists and not folder.latest.exists():  # a kill left it waiting
            Replaced(folder).put_back()
            holds_run = folder.claim()
        overwrite = job.overwrite_id or ALONE
        resume = find_saved_run(folder, request) if holds_run and not job.overwrite else None
        if holds_run and job.overwrite and (resume := _begun_by(job, overwrite, folder)):
            display.say(
                f"The run in {folder.path} was begun by this very command, so it is kept. To start "
                "afresh all the same, delete it or choose another --out."
            )
        if resume and (death := resume.death_note()):
            warn(death)
        run_spec, field, found, pretraining, fingerprint = _specify(job, request, resume, stack)
        record = resume.record if resume else Record(overwrite=overwrite if job.overwrite else None)
        changes = fingerprint.changes_since(record.inputs)
        if resume:
            resume.require_same(run_spec, [each.run_spec for each in field])
        if resume and (done := _check_saved_run(resume, run_spec, changes, display)):
            return done
        fingerprint.follow(record.inputs)
        record.given = sorted({*record.given, *request.given})
        record.kind, record.inputs = run_spec.task.kind, fingerprint.checksums
        record.init_from = pretraining.parent.origin if pretraining.parent else record.init_from
        pretrain = pretraining.prepare(run_spec)
        plan = prepare(field, found, folder, record, stack, job.cluster)
        loop = assemble(plan, Clock(started, compiling), stop, stack)
        saver = Saver(plan, loop, fingerprint)
        for agent in loop.team.agents:
            require_savable(agent.learner)
        notes = _resume(resume, plan, loop, saver) if resume else []
        if any(change.alters_scores for change in changes):
            loop.change_task(repr(fingerprint.checksums))
        notes += pretrain(loop.team.first, display, loop.clock)
        del pretraining, pretrain  # demonstrations may be large
        record.layout = Kept.of(plan.layout)
        record.race = [
            Raced(entry, files.to_toml(own.settings.flat(), {}), Kept.of(layout))
            for entry, own, layout, *_ in (plan.candidates if plan.is_race else ())
        ]

        # All that can be refused has been. Only now is anything written.
        stop.grace, replaced = None, Replaced(folder)
        if holds_run and not resume:
            replaced.set_aside()
        if replaced.exists:
            stack.callback(replaced.put_back)
            stack.callback(loop.recorder.close)  # first, since Windows removes no open file
        described = plan.candidates[loop.selection.checkpoint.owner].run_spec.settings
        values, env_args = described.flat(), described.env_args
        saved_args = files.as_saved(env_args, like=resume.saved.env_args if resume else None)
        (folder.reopen if resume else folder.create)(files.to_toml(values, saved_args))
        if resume and resume.path == folder.previous:
            folder.latest.unlink(missing_ok=True)  # or it would take the good one's place
        loop.recorder.open()
        for name in job.log:
            settings = values | {"env_args": secrets.shown(env_args)}
            settings |= {"algo": AUTO} if plan.is_race else {}
            tracker = stack.enter_context(closing(Feed(name, folder.root, settings)))
            loop.recorder.trackers.append(tracker)
        with folder.recording_crashes():
            display.say("\n".join([plan.describe(), *notes]))
            session = Session(
                plan,
                loop,
                saver,
                display,
                job.callback,
                replaced,
                write_config=lambda own: folder.reopen(files.to_toml(own.flat(), saved_args)),
                evaluates_if_stopped=job.evaluates_if_stopped,
            )
            run = session.run()
        if run.stopped_by == SELF_PLAY:
            folder.reopen(files.to_toml(values | run_spec.if_competitive, saved_args))
        return run


class _Specified(NamedTuple):
    run_spec: RunSpec  # as the command has it
    field: list[Entrant]
    found: Survey
    pretraining: Pretraining
    fingerprint: Fingerprint


def _specify(
    job: Training, request: Request, resume: SavedRun | None, stack: ExitStack
) -> _Specified:
    pretraining = Pretraining()
    if resume:
        request = resume.request
        resume.lend_settings()
    if not (resume and resume.path):
        pretraining = job.preloaded.pretraining if job.preloaded else Pretraining.read(request)
    pretraining.shape(request)
    found = survey(request, stack, resume.record.sides if resume else ())
    field = entrants(request, job.encoder, found)
    run_spec = field[0].run_spec
    if resume and resume.record.race:
        saved = resume.candidates(run_spec.settings)
        field = [Entrant(entry, specify(own, job.encoder, found)) for entry, own in saved]
    if job.preloaded:
        fingerprint = Fingerprint({}, known=job.preloaded.inputs)
    else:
        fingerprint = Fingerprint.of(field[0].run_spec, found, pretraining)
    return _Specified(run_spec, field, found, pretraining, fingerprint)


def _begun_by(job: Training, overwrite: str, folder: RunFolder) -> SavedRun | None:
    """The run in the folder, if --overwrite would only wipe what this very command has begun."""
    with suppress(InputError), ExitStack() as stack:
        found = find_saved_run(folder, request := job.request())
        if found.is_made_by(overwrite) and set(found.record.given) == request.given:
            run_spec, field, *_, fingerprint = _specify(job, request, found, stack)
            found.require_same(run_spec, [each.run_spec for each in field])
            now, was = run_spec.settings.flat(), found.saved.values
            has_limits = all(now[key] == was.get(key) for key in Limits.__struct_fields__)
            if has_limits and not (changes := fingerprint.changes_since(found.record.inputs)):
                return found
            if has_limits:
                warn(f"{in_words(changes)}, so the unfinished run in {folder.path} is replaced.")
    return None


def _check_saved_run(
    resume: SavedRun, run_spec: RunSpec, changes: list[Change], display: Display
) -> Run | None:
    """Returns the run as it stands, if there is nothing to do."""
    path, done = resume.folder.path, resume.finished(run_spec.settings.limits)
    if changes and (done or any(change.is_setting for change in changes)):
        raise InputError(
            f"the run in {path} {'has finished' if done else 'was saved'}, but {in_words(changes)} "
            "since. To train afresh, add --overwrite, or choose another folder with --out."
        )
    if edits := [change for change in changes if change.name != PARENT]:
        warn(
            f"{in_words(edits)} since the run in {path} was saved. It goes on all the same. To "
            "start afresh, add --overwrite."
        )
    elif done:
        display.say(
            f"The run in {path} has already finished, at step {done.steps:,}, so there is nothing "
            "to do. To continue it, give a larger budget or target."
        )
        is_own = run_spec.encoder is not None or not sources.is_stock(run_spec.settings.run.env)
        if is_own and not (resume.record.inputs or run_spec.task.is_game):
            warn("an earlier release saved it, so an edit to its code or data would go unnoticed.")
    return done


def _resume(resume: SavedRun, plan: Plan, loop: Loop, saver: Saver) -> list[str]:
    """Returns what the user should be told."""
    path, old, new = plan.folder.path, resume.record.layout, plan.layout
    if resume.path is None:
        return [f"The run in {path} was stopped before its first checkpoint. It starts again."]
    lost, steps = saver.restore(resume), loop.recorder.stats.steps
    resume.state.clear()
    notes = [f"Resuming the run in {path} from step {steps:,}."]
    notes += [f"Not restored: {what}." for what in lost]
    names = ("engine", "device", "threads", "workers", "cores") if old else ()
    if moved := [name for name in names if getattr(old, name) != getattr(new, name)]:
        changes = (f"{name} {getattr(old, name)} to {getattr(new, name)}" for name in moved)
        notes.append(
            f"Not restored: the layout ({', '.join(changes)}). Nothing learned is lost, but "
            "the run may not go on exactly as it would have."
        )
    schedules = resume.schedule_note(plan.run_spec.settings, steps, loop.clock.seconds)
    return [*notes, *filter(None, [schedules])]
