"""Writes a run's checkpoints, and brings a run back from one."""

import itertools
import shutil
from pathlib import Path

import msgspec

from briskrl.core.arrays import State
from briskrl.core.errors import MALFORMED, InputError, warn
from briskrl.core.protocols import Stateful
from briskrl.core.seeds import draw_seed, generator
from briskrl.run.checkpoint.policies import policy_state
from briskrl.run.checkpoint.resume import SavedRun
from briskrl.run.plan.fingerprint.inputs import Fingerprint
from briskrl.run.plan.prepare import Plan
from briskrl.run.train.controls import Controls
from briskrl.run.train.loop import Loop
from briskrl.storage import checkpoints, files
from briskrl.storage.replay_files import Archive
from briskrl.system import replay_budget

_NOT_REPLAYED = (
    "they don't repeat from their seeds and actions, or would take over "
    f"{replay_budget.SECONDS:g} s to play again"
)


class Saver:
    def __init__(self, plan: Plan, loop: Loop, fingerprint: Fingerprint) -> None:
        self.record = plan.record
        self._fingerprint = fingerprint
        self._plan = plan
        self._loop = loop
        self._archives: dict[int, Archive] = {}

    def _folder_of(self, number: int) -> Path:
        owner = "candidate" if self._plan.is_race else "policy"
        is_plain = not (number or self._plan.is_race)
        return self._plan.folder.replay / ("" if is_plain else f"{owner}-{number}")

    def _replays(self) -> dict[str, Archive]:
        """Of the learners that are still in the run, by their keys in a checkpoint."""
        self._archives = {
            k: self._archives.get(k) or Archive(self._folder_of(k), store.replay)
            for k, store in self._loop.race.stores().items()
        }
        return {f"replay@{k}" if k else "replay": each for k, each in self._archives.items()}

    def save(self, with_actors: bool = True, earlier: State | None = None) -> None:
        """`earlier` has branches that stand in for the present ones."""
        folder, loop, race = self._plan.folder, self._loop, self._loop.race
        loop.recorder.sync()
        policy = policy_state(race.leader.planned.run_spec, race.parameters())
        self.record.inputs = self._fingerprint.refresh()
        state = policy | loop.state(with_actors) | {"session": msgspec.to_builtins(self.record)}
        log = state["recorder"]["log"]
        state |= earlier or {}
        state["recorder"]["log"]["first"] = log["first"]  # the file may have been begun anew since
        for key, archive in self._replays().items():
            state[key] = archive.save(loop.recorder.stats.steps)
        loop.selection.hand_over(loop.recorder.stats, race.parameters())
        checkpoints.write(folder.latest, state, old=folder.previous)
        folder.has_saved.touch()
        files.sync_folder(folder.latest.parent)
        for archive in self._archives.values():
            archive.tidy()
        for number in range(len(race.candidates) * race.has_rivals):
            if number not in self._archives:
                shutil.rmtree(self._folder_of(number), ignore_errors=True)

    def restore(self, resume: SavedRun) -> list[str]:
        """Writes nothing. Returns what could not be brought back, in words."""
        run_spec, loop = self._plan.run_spec, self._loop
        notes = []
        try:
            has_replay = self._restore_replay(resume)
            loop.race.take_up(state := resume.state)
            loop.restore(state)
            if (stores := loop.race.stores()) and not has_replay:
                for store in stores.values():
                    store.refill()
                state.pop("actors", None)  # an empty replay can't take up an episode part-way
                notes.append(
                    "the replay, which is filled for as long as a heat-up before any update"
                )
            steps = loop.recorder.stats.steps
            seed = draw_seed(generator(run_spec.settings.run.seed, "resumptions", steps))
            notes += Controls(self._plan, loop).repeat_calls()
            notes += self._restore_actors(state.get("actors"), seed)
        except MALFORMED as error:
            raise InputError(f"{resume.path} does not fit this run: {error!r:.200}") from error
        self._adopt_best()
        self.record.resumed_at.append(steps)
        return notes

    def _restore_replay(self, resume: SavedRun) -> bool:
        """Moves `resume` back to the newest checkpoint whose replay is whole, if there is one."""
        self._loop.race.take_up(resume.state)
        if not self._replays().keys() & resume.state:
            return False
        first_fault = None
        for path, state in itertools.chain([(resume.path, resume.state)], resume.older):
            self._loop.race.take_up(state)
            try:
                for key, archive in self._replays().items():
                    archive.restore(state.get(key, {}))
            except checkpoints.Damaged as fault:
                for archive in self._archives.values():
                    archive.clear()
                first_fault = first_fault or fault
                continue
            if first_fault:
                warn(f"{first_fault}. Falling back to the checkpoint before.")
            resume.path, resume.state = path, state
            return True
        warn(f"the replay can't be read: {first_fault}.")
        return False

    def _restore_actors(self, saved: State | None, seed: int) -> list[str]:
        if saved and saved.get("is_new_turn"):
            return []
        loop = self._loop
        envs = loop.race.playing.planned.run_spec.settings.run.num_envs
        workers = saved["workers"] if saved else []
        if loop.group and len(workers) > 1:  # they had run on past what was learned from
            workers = []
        known = {number: each for worker in workers for number, each in worker.items()}
        lost = loop.restore_actors(known, seed)
        if not lost:
            return []
        why = _NOT_REPLAYED if known else "they were not saved"
        if loop.group and not known:
            why = "asynchronous actors run ahead of the learner"
        why = self._plan.run_spec.task.why_unsavable or why
        return [f"the episodes under way in {lost} of {envs} environments, since {why}"]

    def _adopt_best(self) -> None:
        try:
            self._loop.selection.checkpoint.restore()
        except (checkpoints.Damaged, *MALFORMED) as fault:
            if isinstance(fault, InputError) and not isinstance(fault, checkpoints.Damaged):
                raise  # it can't be read now, and may be whole
            warn(f"{fault}. The best checkpoint is chosen afresh from here on.")


def require_savable(learner: object) -> None:
    """A learner's own state would otherwise fail only at the first checkpoint."""
    if not isinstance(state := learner.state() if isinstance(learner, Stateful) else {}, dict):
        raise InputError(
            f"the learner's state() must return a dict, and not a {type(state).__name__}."
        )
    checkpoints.require_savable(state, "the learner's state()")
