"""`briskrl train --seeds --cluster`: a whole run for each seed, spread over the nodes."""

from collections import Counter, deque
from contextlib import closing
from dataclasses import replace

from briskrl.commands.train import Training
from briskrl.commands.whole_runs import Job, Outcome, checked, job_pool
from briskrl.core.errors import WorkerLost
from briskrl.storage import folder_archive
from briskrl.storage.folder import RunFolder
from briskrl.storage.seeds import Roll, SeedsFolder
from briskrl.system.interrupts import Stop

_SAVES_PER_TRIP = 5  # periods of `save_seconds`, after which a run's folder is brought home
_MOST_LOSSES = 3  # in a row


def spread_seeds(
    training: Training, folder: SeedsFolder, roll: Roll, count: int, stop: Stop
) -> list[int]:
    """Returns the seeds that failed."""
    cluster, is_afresh = training.cluster, training.overwrite
    for seed in range(count):  # a folder that holds something else is refused
        with closing(RunFolder(folder.run(seed))) as home:
            home.claim()
    training, settings = checked(replace(training, overwrite=False))
    waiting, busy, failed = deque(range(count)), 0, []
    losses: Counter[int] = Counter()
    replacing = set(waiting) if is_afresh else set()
    with job_pool(training, settings, cluster) as pool:
        folder.write(roll)
        while (waiting or busy) and not stop.signal:
            while waiting and busy < pool.size:
                seed, busy = waiting.popleft(), busy + 1
                out, seconds = folder.run(seed), _SAVES_PER_TRIP * settings.run.save_seconds
                job = Job(out, {}, seed, saved=folder_archive.pack(out), seconds=seconds)
                pool.submit(seed, job._replace(starts_afresh=seed in replacing))
            if not (done := pool.next(timeout=0.2)):
                continue
            (seed, outcome), busy = done, busy - 1
            if isinstance(outcome, WorkerLost):
                losses[seed] += 1
                print(f"[seed {seed}] {outcome}", flush=True)
                if losses[seed] < _MOST_LOSSES:
                    waiting.append(seed)
                    continue
                outcome = Outcome(error=str(outcome))
            if outcome.archive:
                with closing(RunFolder(folder.run(seed))) as home:
                    home.claim()
                    # A run that failed before its first checkpoint replaces none.
                    if folder_archive.has_checkpoint(outcome.archive) or not home.latest.exists():
                        folder_archive.unpack(outcome.archive, home.root, outcome.is_new_run)
            losses[seed] = 0
            replacing.discard(seed)
            roll.failures.pop(seed, None)
            if outcome.error:
                roll.failures[seed] = outcome.error
                failed.append(seed)
            elif outcome.summary["stopped_by"] == "callback":
                waiting.appendleft(seed)
            folder.write(roll)
            news = (
                f"failed: {outcome.error}"
                if outcome.error
                else f"{outcome.summary['steps']:,} steps"
            )
            print(f"[seed {seed}] {news}", flush=True)
    return failed
