"""Training, from what the user asked for to a finished run folder."""

import os
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from briskrl.algorithms.definition import Algorithm
from briskrl.core.errors import InputError, warn
from briskrl.core.jit import announcing_compilation, timing_compilation
from briskrl.core.results import Run
from briskrl.engines.accelerators import why_unusable
from briskrl.envs import sources
from briskrl.run import networks
from briskrl.run.assembly import assemble
from briskrl.run.clock import Clock
from briskrl.run.display import Display
from briskrl.run.fine_tuning import algorithm_of
from briskrl.run.fingerprint import changed, fingerprints
from briskrl.run.interrupts import stopping
from briskrl.run.layout import Kept
from briskrl.run.loop import Loop
from briskrl.run.output import tolerant_output
from briskrl.run.prepare import Plan, folder_for, prepare, specify
from briskrl.run.pretraining import Pretraining
from briskrl.run.recipe import Recipe
from briskrl.run.resume import Record, SavedRun, find_saved_run
from briskrl.run.saver import Saver
from briskrl.run.session import Callback, Session
from briskrl.settings import files
from briskrl.settings.layers import Config, Layer
from briskrl.settings.resolve import Request
from briskrl.settings.values import convert
from briskrl.storage.folder import RunFolder
from briskrl.storage.replaced import Replaced
from briskrl.storage.trackers.feed import Feed


class Preloaded(NamedTuple):
    """What a run takes from the user's files, for a process that may not have them."""

    definition: Algorithm
    pretraining: Pretraining
    code: dict[str, str]  # see `fingerprints`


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
    log: tuple[str, ...] = ()
    trial: Layer | None = None  # a search's values, which go between the config and the flags
    preloaded: Preloaded | None = None
    evaluates_if_stopped: bool = True  # by the callback

    def request(self) -> Request:
        """A run that starts from another has its algorithm, unless it names one."""
        layers, inherited = [self.config.layer, self.trial or Layer({}), self.flags], {}
        values = self.config.layer.values | self.flags.values
        parent = convert("init_from", values.get("init_from"), str | None)
        if parent and "algo" not in values:  # a resumed run's parent may have gone
            inherited = algorithm_of(parent, *[Path(self.out)] if self.out else ())
        return Request([Layer(inherited), *layers], self.preloaded and self.preloaded.definition)


def read_config(path: str | os.PathLike[str] | None, section: str | None) -> Config:
    if section is not None and path is None:
        raise InputError("--section picks a part of a config file: name the file with --config.")
    return Config(Layer({})) if path is None else files.read(path, section)


@tolerant_output()
def train(job: Training, started: float) -> Run:
    config, request, encoder = job.config, job.request(), job.encoder
    folder = folder_for(request, sources.name_of(request.require_env()), job.out)
    if (parent := request.values.get("init_from")) and RunFolder(
        parent
    ).root.resolve() == folder.root.resolve():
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
        holds_run = stack.enter_context(closing(folder)).claim()
        resume = find_saved_run(folder, request) if holds_run and not job.overwrite else None
        if resume:
            resume.lend_settings(request)
            if death := resume.death_note():
                warn(death)
        pretraining = Pretraining()
        if not (resume and resume.path):
            pretraining = job.preloaded.pretraining if job.preloaded else Pretraining.read(request)
        pretraining.shape(request)
        recipe, probe, env = specify(request, encoder, stack)
        record = resume.record if resume else Record()
        code = job.preloaded.code if job.preloaded else fingerprints(recipe, probe)
        if resume and (done := _check_saved_run(resume, recipe, code, display)):
            return done
        record.given = sorted({*record.given, *request.given})
        record.kind, record.code = recipe.task.kind, code
        record.init_from = pretraining.parent.origin if pretraining.parent else record.init_from
        pretrain = pretraining.prepare(recipe)
        plan = prepare(recipe, probe, env, folder, record, stack, job.cluster)
        loop = assemble(plan, Clock(started, compiling), stop, stack)
        saver = Saver(plan, loop)
        notes = _resume(resume, plan, loop, saver) if resume else []
        notes += pretrain(loop.team.first, display, loop.clock)
        del pretraining, pretrain  # demonstrations may be large
        record.layout = Kept.of(plan.layout)

        # All that can be refused has been. Only now is anything written.
        stop.grace, replaced = None, Replaced(folder)
        if holds_run and job.overwrite:
            replaced.set_aside()
            stack.callback(replaced.put_back)
            stack.callback(loop.recorder.close)  # first, since Windows removes no open file
        saved = files.to_toml(recipe.settings.flat(), recipe.settings.env_args)
        (folder.reopen if resume else folder.create)(saved)
        if resume and resume.path == folder.previous:
            folder.latest.unlink(missing_ok=True)  # or it would take the good one's place
        loop.recorder.open()
        for name in job.log:
            settings = recipe.settings.flat() | {"env_args": recipe.settings.env_args}
            tracker = stack.enter_context(closing(Feed(name, folder.root, settings)))
            loop.recorder.trackers.append(tracker)
        with folder.recording_crashes():
            display.say("\n".join([plan.describe(), *notes]))
            return Session(
                plan, loop, saver, display, job.callback, replaced, job.evaluates_if_stopped
            ).run()


def _check_saved_run(
    resume: SavedRun, recipe: Recipe, code: dict[str, str], display: Display
) -> Run | None:
    """Returns the run as it stands, if there is nothing to do."""
    resume.require_same(recipe)
    path, done = resume.folder.path, resume.finished(recipe.settings.limits)
    if edited := " and the ".join(changed(resume.record.code, code)):
        if done:
            raise InputError(
                f"the run in {path} has finished, but the code of the {edited} has changed since. "
                "To train on the new code, add --overwrite, or choose another folder with --out."
            )
        warn(
            f"the {edited} has changed since the run in {path} was saved. It goes on with the new "
            "code. To start afresh, add --overwrite."
        )
    elif done:
        display.say(
            f"The run in {path} has already finished, at step {done.steps:,}, so there is nothing "
            "to do. To continue it, give a larger budget or target."
        )
    return done


def _resume(resume: SavedRun, plan: Plan, loop: Loop, saver: Saver) -> list[str]:
    """Returns what the user should be told."""
    path, old, new = plan.folder.path, resume.record.layout, plan.layout
    if resume.path is None:
        return [f"The run in {path} was stopped before its first checkpoint. It starts again."]
    lost, steps = saver.restore(resume), loop.recorder.tally.steps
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
    schedules = resume.schedule_note(plan.recipe.settings, steps, loop.clock.seconds)
    return [*notes, *filter(None, [schedules])]
