"""Makes whole runs in other processes, here or on a cluster, and brings their folders back."""

import logging
import shutil
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

from threadpoolctl import threadpool_limits

from briskrl.commands.train import Preloaded, Training, train
from briskrl.core.errors import FAULTS, Diverged, InputError, brief
from briskrl.core.results import Progress
from briskrl.envs import portable, sources
from briskrl.envs.portable import Surroundings
from briskrl.pools.jobs import JobPool, LocalJobs
from briskrl.pools.joining import joined
from briskrl.run.plan.candidates import entrants
from briskrl.run.plan.fingerprint.inputs import Fingerprint
from briskrl.run.plan.instances import cost_of
from briskrl.run.plan.prepare import evaluated_on
from briskrl.run.plan.specify import survey
from briskrl.run.train.pretraining import Pretraining
from briskrl.settings.layers import Layer
from briskrl.settings.resolve import AUTO
from briskrl.settings.schema import Settings
from briskrl.storage import folder_archive
from briskrl.storage.folder import RunFolder
from briskrl.system.machine import share_machine, usable_cores


class Job(NamedTuple):
    out: Path
    values: dict[str, Any]  # laid over the config file, and under the flags
    seed: int
    rungs: tuple[tuple[int, float | None], ...] = ()  # steps, with the score that it needs there
    starts_afresh: bool = False
    keeps_replay: bool = True
    saved: folder_archive.FolderArchive | None = None  # on a cluster, the run so far
    seconds: float | None = None  # after which it stops, to be sent home


@dataclass
class Outcome:
    summary: dict[str, Any] = field(default_factory=dict)
    rungs: list[float | None] = field(default_factory=list)  # its training score at each so far
    is_pruned: bool = False
    error: str | None = None
    has_diverged: bool = False
    archive: folder_archive.FolderArchive | None = None
    is_new_run: bool = False  # whether the archive's run began afresh


@dataclass(frozen=True)
class Runner:
    """Is sent to each worker once."""

    training: Training
    surroundings: Surroundings
    is_remote: bool

    def __call__(self, job: Job) -> Outcome:
        self.surroundings.adopt()
        logging.getLogger("briskrl").setLevel(logging.ERROR)  # they were given once, beforehand
        threadpool_limits(1)
        share_machine(1)  # undoes an earlier job's share, so that every core is counted
        share_machine(usable_cores())
        if not self.is_remote:
            return self._run(job)
        with tempfile.TemporaryDirectory(prefix="briskrl-") as scratch:
            out = Path(scratch, job.out.name)
            if job.saved:
                folder_archive.unpack(job.saved, out)
            outcome = self._run(job._replace(out=out))
            # A log that the user had changed, and that the run has set aside, goes home too.
            outcome.archive = folder_archive.pack(
                out, extra=[*out.glob("episodes.*.csv"), *out.glob("config.*.toml")]
            )
            outcome.is_new_run = job.starts_afresh and not outcome.summary.get("resumed_at")
            return outcome

    def _run(self, job: Job) -> Outcome:
        outcome, started = Outcome(), time.perf_counter()

        def goes_on(progress: Progress) -> bool:
            for steps, bar in job.rungs[len(outcome.rungs) :]:
                if progress.steps >= steps and not outcome.is_pruned:
                    outcome.rungs.append(score := progress.recent_mean)
                    outcome.is_pruned = score is not None and bar is not None and score < bar
            is_late = job.seconds is not None and time.perf_counter() > started + job.seconds
            return not (outcome.is_pruned or is_late)

        flags = self.training.flags
        training = replace(
            self.training,
            flags=replace(flags, values=flags.values | {"seed": job.seed}),
            trial=Layer(job.values),
            out=job.out,
            callback=goes_on,
            overwrite=job.starts_afresh,
            evaluates_if_stopped=False,  # it is pruned, or will go on
        )
        try:
            outcome.summary = train(training, started).summary
        except FAULTS as error:  # the user's own code may raise anything
            outcome.error = brief(str(error) or repr(error))
            outcome.has_diverged = isinstance(error, Diverged)
        if not job.keeps_replay:
            shutil.rmtree(RunFolder(job.out).replay, ignore_errors=True)
        return outcome


def checked(training: Training) -> tuple[Training, Settings]:
    """Refuses here what every run would. The request comes back needing none of our files."""
    request = training.request()
    env, pretraining = request.require_env(), Pretraining.read(request)
    pretraining.shape(request)
    with ExitStack() as stack:
        found = survey(request, stack)
        run_spec, probe = entrants(request, training.encoder, found)[0].run_spec, found.probe
        pretraining.prepare(run_spec)
        fingerprint = Fingerprint.of(run_spec, found, pretraining)
        cost_of(evaluated_on(run_spec, probe), run_spec)
        if why := run_spec.why_unsendable():
            raise InputError(f"its runs need processes of their own, but {why}.")
        inputs = fingerprint.refresh()
    named: dict[str, Any] = {"algo": AUTO if request.raced else request.algo}
    named["wrappers"] = [sources.as_code(wrapper) for wrapper in request.wrappers]
    if isinstance(env, str) and sources.names_code(env):
        named["env"] = sources.Named(env)
    if isinstance(request.eval_env, str) and sources.names_code(request.eval_env):
        named["eval_env"] = sources.Named(request.eval_env)
    flags = replace(training.flags, values=training.flags.values | named)
    preloaded = Preloaded(None if request.raced else request.definition, pretraining, inputs)
    return replace(training, flags=flags, preloaded=preloaded, cluster=None), run_spec.settings


@contextmanager
def job_pool(training: Training, settings: Settings, cluster: str | None) -> Iterator[JobPool]:
    """For a request that has been `checked`."""
    runner = Runner(training, Surroundings.here(), is_remote=cluster is not None)
    with ExitStack() as stack:
        if cluster is None:
            pool: JobPool = LocalJobs(runner, usable_cores(), settings.layout.worker_timeout)
        else:
            if not (cpus := stack.enter_context(joined(cluster))):
                raise InputError("the cluster has no free CPU.")
            from briskrl.pools.cluster import ClusterJobs

            pool = ClusterJobs(portable.dumps(runner), cpus)
        yield stack.enter_context(closing(pool))
