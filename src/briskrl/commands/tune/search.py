"""Keeps a pool busy: with trials, and then with the leaders and the start on fresh seeds."""

import itertools
import shutil
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from statistics import fmean, median
from typing import Any

from briskrl.commands.tune.study import Study
from briskrl.commands.whole_runs import Job, Outcome
from briskrl.core.errors import RunError, WorkerLost, is_out_of_room
from briskrl.pools.jobs import JobPool
from briskrl.run import display
from briskrl.settings.schema import Settings
from briskrl.storage import folder_archive
from briskrl.storage.search import MOST_TRIALS, START, Ledger, Rerun, SearchFolder, Status, Trial
from briskrl.system.interrupts import Stop

RUNGS = (0.25, 0.5)  # of a trial's steps. At each, the worse half is pruned.
FEWEST_TO_PRUNE = 4
_MOST_LEADERS, _FEW_SEEDS, _MOST_SEEDS = 3, 5, 12
_LEAST_SHARE, _MOST_SHARE = 0.2, 0.5  # of the time, for the reruns
_MOST_FAILURES = 8  # in a row, before any trial has worked
_RERUN_SEEDS = 1_000_000  # and up, which no trial has had
_Key = tuple[int, int | None]  # the trial, and the round if it is a rerun


def _score(outcome: Outcome) -> float | None:
    """A pruned trial's is from training, and is compared only with others of its kind."""
    score: float | None = outcome.summary.get("recent_mean" if outcome.is_pruned else "final_score")
    return score


def _status(outcome: Outcome) -> Status:
    if outcome.error or _score(outcome) is None:
        return "diverged" if outcome.has_diverged else "failed"
    return "pruned" if outcome.is_pruned else "complete"


class Search:
    def __init__(
        self,
        folder: SearchFolder,
        ledger: Ledger,
        study: Study,
        settings: Settings,
        pool: JobPool,
        say: Callable[[str], None],
    ) -> None:
        self._folder, self._ledger, self._study = folder, ledger, study
        self._settings, self._pool, self._say = settings, pool, say
        self._busy: dict[_Key, tuple[Job, float]] = {}  # each with the time that it began
        self._reruns: Iterator[_Key] | None = None

    def run(self, budget: float, started: float, first: list[dict[str, Any]], stop: Stop) -> None:
        """`first` has the values of the first trials. It ends with the time, or with the work."""
        try:
            self._run(budget, started, first, stop)
        except OSError as error:
            if not is_out_of_room(str(error)):
                raise
            raise RunError(
                f"the disk is full, so the search in {self._folder.path} has stopped. Make room, "
                "and type the same command again: the trials that were under way will run again."
            ) from error

    def _run(self, budget: float, started: float, first: list[dict[str, Any]], stop: Stop) -> None:
        ledger, origin = self._ledger, started - self._ledger.seconds
        try:
            while not stop.signal and (left := budget - (time.perf_counter() - origin)) > 0:
                while len(self._busy) < self._pool.size and (
                    job := self._next(budget, left, first)
                ):
                    self._busy[job[0]] = job[1], time.perf_counter()
                    self._pool.submit(*job)
                if not self._busy:
                    break
                if done := self._pool.next(timeout=min(left, 0.2)):
                    self._record(*done)
                    ledger.seconds = time.perf_counter() - origin
                    self._folder.write(ledger)
            ledger.finished_at = ledger.finished_at if stop.signal else budget
        finally:
            self._pool.close()
            for abandoned, _ in self._busy.values():
                shutil.rmtree(abandoned.out, ignore_errors=True)
            ledger.seconds = time.perf_counter() - origin
            self._folder.write(ledger)

    def _next(
        self, budget: float, left: float, first: list[dict[str, Any]]
    ) -> tuple[_Key, Job] | None:
        trials, seed = self._ledger.trials, self._settings.run.seed
        self._reruns = self._reruns or self._plan_reruns(budget, left)
        if self._reruns:
            if not (key := next(self._reruns, None)):
                return None
            number, round = key[0], key[1] or 0
            values = next((trial.values for trial in trials if trial.number == number), {})
            job = self._job(self._folder.rerun(number, round), values, _RERUN_SEEDS + seed + round)
            return key, job
        taken = {trial.number for trial in trials} | {number for number, _ in self._busy}
        if (number := next(n for n in itertools.count() if n not in taken)) >= MOST_TRIALS:
            return None
        values = first[number] if number < len(first) else self._study.propose(trials, number)
        job = self._job(self._folder.trial(number), values, seed + number)
        return (number, None), job._replace(rungs=tuple(self._rungs()))

    def _job(self, out: Path, values: dict[str, Any], seed: int) -> Job:
        return Job(out, values, seed, starts_afresh=True, keeps_replay=False)

    def _rungs(self) -> Iterator[tuple[int, float | None]]:
        settings = self._settings
        # Pruning goes by training scores, which know nothing of limits or of a held-out task.
        can_prune = settings.limits.steps and not (
            settings.has_held_out or settings.env.cost_limits
        )
        for index, share in enumerate(RUNGS if can_prune else ()):
            reached = (trial.rungs[index] for trial in self._ledger.trials if trial.rungs[index:])
            scores = [score for score in reached if score is not None]
            # Of all trials: the latest alone would raise the bar until only quick starters passed.
            bar = median(scores) if len(scores) >= FEWEST_TO_PRUNE else None
            yield int(share * (self._settings.limits.steps or 0)), bar

    def _plan_reruns(self, budget: float, left: float) -> Iterator[_Key] | None:
        """None while there is time to search on. A short budget has fewer leaders."""
        trials = self._ledger.trials
        complete = [t for t in trials if t.status == "complete" and t.number != START]
        leaders = sorted(complete, key=lambda trial: -(trial.score or 0))[:_MOST_LEADERS]
        if not leaders:
            return None
        each = _FEW_SEEDS * fmean(trial.seconds for trial in leaders) / self._pool.size
        reserve = min(max((len(leaders) + 1) * each, _LEAST_SHARE * budget), _MOST_SHARE * budget)
        if left > reserve and len(trials) < MOST_TRIALS:
            return None
        numbers = [trial.number for trial in leaders[: max(1, round(left / each) - 1)]]
        self._say(f"Running trial(s) {display.text(numbers)} and the start on fresh seeds.")
        done = {(rerun.trial, rerun.round) for rerun in self._ledger.reruns}
        keys = ((n, round) for round in range(_MOST_SEEDS) for n in (*numbers, START))
        return (key for key in keys if key not in done)

    def _record(self, key: _Key, outcome: Outcome | WorkerLost) -> None:
        (number, round), (job, began), trials = key, self._busy[key], self._ledger.trials
        is_lost = isinstance(outcome, WorkerLost)
        if isinstance(outcome, WorkerLost):
            outcome = Outcome(error=str(outcome))
        if outcome.error and is_out_of_room(outcome.error):
            raise OSError(outcome.error)
        if outcome.archive:
            folder_archive.unpack(outcome.archive, job.out, outcome.is_new_run)
        del self._busy[key]
        outcome.error = outcome.error or outcome.summary.get("broken_limits")
        status, score = _status(outcome), _score(outcome)
        said = status + (f": {outcome.error}" if outcome.error else f", {display.text(score)}")
        if round is not None:
            if not is_lost:  # which says nothing of its settings
                self._ledger.reruns.append(Rerun(number, round, score))
            self._say(f"Trial {number} on fresh seed {round + 1}: {said}")
            return
        seconds = time.perf_counter() - began
        trials.append(
            Trial(number, job.values, status, score, outcome.rungs, seconds, outcome.error, is_lost)
        )
        self._say(f"Trial {number}: {said} | {display.pairs(job.values) or 'the start'}")
        if len(trials) >= _MOST_FAILURES and all(trial.status == "failed" for trial in trials):
            cause = outcome.error or "no episode ended, so it has no score. Raise --steps."
            raise RunError(f"all {len(trials)} trials have failed. The last: {cause}")
