"""The one training loop. It names no algorithm, engine or layout."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from briskrl.algorithms.team import Team
from briskrl.core.arrays import Arrays, Doubles, State
from briskrl.core.errors import Diverged, RunError
from briskrl.core.protocols import Pool, Stateful
from briskrl.core.rollout import Rollout, Slots
from briskrl.envs.shared import SharedEnv
from briskrl.run.evaluate.selection import PolicySelection
from briskrl.run.race.heats import Heats
from briskrl.run.race.race import Race
from briskrl.run.race.relay import TURN, order_for
from briskrl.run.train.clock import Clock
from briskrl.run.train.opponents import OpponentPool
from briskrl.run.train.recorder import Recorder
from briskrl.settings.schema import Limits
from briskrl.system.interrupts import STOPPED, Stop

_ROLLOUT_GRACE = 3.0  # seconds to finish a rollout after a signal, so that resuming is exact
_APPRAISAL_GRACE = 1.5


@dataclass
class Loop:
    pool: Pool
    race: Race
    heats: Heats
    recorder: Recorder
    selection: PolicySelection
    limits: Limits
    horizon_at: Callable[[int, float, float], int]  # see `RunSettings`
    clock: Clock
    stop: Stop
    shared_env: SharedEnv | None = None  # if evaluation has to borrow a training environment
    opponents: OpponentPool | None = None
    group: int = 0  # actors that report before any of them gets a new order; 0 is all
    depth: int = 1  # orders that an actor may hold

    def __post_init__(self) -> None:
        self.horizon = self.team.first.setup.horizon
        self._joined: dict[tuple[Slots, int], Rollout] = {}
        self._actors_turn = -1  # of the race, as the actors last heard
        self.worker_seconds = 0.0  # that the other processes have played for
        self._shared_seconds = 0.0  # within the rollout under way
        self._learning: Callable[[], Doubles] | None = None

    @property
    def team(self) -> Team:
        """The learners that are playing."""
        return self.race.playing.team

    @property
    def seconds(self) -> float:
        """Those that count against the budget. Compiling doesn't."""
        return self.clock.seconds - self.clock.compiled

    def run(self, between_rounds: Callable[[], str | None]) -> str:
        """Returns what stopped it: a limit, or whatever reason `between_rounds` gave."""
        stats, clock, race = self.recorder.stats, self.clock, self.race
        clock.charge("start-up")
        is_scored = stats.steps or self.selection.checkpoint.incumbent
        if self.team.first.setup.is_pretrained and not is_scored:
            self._evaluate_the_start()
        # A resumed run may be at its limit, and a pretrained one too.
        has_begun = stats.steps or self.team.first.setup.is_pretrained
        if has_begun and (reason := self._limit_reached()):
            return reason
        if stats.steps:  # it may have been stopped before an evaluation, or in one
            self._evaluate_if_due()
            if self.stop.signal:
                return "interrupt"
        for _ in range(self.depth):
            self._order()
        clock.charge("start-up")
        while True:
            self._learning = self.team.start(steps := stats.steps - race.others.steps)
            clock.charge("learning")
            try:
                actors, rollouts = self._collect()
            finally:
                self._finish_learning()
            self.team.add(rollouts)
            clock.charge("learning")
            if race.has_rivals:
                race.mark(rollouts[0])
            self.recorder.collected(rollouts, self.team.first.explorer, race.others)
            if race.playing is race.leader:
                self.recorder.monitor.look_closely(rollouts[0], race.playing.actions)
            clock.charge("logging")

            # The policy that reached the target is the one to keep.
            if not self._has_hit_target():
                signals = self.team.learn(rollouts, steps)
                clock.charge("learning")
                self._record(signals)
            if race.has_rivals:
                self.heats.played(self._gone())
            # A run that ends has a final evaluation in its place.
            if not self.limits.reached(stats.steps, stats.episodes, self.seconds):
                self._evaluate_if_due()

            asked = between_rounds()
            clock.charge("logging")
            if reason := self._limit_reached() or asked:
                return reason
            self._order(actors if self.group else None)

    def evaluate(self, is_final: bool = False) -> None:
        """A signal cuts it short, and it is then still due."""
        self.clock.charge("logging")
        if self.team.first.setup.needs.learns_while_acting:  # the weights may be moving
            self._finish_learning()
        try:
            result = self.selection.evaluate(self.recorder.stats, self.race.parameters(), is_final)
        except STOPPED:
            if not self.stop.has_aborted:
                raise
            return
        finally:
            self.clock.charge("evaluation")
        self.recorder.evaluated(result)
        if not is_final:  # a run that goes on is as if it had had no final evaluation
            self.race.leader.team.evaluated(self.selection.reports)

    def change_task(self, how: str) -> None:
        """No score from before counts any more."""
        self.selection.change_task(how)
        self.recorder.stats.scores.clear()

    def appraise(self) -> None:
        """Has a little time after a signal, to find out which policy to hand over."""
        self.clock.charge("logging")
        try:
            with self.stop.allowing(grace=self.stop.waited + _APPRAISAL_GRACE):
                self.selection.appraise(self.recorder.stats, self.race.parameters())
        except (*STOPPED, RunError):  # a terminal's Ctrl-C also ends an environment's children
            pass
        self.clock.charge("evaluation")

    def _finish_learning(self) -> None:
        """Completes the updates that went on during a rollout."""
        if finish := self._learning:
            self._learning = None
            with self.stop.allowing(grace=None):
                self._record(finish())
            self.clock.charge("learning")

    def _record(self, signals: Doubles) -> None:
        try:
            self.recorder.learned(signals)
        except Diverged:
            if not self.race.drop_diverged():
                raise

    def _evaluate_if_due(self) -> None:
        race, selection = self.race, self.selection
        is_due = race.playing is race.leader and selection.is_due(self.recorder.stats)
        if race.is_open and not self.stop.signal:
            is_due |= self.heats.end_if_due(self._gone())
        if is_due and not self.stop.signal:
            self._evaluate_soon()

    def _horizon_now(self) -> int:
        start_up = self.clock.spent["start-up"] - self.clock.compiled
        return self.horizon_at(self.recorder.stats.steps, self.seconds, start_up)

    def _gone(self) -> float:
        """The share of the schedules that has passed."""
        return self.recorder.stats.steps / self._horizon_now()

    def _evaluate_the_start(self) -> None:
        """So that the best checkpoint is never worse than the policy that the run was given."""
        if self.selection.scheduler.episodes and self.limits.steps != 0:
            self._evaluate_soon()

    def _evaluate_soon(self) -> None:
        if self.shared_env:
            self.shared_env.between_episodes = self._evaluate_within_a_rollout
        else:
            self.evaluate()

    def _evaluate_within_a_rollout(self) -> None:
        self.clock.charge("waiting")
        started = self.clock.seconds
        self.evaluate()
        self._shared_seconds += self.clock.seconds - started

    def _limit_reached(self) -> str | None:
        stats = self.recorder.stats
        if self._has_hit_target():
            return "target"
        limits = self.limits
        has_no_end = not (limits.steps or limits.seconds or limits.max_episodes)
        if has_no_end and self.selection.is_target_cut_off and stats.steps >= self.horizon:
            return "steps"  # its target may never be confirmed
        return limits.reached(stats.steps, stats.episodes, self.seconds)

    def _has_hit_target(self) -> bool:
        if self.selection.scheduler.target is not None:
            return self.selection.has_hit_target
        return self.recorder.stats.has_reached(self.limits.target)

    def _order(self, actors: Iterable[int] | None = None) -> None:
        """All of those that play, by default."""
        race, setup = self.race, self.team.first.setup
        self.horizon = self._horizon_now()
        self.team.set_horizon(horizon := race.own_horizon(self.horizon))
        steps, _, updates = self.recorder.stats.counts.less(race.others)
        counts = {"version": updates, "steps": steps, "horizon": horizon}
        order = self.team.parameters()
        if self.opponents:
            order |= self.opponents.order(order)
        order |= {key: np.array([n]) for key, n in counts.items()}
        if setup.needs.learns_while_acting:  # the weights move before an actor here reads them
            order = {key: array.copy() for key, array in order.items()}
        if race.has_rivals:
            self.heats.began(self._gone())
            order = order_for(race.playing.number, race.turn, order)
        self._actors_turn = race.turn
        for actor in range(race.playing.actors) if actors is None else actors:
            self.pool.order(actor, order)

    def _collect(self) -> tuple[list[int], list[Rollout]]:
        """Waits for a group of actors, and returns their rollouts as one for each policy."""
        self.stop.grace = _ROLLOUT_GRACE
        try:
            done = [self.pool.next() for _ in range(self.group or self.race.playing.actors)]
        finally:
            self.stop.grace = None
        done.sort(key=lambda result: result[0])
        compiled = self.clock.charge("waiting")  # an inline actor reports this as acting time
        slots = self.race.playing.slots
        for actor, arrays, report in done:
            piece = slots[0][arrays]
            piece.episodes, piece.version = report.episodes, int(piece.extras["version"][0])
            piece.first = report.first
            stepping = report.environment_seconds - (self._shared_seconds if actor == 0 else 0)
            self.recorder.monitor.vitals.environment_seconds += stepping
            if actor == 0 and self.pool.has_inline:
                self._shared_seconds = 0.0
                self.clock.move(stepping, "waiting", "environment")
                self.clock.move(max(report.acting_seconds - compiled, 0.0), "waiting", "acting")
            else:
                self.worker_seconds += stepping + report.acting_seconds
        rollouts = [self._join(each, done) for each in slots]
        self.clock.charge("waiting")
        return [actor for actor, _, _ in done], rollouts

    def _join(self, slots: Slots, done: list[tuple[int, Arrays, Any]]) -> Rollout:
        if len(done) == 1:
            return slots[done[0][1]]
        pieces = [slots[arrays] for _, arrays, _ in done]
        key = slots, sum(piece.width for piece in pieces)
        if key not in self._joined:
            self._joined[key] = Rollout.empty(pieces[0].spec, pieces[0].length, key[1])
        self._joined[key].join(pieces)
        return self._joined[key]

    def _parts(self) -> dict[str, Stateful]:
        return {
            "clock": self.clock,
            "recorder": self.recorder,
            "judge": self.selection,
            **({"opponents": self.opponents} if self.opponents else {}),
        }

    def state(self, with_actors: bool = True) -> State:
        """Between rounds, this is the whole run but for its replay."""
        state = self.race.state() | {name: part.state() for name, part in self._parts().items()}
        # Asynchronous actors in other processes have played on past what the learner has seen.
        match_learner = not self.group or (self.pool.has_inline and self.pool.size == 1)
        if self._actors_turn != self.race.turn and self.race.has_rivals:
            state["actors"] = {"workers": [], "is_new_turn": True}
        elif with_actors and match_learner:
            state["actors"] = {"workers": self.pool.state()["workers"][: self.race.playing.actors]}
        return state

    def restore(self, state: State) -> None:
        """All but the actors, which may not all come back. It comes after `race.take_up`."""
        if self.race.has_rivals:
            self.recorder.expect(self.team.first.signals)
        for name, part in self._parts().items():
            if name != "opponents" or name in state:  # self-play may only now have begun
                part.restore(state[name])
        self.race.restore(state)
        self.heats.publish()

    def restore_actors(self, environments: State, seed: int) -> int:
        """Returns how many episodes had to start afresh."""
        self._actors_turn, turn = self.race.turn, (self.race.playing.number, self.race.turn)
        return self.pool.restore({"environments": environments, "seed": seed, TURN: turn})
