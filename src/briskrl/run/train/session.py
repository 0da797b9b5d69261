"""A run under way: progress, saving, interruption and the summary."""

import copy
import platform
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from typing import Any

import msgspec

from briskrl.core.arrays import State
from briskrl.core.errors import (
    Diverged,
    EnvFault,
    InputError,
    RunError,
    brief,
    installed,
    is_out_of_room,
)
from briskrl.core.results import Progress, Run, call_back
from briskrl.envs.rivalry import Sides
from briskrl.insight import costs
from briskrl.insight.levels import Level
from briskrl.insight.score import FinalScore, Score, shown
from briskrl.run import display
from briskrl.run.checkpoint.saver import Saver, require_savable
from briskrl.run.display import Display
from briskrl.run.naming import code_names, eval_command, names_beside
from briskrl.run.plan.prepare import Plan, Planned
from briskrl.run.train.controls import Controls
from briskrl.run.train.loop import Loop
from briskrl.run.train.workers import ActorLag
from briskrl.settings.layers import split_arguments
from briskrl.settings.schema import Settings
from briskrl.storage.folder import Entry
from briskrl.storage.replaced import Replaced

Callback = Callable[[Progress], bool | None]

SELF_PLAY = "self-play"
"""Stops a session whose agents have turned out to compete. Its caller goes on with the run."""
_LIBRARIES = ("briskrl", "numpy", "numba", "scipy", "torch", "gymnasium", "ale-py", "safetensors")
_PLAINLY = 8  # standard errors
_USES_MASKS = (
    "It uses the environment's mask of legal actions. Unless that is in the observation, give it "
    "to the saved policy too: policy.act(observation, mask=...)."
)


@dataclass
class Session:
    """Runs the loop, and sees that the folder tells the truth however it ends."""

    plan: Plan
    loop: Loop
    saver: Saver
    display: Display
    callback: Callback | None
    replaced: Replaced  # any run that `--overwrite` has set aside
    write_config: Callable[[Settings], None]
    evaluates_if_stopped: bool = True  # by the callback

    def __post_init__(self) -> None:
        self._saved_at = self._round_at = self.loop.clock.seconds
        self._first_step = self.loop.recorder.stats.steps
        self._is_replacing = self.replaced.exists
        self._has_learned = False
        self._described = self._owner
        self._noted = 0  # of the pool's events
        self._has_told_of_masks = False
        self._actor_lag = ActorLag(self.plan.layout.workers)
        self._controls = Controls(self.plan, self.loop)

    def run(self) -> Run:
        stop = self.loop.stop
        try:
            summary = self._train()
        except BaseException as error:
            # A terminal's Ctrl-C also kills an environment's own children, and so breaks it.
            is_collateral = isinstance(error, RunError) and not isinstance(error, Diverged)
            if not (stop.signal and (stop.has_aborted or is_collateral)):
                if isinstance(error, EnvFault):
                    error.args = (f"{self.plan.run_spec.task.name}, {error}",)
                self._give_up(error)
                raise
            if self.loop.recorder.stats.steps > self._first_step:
                self._save(with_actors=False)
            summary = self._conclude("interrupt")
        if self._is_replacing and summary["stopped_by"] in ("seconds", "interrupt"):
            path = self.plan.folder.path
            kept = f"before the new run had learned anything, so the old one stays in {path}."
            if summary["stopped_by"] == "seconds":
                raise RunError(f"the time ran out {kept} Give it more --seconds.")
            self.display.say(f"Stopped {kept}")
            return Run(self.plan.folder.path, summary)
        self.replaced.discard()
        if summary["stopped_by"] == SELF_PLAY:
            return Run(self.plan.folder.path, summary)
        if broken := summary.get("broken_limits"):
            self.display.say(broken)
        if (race := self.loop.race).has_rivals and not stop.signal:
            winner = race.entries[self.loop.selection.checkpoint.owner]
            self.display.say("\n".join(display.result(race.entries, winner)))
        self.display.say(_closing_words(summary))
        if not stop.signal:
            self._explain(summary)
        self.display.say(f"Results are in {self.plan.folder.path}\n{self._next_step(summary)}")
        return Run(self.plan.folder.path, summary)

    def _next_step(self, summary: dict[str, Any]) -> str:
        if summary["stopped_by"] == "interrupt":
            either = ", with or without --overwrite" if self.saver.record.overwrite else ""
            return f"To go on, type the same command again{either}."
        run_spec = self.plan.run_spec
        names = code_names(run_spec.settings.run.env, run_spec.settings.run.wrappers or ())
        names |= names_beside(run_spec.encoder, split_arguments(run_spec.settings.env_args)[0])
        return f"Next, score it: {eval_command(self.plan.folder.path, names)}"

    def _train(self) -> dict[str, Any]:
        loop, selection = self.loop, self.loop.selection
        stopped_by = loop.run(self._between_rounds)
        if stopped_by == SELF_PLAY and (rivalry := loop.recorder.rivalry) and rivalry.sides:
            self._turn_to_self_play(rivalry.sides)
        # If the run is taken up again, it goes on as if there had been no final evaluation.
        state = loop.state()
        earlier: State = copy.deepcopy(
            {key: state[key] for key in ("recorder", "actors") if key in state}
        )
        is_owed = selection.owes_final_evaluation(loop.recorder.stats) and stopped_by != SELF_PLAY
        is_owed &= self.evaluates_if_stopped or stopped_by != "callback"
        if is_owed and not loop.stop.signal:
            self._save(with_actors=False, earlier=earlier)  # in case it breaks, or is killed
            self._show(final=True)
            loop.evaluate(is_final=True)
            stopped_by = "target" if selection.has_hit_target else stopped_by
        if is_owed and loop.stop.signal:
            stopped_by = "interrupt"  # even at a limit, since the final evaluation is still owed
        loop.recorder.finish()
        self._save(with_actors=False, earlier=earlier)
        if is_owed and loop.stop.signal and not loop.stop.has_aborted:
            loop.appraise()
        if not is_owed:
            self._show(final=True)
        return self._conclude(stopped_by)

    def _save(self, with_actors: bool = True, earlier: State | None = None) -> None:
        self.saver.save(with_actors, earlier)
        self._follow_owner()
        if self._is_replacing and self._has_learned:
            self.replaced.discard()
            self._is_replacing = False

    @property
    def _owner(self) -> Planned:
        """The candidate whose policy is handed over."""
        return self.plan.candidates[self.loop.selection.checkpoint.owner]

    def _follow_owner(self) -> None:
        """config.toml describes the saved policy, for whatever reads the two together."""
        if self.plan.is_race and self._owner is not self._described:
            self._described = self._owner
            self.write_config(self._owner.run_spec.settings)

    def _turn_to_self_play(self, sides: Sides) -> None:
        """The run is then saved, and goes on as one that is resumed with those settings."""
        self.saver.record.sides = sides
        self.loop.change_task("self-play")
        self.display.say(
            f"By step {self.loop.recorder.stats.steps:,}, one side's gain has proved to be "
            "another's loss. It goes on by self-play."
        )

    def _give_up(self, error: BaseException) -> None:
        """What went wrong first is what the user is told."""
        if isinstance(error, RunError) and not isinstance(error, Diverged):
            with suppress(OSError, Diverged):  # the learner is sound, whatever became of the actors
                if self.loop.recorder.stats.steps:
                    self._save(with_actors=False)
        with suppress(OSError):
            if isinstance(error, Exception):
                summary = self._conclude("error", error)
                if isinstance(error, Diverged):
                    self._explain(summary)
            else:
                self._conclude("interrupt")
        if isinstance(error, OSError) and is_out_of_room(str(error)):
            raise RunError(
                f"can't write to {self.plan.folder.path}: {error.strerror}. Its last checkpoint is "
                "whole. Make room, and type the same command again."
            ) from error

    def _explain(self, summary: dict[str, Any]) -> None:
        """A run that has plainly learned is spared the reading of its log."""
        if self.display.is_quiet or summary["stopped_by"] == "target":
            return
        recorder = self.loop.recorder
        first, recent = recorder.monitor.vitals.first_scores, list(recorder.stats.scores)
        if first and recent and Level.of(recent).is_above(Level.of(first), _PLAINLY):
            return
        from briskrl.insight.diagnosis.terminal import top_finding

        with suppress(InputError):  # a log that can't be read is no fault of the run
            for line in top_finding(self.plan.folder):
                self.display.say(line)

    def _conclude(self, stopped_by: str, error: Exception | None = None) -> dict[str, Any]:
        self.display.close()
        self._note_events()
        self.loop.recorder.flush()
        self._follow_owner()
        self.loop.recorder.monitor.vitals.leader = self.loop.selection.checkpoint.owner
        summary = self._summary(stopped_by)
        if error:
            summary |= {
                "error": brief(str(error) or repr(error)),
                "diverged": isinstance(error, Diverged),
            }
        self.plan.folder.write_summary(summary)
        for tracker in self.loop.recorder.trackers:
            tracker.conclude(summary)
        algorithm = self._owner.run_spec.settings.definition.name.upper()
        title = f"{summary['env']}: {algorithm}'s score in training"
        self.loop.recorder.monitor.conclude(title, summary["steps"])
        return summary

    def _between_rounds(self) -> str | None:
        progress = self._show()
        is_late = self.loop.limits.reached(0, 0, self.loop.seconds) == "seconds"
        if is_first := bool(progress.updates and not (self._has_learned or is_late)):
            self._has_learned = True
            require_savable(
                self.loop.team.first.learner
            )  # it may hold more, now that it has learned
        if self.loop.recorder.monitor.vitals.has_masks and not self._has_told_of_masks:
            self._has_told_of_masks = True
            self.display.say(_USES_MASKS)
        self._note_events()
        self._follow_owner()
        while self.loop.heats.news:
            self.display.say(self.loop.heats.news.pop(0))
        seen = progress.seconds, self.loop.worker_seconds, progress.updates > 0
        if self.loop.group and (said := self._actor_lag.watch(*seen)):
            self.display.say(said)
        next_round_at = 2 * progress.seconds - self._round_at
        self._round_at = progress.seconds
        is_due = next_round_at - self._saved_at >= self.plan.run_spec.settings.run.save_seconds
        if is_due or (is_first and self._is_replacing):
            self._save()
            self._saved_at = self._round_at = self.loop.clock.seconds
        if self.loop.stop.signal:
            return "interrupt"
        if (rivalry := self.loop.recorder.rivalry) and rivalry.sides:
            return SELF_PLAY
        if not self.callback:
            return None
        try:
            metrics = self.loop.recorder.metrics()
            verdict = call_back(self.callback, progress, metrics, self._controls)
        except BaseException:
            self._save()
            raise
        return None if verdict is None or verdict else "callback"

    def _note_events(self) -> None:
        for event in self.loop.pool.events[self._noted :]:
            steps, seconds = self.loop.recorder.stats.steps, self.loop.clock.seconds
            self.saver.record.events.append({"steps": steps, "seconds": seconds, "event": event})
            self._noted += 1
            self.display.say(f"At step {steps:,}, {event}")

    def _show(self, final: bool = False) -> Progress:
        limits = self.loop.limits
        if limits.seconds:
            limits = msgspec.structs.replace(
                limits, seconds=limits.seconds + self.loop.clock.compiled
            )
        progress = self.loop.recorder.stats.progress(self.loop.clock.seconds)
        self.display.update(
            progress, self.loop.clock.spent["start-up"], limits, self.loop.horizon, final
        )
        return progress

    def _summary(self, stopped_by: str) -> dict[str, Any]:
        (_, run_spec, layout, *_), clock = self._owner, self.loop.clock
        run, race = run_spec.settings.run, self.loop.race
        versions = {name: version for name in _LIBRARIES if (version := installed(name))}
        clock.charge("logging")
        progress = self.loop.recorder.stats.progress(clock.seconds)
        best = self.loop.selection.checkpoint.record
        score = msgspec.convert(best, Score | None)
        final = FinalScore.of(score, progress.recent_mean)
        return {
            "env": run.env,
            "algo": run.algo,
            "preset": run.preset,
            "seed": run.seed,
            "stopped_by": stopped_by,
            "final_score": final and final.value,
            "final_score_basis": final and final.basis,
            **(self._limits_verdict(score) if run_spec.settings.env.cost_limits else {}),
            **asdict(progress),
            "steps_per_second": progress.steps
            / max(progress.seconds - clock.spent["start-up"], 1e-9),
            "compiling_seconds": clock.compiled,
            "best": best,
            **({"race": _standings(race.entries, self._owner.entry)} if race.has_rivals else {}),
            "former_bests": self.plan.folder.former_bests(),
            "time": clock.spent,
            "events": self.saver.record.events,
            "resumed_at": self.saver.record.resumed_at,
            "init_from": self.saver.record.init_from,
            "network": run_spec.policy.network,
            **{name: getattr(layout, name) for name in ("cores", *layout.reasons)},
            **({"score": note} if (note := self.plan.run_spec.score_note()) else {}),
            **({"enough_workers": n} if (n := self._actor_lag.enough) else {}),
            "protocol": self.plan.run_spec.task.protocol(),
            "versions": {"python": platform.python_version()} | versions,
        }

    def _limits_verdict(self, score: Score | None) -> dict[str, Any]:
        """A policy that was not evaluated is judged by its latest training episodes."""
        each = score.costs if score else self.loop.recorder.stats.recent_costs()
        how = costs.broken(each) if each else "no episode has finished"
        said = (
            how and f"No policy was confirmed to keep the limits. For the one that is saved, {how}."
        )
        return {"keeps_limits": not how, "broken_limits": said or None}


def _standings(entries: Sequence[Entry], winner: Entry) -> dict[str, Any]:
    candidates = [msgspec.to_builtins(entry) | {"flags": entry.flags} for entry in entries]
    return {"winner": winner.name, "flags": winner.flags, "candidates": candidates}


def _closing_words(summary: dict[str, Any]) -> str:
    seconds, best = summary["seconds"], summary["best"]
    shares = (f"{phase} {spent / seconds:.0%}" for phase, spent in summary["time"].items())
    lines = [
        f"Stopped by {summary['stopped_by']} after {summary['steps']:,} steps and {seconds:.1f} s.",
        f"Time: {', '.join(shares)}.",
    ]
    if summary["final_score"] is not None:
        has_flag = best and {"is_success", "success"} & best.get("final", {}).keys()
        success = f" Success rate: {best['success_rate']:.0%}." if has_flag else ""
        basis = summary["final_score_basis"]
        lines.append(f"Final score: {shown(summary['final_score'])}. {basis}{success}")
    if best and best.get("info_sums"):
        lines.append(f"Mean sums over an episode: {display.pairs(best['info_sums'])}.")
    if summary.get("keeps_limits"):
        lines.append("It keeps the limits.")
    if former := summary["former_bests"]:
        lines.append(
            f"The best before the task last changed is kept, as --checkpoint {former[-1]}."
        )
    return "\n".join(lines)
