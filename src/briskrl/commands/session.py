"""A run under way: progress, saving, interruption and the summary."""

import platform
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from importlib import metadata
from pathlib import Path
from typing import Any

from briskrl.build.saved import policy_state
from briskrl.commands.prepare import Plan
from briskrl.core.errors import WorkerLost
from briskrl.core.results import Progress, Run
from briskrl.runs import checkpoints
from briskrl.training.display import Display
from briskrl.training.interrupts import deferred_signals, exception_for
from briskrl.training.loop import Loop

Callback = Callable[[Progress], bool | None]

_LIBRARIES = ("briskrl", "numpy", "numba", "scipy", "torch", "gymnasium", "ale-py", "safetensors")


@dataclass
class Session:
    """Runs the loop, and sees that the folder tells the truth however it ends."""

    plan: Plan
    loop: Loop
    display: Display
    callback: Callback | None
    _saved_at: float = 0.0
    _events: list[dict[str, Any]] = field(default_factory=list)

    def run(self) -> Run:
        loop, stopped_by = self.loop, "interrupt"
        with deferred_signals() as signals:
            try:
                stopped_by = loop.run(lambda: self._between_rounds(bool(signals)))
                self._show(final=True)
                if not signals and loop.judge.is_stale(loop.recorder.tally):
                    self._save()  # in case the evaluation breaks, or is killed
                    loop.evaluate()
                    stopped_by = "target" if loop.judge.has_hit_target else stopped_by
                loop.recorder.finish()
                self._save()
            except Exception as error:
                stopped_by = "error"
                if isinstance(error, WorkerLost):
                    self._save(without="actors")
                raise
            finally:
                self.display.close()
                self._note_events()
                loop.recorder.flush()
                summary = self._summary(stopped_by)
                self.plan.folder.write_summary(summary)
        self.display.say(_closing_words(summary, self.plan.folder.path))
        if signals:
            raise exception_for(signals[0])
        return Run(self.plan.folder.path, summary)

    def _between_rounds(self, is_interrupted: bool) -> str | None:
        progress = self._show()
        self._note_events()
        if progress.seconds - self._saved_at >= self.plan.recipe.settings.run.save_seconds:
            self._save()
        if is_interrupted:
            return "interrupt"
        verdict = self.callback(progress) if self.callback else None
        return None if verdict is None or verdict else "callback"

    def _note_events(self) -> None:
        for event in self.loop.pool.events[len(self._events) :]:
            steps, seconds = self.loop.recorder.tally.steps, self.loop.clock.seconds
            self._events.append({"steps": steps, "seconds": seconds, "event": event})
            self.display.say(f"At step {steps:,}, {event}")

    def _show(self, final: bool = False) -> Progress:
        settings = self.plan.recipe.settings
        progress = self.loop.recorder.tally.progress(self.loop.clock.seconds)
        self.display.update(progress, settings.limits, settings.run.horizon, final)
        return progress

    def _save(self, without: str | None = None) -> None:
        recipe, loop = self.plan.recipe, self.loop
        policy = policy_state(recipe.spec, recipe.task.interface, loop.algorithm.parameters())
        checkpoints.write(self.plan.folder.latest, policy | loop.state(without))
        if loop.judge.best is None:
            checkpoints.write(self.plan.folder.best, policy)
        self._saved_at = loop.clock.seconds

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
            "best": self.loop.judge.best,
            "time": clock.spent,
            "events": self._events,
            "network": self.plan.recipe.spec.network,
            **{name: getattr(layout, name) for name in ("cores", *layout.reasons)},
            "protocol": self.plan.recipe.task.protocol(),
            "versions": {"python": platform.python_version()} | versions,
        }


def _closing_words(summary: dict[str, Any], path: Path) -> str:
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
    return "\n".join([*lines, f"Results are in {path}"])
