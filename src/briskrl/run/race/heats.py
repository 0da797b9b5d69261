"""Ends a race's heats: scores the candidate that has played, and hands the turn on."""

import math
from dataclasses import dataclass, field
from statistics import fmean

from briskrl.insight.score import shown
from briskrl.run.evaluate.selection import PolicySelection
from briskrl.run.race.race import Candidate, Race
from briskrl.run.train.clock import Clock
from briskrl.run.train.recorder import Recorder
from briskrl.settings.schema import RunSettings
from briskrl.system.interrupts import STOPPED, Stop

_EVALUATION = 0.005  # of the budget, at the end of a heat
_ACTING = 12e-6  # seconds that a step of evaluation takes, besides the environment's


def evaluation_steps(run: RunSettings, step_seconds: float, worth: float) -> float:
    """At the end of each heat. Only a budget of seconds makes it depend on the machine."""
    in_time = (run.horizon_seconds or math.inf) / (step_seconds + _ACTING)
    return _EVALUATION * min(worth * (run.horizon or math.inf), in_time)


@dataclass
class Heats:
    race: Race
    selection: PolicySelection
    recorder: Recorder
    clock: Clock
    stop: Stop
    steps: float  # of evaluation, at the end of a heat
    borrows_env: bool  # if so, an evaluation ends the training episode that is under way
    news: list[str] = field(default_factory=list)  # for the user

    def __post_init__(self) -> None:
        self._began = 0.0

    def began(self, gone: float) -> None:
        """A round begins, with that share of the budget gone."""
        self._began = gone

    def played(self, gone: float) -> None:
        self.race.played(gone - self._began)

    def end_if_due(self, gone: float) -> bool:
        """Returns whether a candidate has shown a score that meets the run's target."""
        race, recorder, playing = self.race, self.recorder, self.race.playing
        if not race.is_heat_over(gone):
            return False
        self.clock.charge("logging")
        try:
            scored = {each: self._score(each) for each in self._to_score()}
        except STOPPED:  # the heat's end is then still due
            if not self.stop.has_aborted:
                raise
            return False
        finally:
            self.clock.charge("evaluation")
        for candidate, scores in scored.items():
            race.score(candidate, scores, self.clock.seconds if candidate is playing else None)
            candidate.task = self.selection.task
        if scored.get(playing):
            recorder.raced(race.entries[playing.number].name, fmean(scored[playing]))
        recorder.flush()
        first = recorder.monitor.vitals.first_scores
        leader = race.leader
        race.advance(gone, fmean(first) if first else None, restarts=self.borrows_env)
        if race.playing is not playing:
            recorder.expect(race.playing.team.first.signals)
        self.publish()
        self._tell(leader)
        target, leading = self.selection.scheduler.target, scored.get(race.leader)
        return bool(leading and target is not None and fmean(leading) >= target)

    def publish(self) -> None:
        if self.race.has_rivals:
            vitals = self.recorder.monitor.vitals
            vitals.race, vitals.leader = list(self.race.entries), self.race.leader.number

    def _to_score(self) -> list[Candidate]:
        """The one that has played, and any whose scores are from a task that has changed since."""
        race, task = self.race, self.selection.task
        return [each for each in race.racing if each is race.playing or each.task != task]

    def _score(self, candidate: Candidate) -> list[float]:
        if not self.selection.scheduler.episodes:
            return list(candidate.recent)
        parameters = self.race.parameters(candidate)
        return self.selection.heat(self.recorder.stats, parameters, self.steps)

    def _tell(self, former_leader: Candidate) -> None:
        race = self.race
        entry, at = race.entries[race.leader.number], f"At step {self.recorder.stats.steps:,}"
        score = f", with {shown(entry.heats[-1][2])}" if entry.heats else ""
        if not race.is_open:
            self.news.append(f"{at}, {entry.name} gets the rest of the budget{score}.")
        elif race.leader is not former_leader:
            self.news.append(f"{at}, {entry.name} takes the lead{score}.")
