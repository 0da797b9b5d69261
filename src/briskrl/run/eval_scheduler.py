"""Decides when to evaluate, and keeps the best policy seen."""

from collections.abc import Callable
from statistics import fmean
from typing import NamedTuple

import msgspec
from msgspec import Struct

from briskrl.core.arrays import Arrays, State
from briskrl.run import evidence
from briskrl.run.evaluation import Evaluation, Evaluator
from briskrl.run.interrupts import Stop
from briskrl.run.tally import RECENT, Tally
from briskrl.settings.schema import EvalSettings

# This many training steps for each evaluation step hold evaluation to about 3% of the time. The
# budget counts steps, and not seconds, so that a run repeats exactly.
_STEPS_PER_EVALUATION_STEP = 30
_SHORTEST_CAP = 1000
# A target that is met should soon be noticed, so its evaluations may cost more.
_LONGEST_GAP, _LOWEST_PRICE = 1.25, 4
_SHORTEST_GAP = 1.05
_CREDIT = 20_000  # steps of trials that are free once the target is near, so a short run can end
_LAST_SHARE = 0.4  # of the evaluations' budget, that each of the two last contenders may add
_SCREEN, _CONFIRMATION, _FINAL = _PURPOSES = range(3)  # each has seeds of its own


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


class EvalScheduler:
    def __init__(
        self,
        evaluator: Evaluator,
        settings: EvalSettings,
        is_deterministic: bool,
        pace: float,
        keep: Callable[[Arrays, State], None],
        stop: Stop,
        target: float | None = None,
        explores: bool = False,
    ) -> None:
        """`pace` is how many steps training takes in the time of one evaluation step, roughly.

        `keep` is given each new best set of parameters, with the state that `restore_best` takes.
        An agent that `explores` has training scores that don't show when it nears the `target`.
        """
        self._evaluator = evaluator
        self._settings = settings
        self._is_seeking = explores and target is not None
        episodes = RECENT if self._is_seeking else settings.eval_episodes
        self._is_deterministic = is_deterministic
        self._episodes = min(episodes, 1) if is_deterministic else episodes
        self._price = _STEPS_PER_EVALUATION_STEP * pace
        self._keep = keep
        self._stop = stop
        self._spent = self._longest = 0  # evaluation steps
        self._latest = {"steps": 0, "episodes": 0}
        self.target = target if episodes else None
        self._passed: float | None = None  # the latest evaluation, if it met the target
        self.best: State | None = None
        self.best_parameters: Arrays | None = None
        # True if the best score was cut short before any training episode had ended. Such a score
        # is no measure of a whole episode, so a later evaluation replaces it.
        self._best_is_blind = False

    @property
    def has_hit_target(self) -> bool:
        return self.target is not None and self._passed is not None and self._passed >= self.target

    def is_due(self, tally: Tally) -> bool:
        s, latest = self._settings, self._latest
        if not self._episodes:
            return False
        is_near = self._is_near() or tally.has_reached(self.target)
        spare = self._spare_for_trials(tally) + _CREDIT * is_near
        is_spaced = tally.steps >= _SHORTEST_GAP * latest["steps"]
        if not self._is_seeking and tally.has_reached(self.target) and spare >= 0 and is_spaced:
            return True
        if s.eval_every:
            return tally.steps // s.eval_every > latest["steps"] // s.eval_every
        if every := s.eval_every_episodes:
            return tally.episodes // every > latest["episodes"] // every
        length = fmean(tally.lengths) if tally.lengths else _SHORTEST_CAP
        # Run the first evaluation early, before the step budget covers it, since episodes may
        # lengthen faster than the budget grows. Do the same for any that may end the run.
        is_early = not self._spent or self._is_seeking
        cost = self._spent + length * (1 if is_early else self._episodes)
        if self._is_seeking and tally.steps >= _LONGEST_GAP * latest["steps"]:
            return spare >= length
        return tally.steps >= cost * self._price and is_spaced

    def _spare_for_trials(self, tally: Tally) -> float:
        return tally.steps / min(self._price, _LOWEST_PRICE) - self._spent

    def _is_near(self) -> bool:
        if self.best is None or self.target is None:
            return False
        return evidence.lead([self.target], self.best["scores"]) < evidence.CLEAR

    def is_stale(self, tally: Tally) -> bool:
        return bool(self._episodes) and tally.steps > self._latest["steps"]

    def evaluate(self, tally: Tally, parameters: Arrays, is_extra: bool = False) -> Evaluation:
        """One that `is_extra` ends the run. It doesn't move those to come, should the run go on."""
        schedule = (self._spent, self._longest, self._latest)
        try:
            with self._stop.allowing(grace=0.0):  # playing changes nothing that is saved
                result, passed, best = self._judge(tally, parameters, is_extra)
        except BaseException:
            self._spent, self._longest, self._latest = schedule
            raise
        self._passed = result.mean if passed else None
        self._latest = {"steps": tally.steps, "episodes": tally.episodes}
        if best:
            record = {"steps": best.steps} | best.result.as_json()
            state = {"best": record, "best_is_blind": not tally.longest and any(best.result.capped)}
            self._keep(best.parameters, state)
            self.restore_best(state)
            self.best_parameters = {key: array.copy() for key, array in best.parameters.items()}
        if is_extra:
            self._spent, self._longest, self._latest = schedule
        return result

    def _judge(
        self, tally: Tally, parameters: Arrays, is_final: bool
    ) -> tuple[Evaluation, bool, _Contender | None]:
        """Returns the policy's score, whether it meets the target, and any new best."""
        result, passed = self._screen(tally, parameters)
        latest, best = _Contender(tally.steps, parameters, result), self.best
        if passed or best is None or (self._best_is_blind and tally.longest > 0):
            return result, passed, latest
        lead = evidence.lead(result.scores, best["scores"])
        if lead >= evidence.CLEAR:
            return result, False, latest
        if is_final and self.best_parameters:
            return result, False, self._play_off(tally, latest, best, self.best_parameters)
        if lead < 0:
            return result, False, None
        # Its lead may be luck, so it must show it again. What counts is the second showing.
        spare = tally.steps / self._price - self._spent
        again = self._play(tally, parameters, _CONFIRMATION, self._episodes_for(spare, result))
        is_best = again.mean >= best["mean"]
        return result, False, latest._replace(result=again) if is_best else None

    def _screen(self, tally: Tally, parameters: Arrays) -> tuple[Evaluation, bool]:
        target = self.target
        if target is None or not (self._is_seeking or tally.has_reached(target)):
            return self._play(tally, parameters, _SCREEN, self._episodes), False
        spare = self._spare_for_trials(tally) + _CREDIT

        def is_enough(so_far: Evaluation) -> bool:
            can_go_on = sum(so_far.lengths) < spare
            return evidence.settles(so_far, target, list(tally.scores), can_go_on)

        most = 1 if self._is_deterministic else evidence.MOST_EPISODES
        result = self._play(tally, parameters, _SCREEN, most, is_enough)
        self._longest = max(self._longest, *result.lengths)  # greedy ones may outlast training's
        is_cut = any(result.capped) and max(result.lengths) < self._settings.eval_max_steps
        if is_cut and evidence.confirms(result, target):
            result = self._play(tally, parameters, _SCREEN, most, is_enough, is_capped=False)
            self._longest = max(self._longest, *result.lengths)
        return result, evidence.confirms(result, target)

    def _play_off(
        self, tally: Tally, latest: _Contender, best: State, parameters: Arrays
    ) -> _Contender | None:
        """The best so far won among many, partly by luck, so it is scored again."""
        if self._is_deterministic:
            return None
        episodes = self._episodes_for(_LAST_SHARE * tally.steps / self._price, latest.result)
        old = _Contender(best["steps"], parameters, self._play(tally, parameters, _FINAL, episodes))
        if episodes > len(latest.result.scores):
            latest = latest._replace(result=self._play(tally, latest.parameters, _FINAL, episodes))
        # More training is the better bet, unless the episodes say otherwise.
        return old if evidence.lead(old.result.scores, latest.result.scores) > 1 else latest

    def _episodes_for(self, steps: float, like: Evaluation) -> int:
        affordable = min(int(steps / max(fmean(like.lengths), 1)), evidence.MOST_EPISODES)
        return max(self._episodes, affordable)

    def _play(
        self,
        tally: Tally,
        parameters: Arrays,
        purpose: int,
        episodes: int,
        is_enough: Callable[[Evaluation], bool] = lambda so_far: False,
        is_capped: bool = True,
    ) -> Evaluation:
        cap = self._settings.eval_max_steps
        # A greedy policy can get stuck where a sampling one never does, as by not serving a ball.
        if is_capped:
            cap = min(cap, max(_SHORTEST_CAP, 2 * tally.longest, 2 * self._longest))
        self._evaluator.player.selector.adopt(parameters)
        stream = len(_PURPOSES) * tally.steps + purpose
        result = self._evaluator.play(episodes, cap, is_enough=is_enough, stream=stream)
        self._spent += sum(result.lengths)
        return result

    def state(self) -> State:
        best = {"best": self.best, "best_is_blind": self._best_is_blind, "passed": self._passed}
        return {"spent": self._spent, "longest": self._longest, "latest": self._latest} | best

    def restore(self, state: State) -> None:
        self._spent, self._longest = int(state["spent"]), int(state.get("longest", 0))
        self._latest = {key: int(state["latest"][key]) for key in self._latest}
        self._passed = msgspec.convert(state.get("passed"), float | None)
        self.restore_best(state)

    def restore_best(self, state: State) -> None:
        if state["best"] is not None:
            msgspec.convert(state["best"], _Best)
        self.best, self._best_is_blind = state["best"], bool(state["best_is_blind"])
