"""Decides when to evaluate, and keeps the best policy seen."""

import math
from collections.abc import Callable
from statistics import fmean, pstdev

import msgspec
from msgspec import Struct

from briskrl.core.arrays import Arrays, State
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
_FEWEST_EPISODES, _STANDARD_ERRORS = 4, 3  # before a target is given up on


class _Best(Struct):
    """What is relied on in a record of the best evaluation."""

    steps: int
    mean: float
    scores: list[float]
    capped: list[bool]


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
    ) -> None:
        """`pace` is how many steps training takes in the time of one evaluation step, roughly.

        `keep` is given each set of parameters that scores at least as well as all before it,
        with the state that `restore_best` takes.
        `target` is for an agent whose exploring keeps its training episodes from video it.
        """
        self._evaluator = evaluator
        self._settings = settings
        episodes = settings.eval_episodes if target is None else RECENT
        self._episodes = min(episodes, 1) if is_deterministic else episodes
        self._price = _STEPS_PER_EVALUATION_STEP * pace
        self._keep = keep
        self._stop = stop
        self._spent = self._longest = 0  # evaluation steps
        self._latest = {"steps": 0, "episodes": 0}
        self.target = target
        self._passed: float | None = None  # the latest evaluation, if it met the target
        self.best: State | None = None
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
        if s.eval_every:
            return tally.steps // s.eval_every > latest["steps"] // s.eval_every
        if every := s.eval_every_episodes:
            return tally.episodes // every > latest["episodes"] // every
        length = fmean(tally.lengths) if tally.lengths else _SHORTEST_CAP
        # Run the first evaluation early, before the step budget covers it, since episodes may
        # lengthen faster than the budget grows. Do the same for any that may end the run.
        is_early = not self._spent or self.target is not None
        cost = self._spent + length * (1 if is_early else self._episodes)
        if self.target is not None and tally.steps >= _LONGEST_GAP * latest["steps"]:
            return tally.steps >= cost * min(self._price, _LOWEST_PRICE)
        return tally.steps >= cost * self._price and tally.steps >= 1.05 * latest["steps"]

    def is_stale(self, tally: Tally) -> bool:
        return bool(self._episodes) and tally.steps > self._latest["steps"]

    def evaluate(self, tally: Tally, parameters: Arrays, is_extra: bool = False) -> Evaluation:
        """One that `is_extra` doesn't move those to come, should the run go on."""
        schedule = (self._spent, self._longest, self._latest)
        # A greedy policy can get stuck where a sampling one never does, as by not serving a ball.
        longest = max(tally.longest, self._longest)
        cap = min(self._settings.eval_max_steps, max(_SHORTEST_CAP, 2 * longest))
        self._evaluator.player.selector.adopt(parameters)
        try:
            with self._stop.allowing(grace=0.0):  # playing changes nothing that is saved
                result = self._play(cap, tally)
                is_cut = any(result.capped) and cap < self._settings.eval_max_steps
                if is_cut and self._passes(result):
                    result = self._play(self._settings.eval_max_steps, tally)
        except BaseException:
            self._spent, self._longest, self._latest = schedule
            raise
        self._passed = result.mean if self._passes(result) else None
        self._latest = {"steps": tally.steps, "episodes": tally.episodes}
        is_void = self._best_is_blind and tally.longest > 0
        if self.best is None or is_void or result.mean >= self.best["mean"]:
            best = {"steps": tally.steps} | result.as_json()
            state = {"best": best, "best_is_blind": not tally.longest and any(result.capped)}
            self._keep(parameters, state)
            self.restore_best(state)
        if is_extra:
            self._spent, self._longest, self._latest = schedule
        return result

    def _play(self, cap: int, tally: Tally) -> Evaluation:
        def is_hopeless(scores: list[float]) -> bool:
            if self.target is None or len(scores) < _FEWEST_EPISODES:
                return False
            # A few scores may be equal by chance, so training's spread stands in as the least.
            spread = max(pstdev(scores), pstdev(tally.scores or [0.0]))
            return fmean(scores) + _STANDARD_ERRORS * spread / math.sqrt(len(scores)) < self.target

        result = self._evaluator.play(self._episodes, cap, is_hopeless=is_hopeless)
        if self.target is not None:  # greedy episodes may far outlast exploring ones
            self._longest = max(self._longest, *result.lengths)
        self._spent += sum(result.lengths)
        return result

    def _passes(self, result: Evaluation) -> bool:
        return self.target is not None and result.mean >= self.target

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
