"""The learners of a run, of which one plays at a time. A run that names its algorithm has one."""

import functools
from collections import deque
from collections.abc import Sequence
from statistics import fmean

import msgspec
import numpy as np

from briskrl.algorithms.experience import Experience
from briskrl.algorithms.team import Team
from briskrl.core.arrays import Arrays, State
from briskrl.core.ranges import Natural
from briskrl.core.rollout import CANDIDATE, Rollout, Slots
from briskrl.run.plan.prepare import Planned
from briskrl.run.race.standings import DEADLINE, JUDGED, Standings, end_in_falls
from briskrl.run.train.statistics import RECENT, Counts, RunStatistics
from briskrl.storage.folder import Entry

_SHORTEST_HEAT = 1500  # steps, after any heat-up
_LONGEST_PLATEAU = 200_000  # steps
_MOST_TO_JUDGE = 0.25  # of the budget, that a newcomer may need before it can be judged


class Candidate:
    def __init__(self, number: int, planned: Planned) -> None:
        self.number, self.planned = number, planned
        specs = planned.run_spec.policies
        # A race is of tasks with one policy, so its candidates' arrays are named as policies' are.
        self.slots = [Slots(spec, number + policy) for policy, spec in enumerate(specs)]
        self.actions = planned.run_spec.task.interface.actions
        self.counts = Counts()  # its own, as of its latest round in a race
        self.recent: deque[float] = deque(maxlen=RECENT)  # training scores
        self.lengths = deque[int](maxlen=RECENT)
        self.task = ""  # the version of the task that its latest heat was scored on

    @property
    def is_learning_to_last(self) -> bool:
        """SAC on a body that falls stays level for a while, and then takes off.

        Heats would mislead until then: a rival wins them by diving forward, or by standing still.
        """
        run_spec, is_young = self.planned.run_spec, self.counts.steps < _LONGEST_PLATEAU
        is_body = run_spec.policy.actions.continuous and run_spec.settings.needs.replay
        return bool(is_young and is_body) and end_in_falls(self.recent, self.lengths)

    @functools.cached_property
    def team(self) -> Team:
        _, run_spec, layout, _, goals, _ = self.planned
        return Team([run_spec.agent(layout, goals, k) for k in range(len(run_spec.policies))])

    @property
    def actors(self) -> int:
        return self.planned.layout.actors

    def least_steps(self, heats: int) -> int:
        """By the end of that heat, so that it has learned something in each."""
        settings = self.planned.run_spec.settings
        rollout, replay = settings.run.num_envs * settings.run.rollout_length, settings.needs.replay
        return (replay.heatup_steps if replay else rollout) + heats * max(_SHORTEST_HEAT, rollout)


class Race:
    """To the rest of the run it is its leader, whose policy is evaluated, saved and shown."""

    def __init__(self, planned: Sequence[Planned], stats: RunStatistics) -> None:
        self.candidates = [Candidate(k, each) for k, each in enumerate(planned)]
        self.playing = self.candidates[0]
        self.has_rivals = len(planned) > 1
        self.turn = 0  # actors start new episodes when this changes
        self.others = Counts()  # of all but the one that is playing
        self._stats = stats
        self._standings = Standings([each.entry for each in planned], [[] for _ in planned])
        self.entries[0].status = "racing" if self.has_rivals else "won"

    @property
    def entries(self) -> Sequence[Entry]:
        return self._standings.entries

    @property
    def is_open(self) -> bool:
        return self._standings.is_open

    @property
    def leader(self) -> Candidate:
        return self.candidates[self._standings.leader]

    @property
    def racing(self) -> list[Candidate]:
        return [self.candidates[k] for k in self._standings.racing]

    def parameters(self, candidate: Candidate | None = None) -> Arrays:
        """The leader's, by default. In a race, they say whose they are."""
        candidate = candidate or self.leader
        parameters = candidate.team.parameters()
        if self.has_rivals:
            parameters[CANDIDATE] = np.array([candidate.number])
        return parameters

    def signals(self) -> tuple[str, ...]:
        """Of all the candidates. A reserve logs the same ones as the starter of its algorithm."""
        starters = (each for each in self.candidates if not each.planned.entry.is_reserve)
        return tuple({name: None for each in starters for name in each.team.first.signals})

    def stores(self) -> dict[int, Experience]:
        """By the number of their policy, or of their candidate."""
        return {c.number + k: store for c in self.racing for k, store in enumerate(c.team.stores)}

    def own_horizon(self, horizon: int) -> int:
        """The playing candidate's, in its own steps: as if all that is left went to it."""
        if not self.has_rivals:
            return horizon
        entry, left = self.entries[self.playing.number], 1 - self._stats.steps / horizon
        if not (entry.steps and entry.share):
            return max(horizon - self._stats.steps, 1)
        return max(round(entry.steps * (entry.share + left) / entry.share), 1)

    def mark(self, rollout: Rollout) -> None:
        """Says whose episodes they are. Only the leader's tell how the run is doing."""
        for episode in rollout.episodes:
            episode.info[CANDIDATE] = self.playing.number
            self.playing.recent.append(episode.score)
            self.playing.lengths.append(episode.length)
        if self.playing is not self.leader:
            rollout.episodes = [each._replace(is_progress=False) for each in rollout.episodes]

    def played(self, share: float) -> None:
        """After a round, which took that share of the budget."""
        entry = self.entries[self.playing.number]
        self.playing.counts = self._stats.counts.less(self.others)
        entry.steps, entry.share = self.playing.counts.steps, entry.share + max(share, 0.0)

    def is_heat_over(self, gone: float) -> bool:
        playing, entry = self.playing, self.entries[self.playing.number]
        if entry.status == "diverged" or gone >= DEADLINE:
            return True
        has_learned = entry.steps >= playing.least_steps(len(entry.heats) + 1)
        return has_learned and entry.share >= self._standings.share_due(playing.number)

    def drop_diverged(self) -> bool:
        """Whether the run can go on without the one that is playing."""
        if can := self._standings.can_spare(self.playing.number):
            self.entries[self.playing.number].status = "diverged"
        return can

    def score(self, candidate: Candidate, scores: list[float], seconds: float | None) -> None:
        """At the end of a heat or, with no `seconds`, anew since the task has changed."""
        self._standings.scores[candidate.number] = scores
        entry = self.entries[candidate.number]
        if seconds is not None:
            entry.heats.append((self._stats.steps, seconds, fmean(scores or [0.0])))
            entry.training += [fmean(candidate.recent)] if candidate.recent else []

    def advance(self, gone: float, random: float | None, restarts: bool) -> None:
        """To the next heat. A candidate that plays on keeps its episodes, unless it `restarts`."""
        leader, before = self.leader, self.playing
        most = _MOST_TO_JUDGE * self._stats.steps / gone
        too_slow = [each.number for each in self.candidates if each.least_steps(JUDGED) > most]
        if before.number == 0 and self.racing == [before] and before.is_learning_to_last:
            self.playing = self.candidates[self._standings.play_on(gone)]
        else:
            number = self._standings.next(before.number, gone, random, too_slow)
            self.playing = self.candidates[number]
        self.turn += restarts or self.playing is not before
        self.others = self._stats.counts.less(self.playing.counts)
        if self.leader is not leader:
            self._stats.follow(self.leader.recent)
        for candidate, entry in zip(self.candidates, self.entries, strict=True):
            if entry.status in ("out", "diverged"):
                vars(candidate).pop("team", None)  # and with it, any replay

    def state(self) -> State:
        """The leader's learner is saved as any run's is."""
        state = {"algorithm": self.leader.team.state()}
        if not self.has_rivals:
            return state
        saved = _Saved(
            entries=list(self.entries),
            scores=self._standings.scores,
            counts=[each.counts for each in self.candidates],
            recent=[list(each.recent) for each in self.candidates],
            lengths=[list(each.lengths) for each in self.candidates],
            tasks=[each.task for each in self.candidates],
            leader=self.leader.number,
            playing=self.playing.number,
            turn=self.turn,
        )
        rivals = {str(c.number): c.team.state() for c in self.racing if c is not self.leader}
        return state | {"race": msgspec.to_builtins(saved), "rivals": rivals}

    def take_up(self, state: State) -> None:
        """Restores who is racing, and nothing of their learners."""
        if not self.has_rivals:
            return
        saved = msgspec.convert(state["race"], _Saved)
        each = zip(
            saved.entries, saved.scores, saved.counts, saved.recent, saved.tasks, strict=True
        )
        for candidate, (*_, counts, recent, task) in zip(self.candidates, each, strict=True):
            candidate.counts, candidate.recent, candidate.task = counts, deque(recent, RECENT), task
        for candidate, lengths in zip(self.candidates, saved.lengths, strict=True):
            candidate.lengths = deque(lengths, RECENT)
        self._standings = Standings(saved.entries, saved.scores, saved.leader)
        self.playing, self.turn = self.candidates[saved.playing], saved.turn

    def restore(self, state: State) -> None:
        """Comes after `take_up`, and after the run's own counts are back."""
        for candidate in self.racing:
            is_leader = candidate is self.leader
            own = state["algorithm"] if is_leader else state["rivals"][str(candidate.number)]
            candidate.team.restore(own)
        if self.has_rivals:
            self.others = self._stats.counts.less(self.playing.counts)


class _Saved(msgspec.Struct):
    entries: list[Entry]
    scores: list[list[float]]
    counts: list[Counts]
    recent: list[list[float]]
    lengths: list[list[int]]
    tasks: list[str]
    leader: Natural
    playing: Natural
    turn: Natural
