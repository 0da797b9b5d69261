"""Evaluates policies: confirms a target, and keeps the best one seen."""

import zlib
from collections.abc import Callable
from statistics import fmean

import msgspec
from msgspec import Struct

from briskrl.acting.collector import OPPONENT
from briskrl.core.arrays import Arrays, State
from briskrl.core.errors import warn
from briskrl.core.rollout import owner_of
from briskrl.insight.costs import are_kept
from briskrl.insight.score import Score, shown
from briskrl.run.checkpoint.best import BestCheckpoint, Scored
from briskrl.run.evaluate import evidence
from briskrl.run.evaluate.evaluator import Evaluation, Evaluator
from briskrl.run.evaluate.scheduler import EvalScheduler
from briskrl.run.train.statistics import RECENT, RunStatistics
from briskrl.system.interrupts import Stop

_FIRST_LOOK, _CONFIRMATION, _PLAY_OFF = _PURPOSES = range(3)  # each has seeds of its own
_FEWEST_IN_A_HEAT = 3  # episodes
_RISE = 2.0  # standard errors, by which training scores must show that a policy has improved


class _Look(Struct):
    """The latest evaluation's mean, and the training scores of that time."""

    mean: float
    training: list[float]


class PolicySelection:
    def __init__(
        self,
        evaluator: Callable[[int], Evaluator],
        scheduler: EvalScheduler,
        checkpoint: BestCheckpoint,
        stop: Stop,
        idle_penalty: float = 0.0,
        duel: Evaluator | None = None,
    ) -> None:
        """Each candidate has an `evaluator`. For self-play, `duel` plays an opposing policy."""
        self.scheduler, self.checkpoint = scheduler, checkpoint
        self.evaluator, self._stop, self._duel = evaluator, stop, duel
        self._idle_penalty = idle_penalty
        self.task = ""  # a name for the task as it now is
        self._passed: float | None = None  # the latest evaluation, if it met the target
        self._look: _Look | None = None
        self._owner = 0  # of the policy that was last evaluated
        self.reports: list[dict[str, float]] = []  # of all the episodes of the latest evaluation
        self.is_target_cut_off = False  # whether only cut episodes have met it

    @property
    def has_hit_target(self) -> bool:
        target = self.scheduler.target
        return target is not None and self._passed is not None and self._passed >= target

    def change_task(self, how: str) -> None:
        """Scores so far no longer count. The same changes lead to the same name for the task."""
        self.task = f"{zlib.crc32(f'{self.task} {how}'.encode(errors='replace')):08x}"
        self._passed = None

    def is_due(self, stats: RunStatistics) -> bool:
        best, target = self.checkpoint.incumbent, self.scheduler.target
        is_near = best and target is not None and evidence.is_near(best.score, target)
        return self.scheduler.is_due(stats, bool(is_near))

    def owes_final_evaluation(self, stats: RunStatistics) -> bool:
        if not self.scheduler.episodes or self.has_hit_target:
            return False
        best = self.checkpoint.incumbent
        is_settled = best and best.score.is_confirmed and best.score.task == self.task
        return self.scheduler.is_stale(stats) or not is_settled

    def evaluate(
        self, stats: RunStatistics, parameters: Arrays, is_final: bool = False
    ) -> Evaluation:
        """One that `is_final` doesn't move those to come, should the run go on."""
        schedule, held = self.scheduler.state(), self.checkpoint.incumbent
        try:
            with self._stop.allowing(grace=0.0):  # playing changes nothing that is saved
                result, passed, best = self._compare(stats, parameters, is_final)
        except BaseException:
            self.scheduler.restore(schedule)
            raise
        self._passed = result.mean if passed else None
        self._look = _Look(result.mean, list(stats.scores))
        self._owner = owner_of(parameters)
        self.scheduler.evaluated(stats)
        if held and held.score.task != self.task:
            self.checkpoint.retire()
        if best is not held:
            self.checkpoint.keep(best)
        if is_final:
            self.scheduler.restore(schedule)
        return result

    def appraise(self, stats: RunStatistics, parameters: Arrays) -> None:
        """After an interrupt: a final evaluation that changes only what is handed over."""
        schedule = self.scheduler.state()
        try:
            latest = self._play(stats, parameters, _FIRST_LOOK, self.scheduler.episodes)
            if latest.limits:
                best = self._within_limits(stats, parameters, latest, self._holder(stats), False)
            else:
                best = self._finalist(stats, parameters, latest, self._holder(stats))
        finally:
            self.scheduler.restore(schedule)
        self.checkpoint.stand_in(best.parameters, best.record)

    def heat(self, stats: RunStatistics, parameters: Arrays, steps: float) -> list[float]:
        """A candidate's scores in about that many steps. Every heat has the same seeds."""
        evaluator = self.evaluator(owner_of(parameters))
        evaluator.adopt(parameters)
        fewest = max(_FEWEST_IN_A_HEAT, evaluator.games)

        def is_enough(so_far: Evaluation) -> bool:
            return len(so_far.scores) >= fewest and so_far.cost >= steps

        with self._stop.allowing(grace=0.0):
            cap = self.scheduler.cap(stats)
            result = evaluator.play(evidence.MOST_EPISODES, cap, is_enough=is_enough)
        # It may drop out, and the winner may then never do as well.
        held, own = self.checkpoint.incumbent, self._scored(stats.steps, parameters, result)
        is_ahead = not held or (held.score.task == self.task and self._lead(stats, own, held) > 0)
        if is_ahead and not result.limits:
            self.checkpoint.keep(own)
        # A candidate that breaks a limit forfeits some of its gain: little, if it is only noisy.
        excess = max((cost.excess**2 for cost in result.costs.values()), default=0.0)
        return [score - excess * (result.mean - stats.lowest) for score in result.scores]

    def hand_over(self, stats: RunStatistics, parameters: Arrays) -> None:
        """At each save, so that the best checkpoint is not far behind if the run ends there."""
        best = self.checkpoint.incumbent
        is_overtaken = best and owner_of(best.parameters) != owner_of(parameters) != self._owner
        is_safe = (
            best
            and best.score.costs
            and best.score.task == self.task
            and are_kept(best.score.costs)
        )
        if not is_safe and (is_overtaken or self._latest_leads(stats)):
            self.checkpoint.stand_in(parameters)
        else:
            self.checkpoint.reinstate()

    def _latest_leads(self, stats: RunStatistics) -> bool:
        """As far as training scores can tell, since the latest evaluation."""
        best, look, recent = self.checkpoint.incumbent, self._look, list(stats.scores)
        if not best or best.score.task != self.task:
            return True
        if self.has_hit_target or not recent or (look and look.training == recent):
            return False
        # Where training has doubled since, it is the better bet, as in a final evaluation.
        is_old = stats.steps > 2 * (best.score.steps or 0)
        if evidence.lead(best.score.scores, recent) < (1 if is_old else -_RISE):
            return True
        # Exploration may keep training scores below the policy's own, so their rise counts too.
        if not (look and look.training and evidence.lead(look.training, recent) < -_RISE):
            return False
        return look.mean + fmean(recent) - fmean(look.training) > best.score.mean

    def _compare(
        self, stats: RunStatistics, parameters: Arrays, is_final: bool
    ) -> tuple[Evaluation, bool, Scored]:
        """Returns the policy's score, whether it meets the target, and the best so far."""
        scheduler = self.scheduler
        target = scheduler.target if scheduler.is_trial(stats) else None
        if target is not None:
            result, passed = self._try_for(target, stats, parameters)
            if passed:
                return result, True, self._scored(stats.steps, parameters, result, True)
        else:
            result = self._play(stats, parameters, _FIRST_LOOK, scheduler.episodes, None, is_final)
        holder, self.reports = self._holder(stats, result.max_steps), list(result.reports)
        if result.limits:
            return result, False, self._within_limits(stats, parameters, result, holder, is_final)
        if is_final:
            return result, False, self._finalist(stats, parameters, result, holder)
        return result, False, self._leader(stats, parameters, result, holder, target is not None)

    def _holder(self, stats: RunStatistics, cap: int = 0) -> Scored | None:
        """The best so far. It is scored again if its score can't be compared with today's."""
        if not (best := self.checkpoint.incumbent):
            return None
        score, is_whole = best.score, cap > self.scheduler.cap(stats)
        was_cut_sooner = sum(score.capped) > sum(score.stalled) and score.max_steps < cap
        if score.task == self.task and score.max_steps and not was_cut_sooner:
            return best
        episodes = self.scheduler.episodes
        again = self._play(stats, best.parameters, _CONFIRMATION, episodes, None, is_whole)
        return self._scored(score.steps, best.parameters, again)

    def _leader(
        self,
        stats: RunStatistics,
        parameters: Arrays,
        result: Evaluation,
        holder: Scored | None,
        is_trial: bool,
    ) -> Scored:
        latest = self._scored(stats.steps, parameters, result)
        if not holder or (lead := self._lead(stats, latest, holder)) >= evidence.CLEAR:
            return latest
        if self._duel and lead > -evidence.CLEAR:
            return latest if self._beats(holder, stats, parameters) else holder
        if lead <= -evidence.CLEAR:
            return holder
        if is_trial:
            return latest if lead > -1 else holder  # trials are too many to afford a rematch
        # Either score may be luck, so the holder plays the same episodes.
        episodes = min(len(result.scores), self.scheduler.episodes)
        again = self._play(stats, holder.parameters, _FIRST_LOOK, episodes)
        rematch = self._scored(holder.score.steps, holder.parameters, again)
        return latest if self._lead(stats, latest, rematch, is_paired=True) >= 0 else holder

    def _finalist(
        self, stats: RunStatistics, parameters: Arrays, result: Evaluation, holder: Scored | None
    ) -> Scored:
        """The best so far won among many, partly by luck, so it is scored again."""
        latest = self._scored(stats.steps, parameters, result, True)
        if not holder or (lead := self._lead(stats, latest, holder)) >= evidence.CLEAR:
            return latest
        is_duel = self._duel and lead > -evidence.CLEAR
        if is_duel and self._beats(holder, stats, parameters):
            return latest
        episodes = self.scheduler.play_off_episodes(stats, like=result)
        is_whole = result.max_steps > self.scheduler.cap(stats)

        def played_off(steps: int | None, policy: Arrays, purpose: int = _PLAY_OFF) -> Scored:
            again = self._play(stats, policy, purpose, episodes, None, is_whole)
            return self._scored(steps, policy, again, True)

        if is_duel or holder.score.steps == stats.steps:
            return played_off(holder.score.steps, holder.parameters)
        purpose = _FIRST_LOOK
        if episodes > len(result.scores):
            latest, purpose = played_off(stats.steps, parameters), _PLAY_OFF
        holder = played_off(holder.score.steps, holder.parameters, purpose)
        # More training is the better bet, unless the episodes say otherwise.
        return holder if self._lead(stats, latest, holder, is_paired=True) < -1 else latest

    def _within_limits(
        self,
        stats: RunStatistics,
        parameters: Arrays,
        result: Evaluation,
        holder: Scored | None,
        is_final: bool,
    ) -> Scored:
        """A first look only nominates a policy. Fresh episodes must confirm its limits."""
        most = self.scheduler.limit_episodes(stats, result, is_final)

        def confirmed(steps: int | None, policy: Arrays, purpose: int) -> Scored:
            def is_enough(so_far: Evaluation) -> bool:
                count = len(so_far.scores)
                if count > 1 and so_far.cost > self.scheduler.limit_steps(stats):
                    return True
                return count >= len(result.scores) and evidence.settles_limits(so_far)

            again = self._play(stats, policy, purpose, most, is_enough)
            self.reports += again.reports * (policy is parameters)
            return self._scored(steps, policy, again, is_final)

        latest = self._scored(stats.steps, parameters, result, is_final)
        is_held = bool(holder and are_kept(holder.score.costs))
        if is_final or all(cost.mean <= cost.limit for cost in result.costs.values()):
            # A policy near a limit gains slowly, so only the same episodes can show that it has.
            paired = self._play(stats, parameters, None, RECENT).scores
            held = holder.score.paired if holder and is_held else ()
            # At the end, more training is the better bet, unless the episodes say otherwise.
            if holder and held and evidence.paired_lead(paired, held) < -is_final:
                return holder
            latest = confirmed(stats.steps, parameters, _CONFIRMATION)
            latest = Scored(parameters, latest.record | {"paired": paired})
        if holder and is_final and not (is_held or are_kept(latest.score.costs)):
            holder = confirmed(holder.score.steps, holder.parameters, _PLAY_OFF)
        is_confirmed = latest.score.paired and are_kept(latest.score.costs)
        if not holder or is_confirmed:
            return latest
        return holder if is_held or self._lead(stats, latest, holder) < 0 else latest

    def _lead(
        self, stats: RunStatistics, latest: Scored, holder: Scored, is_paired: bool = False
    ) -> float:
        """In standard errors."""
        ours, theirs = latest.score, holder.score
        if (by_limits := evidence.lead_on_limits(ours, theirs)) is not None:
            return by_limits
        gains = [mean - theirs.sides.get(side, mean) for side, mean in ours.sides.items()]
        if not self._duel and gains and min(gains) < 0 < max(gains):
            return evidence.CLEAR  # one side's gain is another's loss, so their mean says nothing
        lead = evidence.paired_lead if is_paired else evidence.lead
        return lead(self._ranked(stats, ours), self._ranked(stats, theirs))

    def _ranked(self, stats: RunStatistics, score: Score) -> list[float]:
        """Where idling is penalised, a policy that never serves ranks below one that loses."""
        charge = stats.lowest - self._idle_penalty if self._idle_penalty else 0.0
        stalled = score.stalled or [False] * len(score.scores)
        return [each + charge * flag for each, flag in zip(score.scores, stalled, strict=True)]

    def _beats(self, holder: Scored, stats: RunStatistics, parameters: Arrays) -> bool:
        """Any good policy beats a random one, so the best so far is the harder fixed opponent.

        Actions are sampled, or every game would be the same. More training wins a close duel.
        """
        assert self._duel
        self._duel.adopt(parameters | {OPPONENT + k: v for k, v in holder.parameters.items()})
        episodes, cap = self.scheduler.episodes, self.scheduler.cap(stats)
        result = self._duel.play(episodes, cap, greedy=False, stream=stats.steps)
        self.scheduler.played(result)
        return evidence.lead([match.outcome for match in result.matches], [0]) > -1

    def _try_for(
        self, target: float, stats: RunStatistics, parameters: Arrays
    ) -> tuple[Evaluation, bool]:
        spare = self.scheduler.trial_steps(stats)

        def is_enough(so_far: Evaluation) -> bool:
            can_go_on = so_far.cost < spare
            return evidence.settles(so_far, target, list(stats.scores), can_go_on)

        most = evidence.MOST_EPISODES
        result = self._play(stats, parameters, _FIRST_LOOK, most, is_enough)
        is_cut_early = any(result.capped) and result.max_steps < self.scheduler.most_steps(stats)
        if is_cut_early and evidence.confirms(result, target):
            result = self._play(stats, parameters, _FIRST_LOOK, most, is_enough, is_whole=True)
        if not evidence.confirms(result, target):
            return result, False
        if not any(result.capped):
            return result, True
        if not self.is_target_cut_off:
            self.is_target_cut_off = True
            warn(
                f"evaluation scores {shown(result.mean)}, but {sum(result.capped)} of its episodes "
                "were cut short, so they can't confirm the target. If they are that long, raise "
                "eval_max_steps. If they have no end, give them one with max_episode_steps."
            )
        return result, False

    def _scored(
        self, steps: int | None, parameters: Arrays, result: Evaluation, is_confirmed: bool = False
    ) -> Scored:
        about = {"steps": steps, "task": self.task, "is_confirmed": is_confirmed}
        return Scored(parameters, about | result.as_json())

    def _play(
        self,
        stats: RunStatistics,
        parameters: Arrays,
        purpose: int | None,
        episodes: int,
        is_enough: Callable[[Evaluation], bool] | None = None,
        is_whole: bool = False,
    ) -> Evaluation:
        """`is_enough` is for a trial, which stops as soon as it can tell.

        Any other that `is_whole` plays fewer episodes, if they prove far longer than training's.
        With no `purpose`, the seeds are the same every time.
        """
        evaluator = self.evaluator(owner_of(parameters))
        evaluator.adopt(parameters)
        is_trial, usual = is_enough is not None, self.scheduler.cap(stats)

        def is_too_costly(so_far: Evaluation) -> bool:
            is_long = len(so_far.lengths) > 1 and max(so_far.lengths) > usual
            return is_long and so_far.cost > self.scheduler.final_steps(stats)

        result = evaluator.play(
            episodes,
            cap=self.scheduler.most_steps(stats) if is_whole else usual,
            is_enough=is_enough or is_too_costly,
            stream=0 if purpose is None else len(_PURPOSES) * stats.steps + purpose,
            training_costs=stats.costs,
        )
        self.scheduler.played(result, is_trial)
        return result

    def state(self) -> State:
        own = {"task": self.task, "passed": self._passed, "look": msgspec.to_builtins(self._look)}
        return self.scheduler.state() | own | {"owner": self._owner}

    def restore(self, state: State) -> None:
        self.scheduler.restore(state)
        self.task = str(state.get("task", ""))
        self._owner = int(state.get("owner", 0))
        self._passed = msgspec.convert(state.get("passed"), float | None)
        self._look = msgspec.convert(state.get("look"), _Look | None)
