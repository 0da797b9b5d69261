"""Decides when to evaluate, and with how many episodes."""

from statistics import fmean

from briskrl.core.arrays import State
from briskrl.run.evaluate import evidence
from briskrl.run.evaluate.evaluator import Evaluation
from briskrl.run.train.statistics import RECENT, RunStatistics
from briskrl.settings.schema import EvalSettings

# This many training steps for each evaluation step hold evaluation to about 3% of the time. The
# budget counts steps, and not seconds, so that a run repeats exactly.
_STEPS_PER_EVALUATION_STEP = 30
_SHORTEST_CAP = 1000
# A target that is met should soon be noticed, so its evaluations may cost more.
_LONGEST_GAP, _LOWEST_PRICE = 1.25, 4
_SHORTEST_GAP, _PROMISING_GAP = 1.05, 1.08
# Training is promising once it has come this share of the way from its lowest score to the target.
_PROMISING = 0.85
_FREE_TRIAL_STEPS = 20_000  # once the target is near, so that a short run can end
_FINAL_SHARE, _LIMIT_SHARE = 0.1, 0.25
_LIMIT_EPISODES, _MOST_LIMIT_EPISODES = (64, 256), 512  # at least: as it trains, and at its end
_PLAY_OFF_SHARE = 0.4  # of the evaluations' budget, that each of the two last contenders may add


class EvalScheduler:
    def __init__(
        self,
        settings: EvalSettings,
        pace: float,
        target: float | None = None,
        tries_early: bool = False,
        worth: float = 1.0,
    ) -> None:
        """`pace` is how many steps training takes in the time of one evaluation step, roughly.

        One that `tries_early` tries for the `target` before training scores have reached it.
        Where evaluation steps the environment more slowly, a training step is `worth` less than 1.
        """
        self._settings, self._worth = settings, worth
        self._price = _STEPS_PER_EVALUATION_STEP * pace / worth
        self._tries_early = tries_early and target is not None
        self._spent = self._longest = 0  # evaluation steps
        self._latest = {"steps": 0, "episodes": 0}
        episodes = RECENT if self._tries_early else settings.eval_episodes
        self.episodes = episodes  # as a rule
        self.target = target if episodes else None

    def is_due(self, stats: RunStatistics, is_near_target: bool) -> bool:
        s, latest = self._settings, self._latest
        if not self.episodes:
            return False
        has_reached = stats.has_reached(self.target)
        spare = self.trial_steps(stats, is_near=has_reached or is_near_target)
        is_spaced = stats.steps >= _SHORTEST_GAP * latest["steps"]
        if has_reached and spare >= 0 and is_spaced:
            return True
        if s.eval_every:
            return stats.steps // s.eval_every > latest["steps"] // s.eval_every
        if every := s.eval_every_episodes:
            return stats.episodes // every > latest["episodes"] // every
        if self._is_promising(stats) and stats.steps >= _PROMISING_GAP * latest["steps"]:
            return spare >= 0
        length = fmean(stats.lengths) if stats.lengths else _SHORTEST_CAP
        if self._tries_early and stats.steps >= _LONGEST_GAP * latest["steps"]:
            return spare >= length
        # Run the first evaluation early, before the step budget covers it, since episodes may
        # lengthen faster than the budget grows. Do the same for any that may end the run.
        is_early = not self._spent or self._tries_early
        cost = self._spent + length * (1 if is_early else self.episodes)
        return stats.steps >= cost * self._price and is_spaced

    def is_stale(self, stats: RunStatistics) -> bool:
        return bool(self.episodes) and stats.steps > self._latest["steps"]

    def is_trial(self, stats: RunStatistics) -> bool:
        """Whether an evaluation now would try for the target."""
        return self._tries_early or stats.has_reached(self.target) or self._is_promising(stats)

    def _is_promising(self, stats: RunStatistics) -> bool:
        """Greedy play is often flawless long before sampled play is."""
        if self.target is None or not stats.scores or self._tries_early:
            return False
        return fmean(stats.scores) - stats.lowest >= _PROMISING * (self.target - stats.lowest)

    def trial_steps(self, stats: RunStatistics, is_near: bool = True) -> float:
        """Those that are left for trying for the target."""
        earned = stats.steps / min(self._price, _LOWEST_PRICE / self._worth)
        return earned + _FREE_TRIAL_STEPS * is_near - self._spent

    def final_steps(self, stats: RunStatistics) -> float:
        """Those that a final evaluation may spend on long episodes."""
        return max(_FREE_TRIAL_STEPS, _FINAL_SHARE * self._worth * stats.steps)

    def confirming_episodes(self, stats: RunStatistics, like: Evaluation) -> int:
        return self._episodes_for(stats.steps / self._price - self._spent, like)

    def limit_steps(self, stats: RunStatistics) -> float:
        """The most that may be spent on confirming a limit, however few episodes they make."""
        return max(_FREE_TRIAL_STEPS, _LIMIT_SHARE * self._worth * stats.steps)

    def limit_episodes(self, stats: RunStatistics, like: Evaluation, is_final: bool) -> int:
        """The most that may be played to confirm a limit."""
        episodes = (self.play_off_episodes if is_final else self.confirming_episodes)(stats, like)
        return min(max(episodes, _LIMIT_EPISODES[is_final]), _MOST_LIMIT_EPISODES)

    def play_off_episodes(self, stats: RunStatistics, like: Evaluation) -> int:
        return self._episodes_for(_PLAY_OFF_SHARE * stats.steps / self._price, like)

    def _episodes_for(self, steps: float, like: Evaluation) -> int:
        affordable = min(int(steps * len(like.scores) / max(like.cost, 1)), evidence.MOST_EPISODES)
        return max(self.episodes, affordable)

    def most_steps(self, stats: RunStatistics) -> int:
        return self._settings.most_steps(stats.longest)

    def cap(self, stats: RunStatistics) -> int:
        """No more steps for an episode than seem to be needed.

        A greedy policy can get stuck where a sampling one never does, as by not serving a ball.
        """
        return min(self.most_steps(stats), max(_SHORTEST_CAP, 2 * stats.longest, 2 * self._longest))

    def played(self, result: Evaluation, is_trial: bool = False) -> None:
        self._spent += round(result.cost)
        if is_trial:  # greedy episodes may outlast training's
            self._longest = max(self._longest, *result.lengths)

    def evaluated(self, stats: RunStatistics) -> None:
        self._latest = {"steps": stats.steps, "episodes": stats.episodes}

    def state(self) -> State:
        return {"spent": self._spent, "longest": self._longest, "latest": self._latest}

    def restore(self, state: State) -> None:
        self._spent, self._longest = int(state["spent"]), int(state.get("longest", 0))
        self._latest = {key: int(state["latest"][key]) for key in self._latest}
