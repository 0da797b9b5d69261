"""A run under way: progress, saving, interruption and the summary."""

import copy
import errno
import platform
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict, dataclass
from importlib import metadata
from typing import Any

from briskrl.core.errors import Diverged, InputError, RunError, brief
from briskrl.core.results import Progress, Run
from briskrl.insight.levels import Level
from briskrl.run.display import Display
from briskrl.run.interrupts import deferred_signals, exception_for
from briskrl.run.loop import Loop
from briskrl.run.prepare import Plan
from briskrl.run.saver import Saver

Callback = Callable[[Progress], bool | None]

_LIBRARIES = ("briskrl", "numpy", "numba", "scipy", "torch", "gymnasium", "ale-py", "safetensors")
_PLAINLY = 8  # standard errors
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


@dataclass
class Session:
    """Runs the loop, and sees that the folder tells the truth however it ends."""

    plan: Plan
    loop: Loop
    saver: Saver
    display: Display
    callback: Callback | None

    def __post_init__(self) -> None:
        self._saved_at = self._round_at = self.loop.clock.seconds
        self._noted = 0  # of the pool's events

    def run(self) -> Run:
        with deferred_signals() as signals:
            try:
                summary = self._train(signals)
            except BaseException as error:
                self._give_up(error)
                raise
        self.display.say(_closing_words(summary))
        if not signals:
            self._explain(summary)
        self.display.say(f"Results are in {self.plan.folder.path}")
        if signals:
            raise exception_for(signals[0])
        return Run(self.plan.folder.path, summary)

    def _train(self, signals: list[int]) -> dict[str, Any]:
        loop = self.loop
        stopped_by = loop.run(lambda: self._between_rounds(bool(signals)))
        self._show(final=True)
        # If the run is taken up again, its log goes on as if there had been no ending.
        recorder = copy.deepcopy(loop.recorder.state())
        is_stale = loop.eval_scheduler.is_stale(loop.recorder.tally)
        if is_stale and signals:
            stopped_by = "interrupt"  # even at a limit, since the final evaluation is still owed
        elif is_stale:
            self.saver.save()  # in case the evaluation breaks, or is killed
            loop.evaluate(is_extra=True)
            stopped_by = "target" if loop.eval_scheduler.has_hit_target else stopped_by
        loop.recorder.finish()
        self.saver.save(recorder=recorder)
        return self._conclude(stopped_by)

    def _give_up(self, error: BaseException) -> None:
        """What went wrong first is what the user is told."""
        if isinstance(error, RunError) and not isinstance(error, Diverged):
            with suppress(OSError, Diverged):  # the learner is sound, whatever became of the actors
                if self.loop.recorder.tally.steps:
                    self.saver.save(with_actors=False)
        with suppress(OSError):
            if isinstance(error, Exception):
                summary = self._conclude("error", error)
                if isinstance(error, Diverged):
                    self._explain(summary)
            else:
                self._conclude("interrupt")
        if isinstance(error, OSError) and error.errno in _NO_ROOM:
            raise RunError(
                f"can't write to {self.plan.folder.path}: {error.strerror}. Its last checkpoint is "
                "whole. Make room, and type the same command again."
            ) from error

    def _explain(self, summary: dict[str, Any]) -> None:
        """A run that has plainly learned is spared the reading of its log."""
        if self.display.is_quiet or summary["stopped_by"] == "target":
            return
        recorder = self.loop.recorder
        first, recent = recorder.monitor.vitals.first_scores, list(recorder.tally.scores)
        if first and Level.of(recent).is_above(Level.of(first), _PLAINLY):
            return
        from briskrl.insight.findings import top_finding

        with suppress(InputError):  # a log that can't be read is no fault of the run
            for line in top_finding(self.plan.folder.path):
                self.display.say(line)

    def _conclude(self, stopped_by: str, error: Exception | None = None) -> dict[str, Any]:
        self.display.close()
        self._note_events()
        self.loop.recorder.flush()
        summary = self._summary(stopped_by)
        if error:
            summary |= {
                "error": brief(str(error) or repr(error)),
                "diverged": isinstance(error, Diverged),
            }
        self.plan.folder.write_summary(summary)
        algorithm = self.plan.recipe.settings.definition.name.upper()
        title = f"{summary['env']}: {algorithm}'s score in training"
        self.loop.recorder.monitor.conclude(title, summary["steps"])
        return summary

    def _between_rounds(self, is_interrupted: bool) -> str | None:
        progress = self._show()
        self._note_events()
        next_round_at = 2 * progress.seconds - self._round_at
        self._round_at = progress.seconds
        if next_round_at - self._saved_at >= self.plan.recipe.settings.run.save_seconds:
            self.saver.save()
            self._saved_at = self._round_at = self.loop.clock.seconds
        if is_interrupted:
            return "interrupt"
        try:
            verdict = self.callback(progress) if self.callback else None
        except BaseException:
            self.saver.save()
            raise
        return None if verdict is None or verdict else "callback"

    def _note_events(self) -> None:
        for event in self.loop.pool.events[self._noted :]:
            steps, seconds = self.loop.recorder.tally.steps, self.loop.clock.seconds
            self.saver.record.events.append({"steps": steps, "seconds": seconds, "event": event})
            self._noted += 1
            self.display.say(f"At step {steps:,}, {event}")

    def _show(self, final: bool = False) -> Progress:
        settings = self.plan.recipe.settings
        progress = self.loop.recorder.tally.progress(self.loop.clock.seconds)
        self.display.update(progress, settings.limits, settings.run.horizon, final)
        return progress

    def _summary(self, stopped_by: str) -> dict[str, Any]:
        run, layout, clock = self.plan.recipe.settings.run, self.plan.layout, self.loop.clock
        versions = {name: metadata.version(name) for name in _LIBRARIES}
        clock.charge("logging")
        progress = self.loop.recorder.tally.progress(clock.seconds)
        return {
            "env": run.env,
            "algo": run.algo,
            "preset": run.preset,
            "seed": run.seed,
            "stopped_by": stopped_by,
            **asdict(progress),
            "steps_per_second": progress.steps / (progress.seconds - clock.spent["start-up"]),
            "best": self.loop.eval_scheduler.best,
            "time": clock.spent,
            "events": self.saver.record.events,
            "resumed_at": self.saver.record.resumed_at,
            "network": self.plan.recipe.spec.network,
            **{name: getattr(layout, name) for name in ("cores", *layout.reasons)},
            "protocol": self.plan.recipe.task.protocol(),
            "versions": {"python": platform.python_version()} | versions,
        }


def _closing_words(summary: dict[str, Any]) -> str:
    seconds, best = summary["seconds"], summary["best"]
    shares = (f"{phase} {spent / seconds:.0%}" for phase, spent in summary["time"].items())
    lines = [
        f"Stopped by {summary['stopped_by']} after {summary['steps']:,} steps and {seconds:.1f} s.",
        f"Time: {', '.join(shares)}.",
    ]
    if best:
        capped = f", {sum(best['capped'])} cut short" if any(best["capped"]) else ""
        lines.append(
            f"Best checkpoint: step {best['steps']:,}, with a greedy mean of {best['mean']:.2f} "
            f"over {len(best['scores'])} evaluation episode(s){capped}."
        )
    return "\n".join(lines)
