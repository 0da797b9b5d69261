"""Evaluates policies: confirms a target, and keeps the best one seen."""

from collections.abc import Callable
from typing import NamedTuple

import msgspec
from msgspec import Struct

from briskrl.core.arrays import Arrays, State
from briskrl.run import evidence
from briskrl.run.eval_scheduler import EvalScheduler
from briskrl.run.evaluation import Evaluation, Evaluator
from briskrl.run.interrupts import Stop
from briskrl.run.tally import Tally

_FIRST_LOOK, _CONFIRMATION, _PLAY_OFF = _PURPOSES = range(3)  # each has seeds of its own


class _Best(Struct):
    """What is relied on in a record of the best evaluation."""

    steps: int
    mean: float
    scores: list[float]
    capped: list[bool]


class _Contender(NamedTuple):
    steps: int
    parameters: Arrays
    result: Evaluation


class PolicySelection:
    def __init__(
        self,
        evaluator: Evaluator,
        scheduler: EvalScheduler,
        keep: Callable[[Arrays, State], None],
        stop: Stop,
        duel: Callable[[Arrays], Evaluator] | None = None,
    ) -> None:
        """`keep` is given each new best's parameters, with the state that `restore_best` takes.

        For self-play, `duel` gives an evaluator whose opponent has those parameters.
        """
        self._duel = duel
        self.scheduler = scheduler
        self.best: State | None = None
        self.best_parameters: Arrays | None = None
        self._evaluator = evaluator
        self._keep = keep
        self._stop = stop
        self._passed: float | None = None  # the latest evaluation, if it met the target
        self._is_near_target = False
        # True if the best score is no measure of the task, so that a later evaluation replaces it:
        # it was cut short before any training episode had ended, or the task has changed since.
        self._best_is_blind = False

    @property
    def has_hit_target(self) -> bool:
        target = self.scheduler.target
        return target is not None and self._passed is not None and self._passed >= target

    def outdate_best(self) -> None:
        self._best_is_blind = True

    def is_due(self, tally: Tally) -> bool:
        return self.scheduler.is_due(tally, self._is_near_target)

    def evaluate(self, tally: Tally, parameters: Arrays, is_extra: bool = False) -> Evaluation:
        """One that `is_extra` ends the run. It doesn't move those to come, should the run go on."""
        schedule = self.scheduler.state()
        try:
            with self._stop.allowing(grace=0.0):  # playing changes nothing that is saved
                result, passed, best = self._compare(tally, parameters, is_extra)
        except BaseException:
            self.scheduler.restore(schedule)
            raise
        self._passed = result.mean if passed else None
        self.scheduler.evaluated(tally)
        if best:
            record = {"steps": best.steps} | best.result.as_json()
            state = {"best": record, "best_is_blind": not tally.longest and any(best.result.capped)}
            self._keep(best.parameters, state)
            self.restore_best(state)
            self.best_parameters = {key: array.copy() for key, array in best.parameters.items()}
        if is_extra:
            self.scheduler.restore(schedule)
        return result

    def _compare(
        self, tally: Tally, parameters: Arrays, is_final: bool
    ) -> tuple[Evaluation, bool, _Contender | None]:
        """Returns the policy's score, whether it meets the target, and any new best."""
        scheduler, passed = self.scheduler, False
        if scheduler.target is not None and scheduler.is_trial(tally):
            result = self._try_for(scheduler.target, tally, parameters)
            passed = evidence.confirms(result, scheduler.target)
        else:
            result = self._play(tally, parameters, _FIRST_LOOK, scheduler.episodes)
        latest, best = _Contender(tally.steps, parameters, result), self.best
        if passed or best is None or (self._best_is_blind and tally.longest > 0):
            return result, passed, latest
        lead = evidence.lead(result.scores, best["scores"])
        if lead >= evidence.CLEAR:
            return result, False, latest
        if self._duel and self.best_parameters and lead > -evidence.CLEAR:
            holder = self._duel(self.best_parameters)
            return result, False, latest if self._beats(holder, tally, parameters) else None
        if is_final and self.best_parameters:
            return result, False, self._play_off(tally, latest, best, self.best_parameters)
        if lead < 0:
            return result, False, None
        # Its lead may be luck, so it must show it again. What counts is the second showing.
        episodes = scheduler.confirming_episodes(tally, like=result)
        again = self._play(tally, parameters, _CONFIRMATION, episodes)
        return result, False, latest._replace(result=again) if again.mean >= best["mean"] else None

    def _beats(self, holder: Evaluator, tally: Tally, parameters: Arrays) -> bool:
        """Any good policy beats a random one, so the best so far is the harder fixed opponent.

        Actions are sampled, or every game would be the same. More training wins a close duel.
        """
        holder.arena.adopt(parameters)
        episodes, cap = self.scheduler.episodes, self.scheduler.cap(tally)
        result = holder.play(episodes, cap, greedy=False, stream=tally.steps)
        self.scheduler.played(result)
        return evidence.lead([match.outcome for match in result.matches], [0]) > -1

    def _try_for(self, target: float, tally: Tally, parameters: Arrays) -> Evaluation:
        scheduler = self.scheduler
        spare = scheduler.trial_steps(tally)

        def is_enough(so_far: Evaluation) -> bool:
            can_go_on = so_far.cost < spare
            return evidence.settles(so_far, target, list(tally.scores), can_go_on)

        most = 1 if scheduler.is_deterministic else evidence.MOST_EPISODES
        result = self._play(tally, parameters, _FIRST_LOOK, most, is_enough)
        is_cut = any(result.capped) and max(result.lengths) < scheduler.cap()
        if is_cut and evidence.confirms(result, target):
            result = self._play(tally, parameters, _FIRST_LOOK, most, is_enough, is_capped=False)
        return result

    def _play_off(
        self, tally: Tally, latest: _Contender, best: State, parameters: Arrays
    ) -> _Contender | None:
        """The best so far won among many, partly by luck, so it is scored again."""
        if self.scheduler.is_deterministic:
            return None
        episodes = self.scheduler.play_off_episodes(tally, like=latest.result)
        again = self._play(tally, parameters, _PLAY_OFF, episodes)
        if episodes > len(latest.result.scores):
            result = self._play(tally, latest.parameters, _PLAY_OFF, episodes)
            latest = latest._replace(result=result)
        # More training is the better bet, unless the episodes say otherwise.
        is_better = evidence.lead(again.scores, latest.result.scores) > 1
        return _Contender(best["steps"], parameters, again) if is_better else latest

    def _play(
        self,
        tally: Tally,
        parameters: Arrays,
        purpose: int,
        episodes: int,
        is_enough: Callable[[Evaluation], bool] | None = None,
        is_capped: bool = True,
    ) -> Evaluation:
        """`is_enough` is for a trial, which stops as soon as it can tell."""
        self._evaluator.arena.adopt(parameters)
        result = self._evaluator.play(
            episodes,
            cap=self.scheduler.cap(tally if is_capped else None),
            is_enough=is_enough or (lambda so_far: False),
            stream=len(_PURPOSES) * tally.steps + purpose,
            stall_charge=tally.stall_charge,
        )
        self.scheduler.played(result, is_trial=is_enough is not None)
        return result

    def state(self) -> State:
        best = {"best": self.best, "best_is_blind": self._best_is_blind, "passed": self._passed}
        return self.scheduler.state() | best

    def restore(self, state: State) -> None:
        self.scheduler.restore(state)
        self._passed = msgspec.convert(state.get("passed"), float | None)
        self.restore_best(state)

    def restore_best(self, state: State) -> None:
        best, target = state["best"], self.scheduler.target
        if best is not None:
            scores = msgspec.convert(best, _Best).scores
            gap = evidence.CLEAR if target is None else evidence.lead([target], scores)
            self._is_near_target = gap < evidence.CLEAR
        self.best, self._best_is_blind = best, bool(state["best_is_blind"])
