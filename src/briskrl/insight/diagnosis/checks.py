"""Why a run isn't learning, in words. Each check gives a finding, or None."""

import numpy as np

from briskrl.insight.diagnosis import findings
from briskrl.insight.diagnosis.findings import Finding, lower_rate, more_exploration
from briskrl.insight.history import History
from briskrl.insight.table import LENGTH, SCORE
from briskrl.insight.training_scores import Scores

_LARGE_REWARD, _LARGE_LOSS, _RUNAWAY_LOSS = 1e4, 1e5, 1e10
_SLOW_STEP = 1e-3  # seconds
_COLLAPSED = 0.1  # of the first entropy
_UNMOVED = 0.01  # of the first entropy
_DAMPING_EPSILON, _TINY_RATE = 0.01, 1e-5  # of the optimiser
_HIGH_EPSILON, _LOW_EPSILON = 0.5, 0.1
_TOO_SOON = 0.1  # of the steps
_LONG_LAG, _LONG_REPLAY_LAG = 20, 1000  # updates
# Steps in which most tasks show progress. Another tool's settings are unknown, and so is its start.
_ENOUGH_STEPS = {"vector": 50_000, "image": 1_000_000, "unknown": 10_000}
_LAG_REMEDIES = {
    "replay_ratio": "a lower replay_ratio",
    "batch_trajectories": "a larger batch_trajectories",
    "envs_per_actor": "a larger envs_per_actor",
    "epochs": "fewer epochs",
}
_LOSSES = {"loss/mean": "loss", "grads (unclipped)/mean": "gradient's norm"}


class Diagnosis:
    def __init__(self, history: History) -> None:
        self._history, self._table, self._vitals = history, history.table, history.vitals
        self.scores = Scores(history) if len(history.table[SCORE].rows) else None
        has_hit = history.summary is not None and history.summary.stopped_by == "target"
        has_risen = self.scores is not None and self.scores.final.is_above(self.scores.random)
        goal = history.settings.get("goal")
        # DFP may be after measurements alone, of which a score of zero says nothing.
        self._needs_no_reward = isinstance(goal, dict) and not goal.get("reward")
        is_unscored = self._needs_no_reward and not self._table[SCORE].values.any()
        may_be_fine = has_hit or has_risen or is_unscored or history.is_pretrained
        self.is_stuck = bool(history.steps) and not may_be_fine

    def findings(self) -> list[Finding]:
        """A cause comes before what it would bring about."""
        large, exploring, short = self._loss_scale(), self._still_exploring(), self._too_short()
        # A loss that was sound at first has been blown up by the updates, as the entropy has.
        is_large_at_first = self._first("loss/min") > self._loss_limit / 10
        curve = (findings.forgot, findings.does_nothing, findings.still_rising)
        forgot, idle, rising = (self.scores and each(self._history, self.scores) for each in curve)
        habits = (findings.narrow_actions, findings.ends_early, findings.stopped_improving)
        narrow, early, level = (self.scores and each(self._history, self.scores) for each in habits)
        is_limited = isinstance(self._history.settings.get("cost_limits"), dict)
        overfit = self.scores and findings.overfitting(self._history, self.scores)
        ranked = [
            (findings.limits_broken(self._history), True),
            (self._no_reward(), True),
            (self._constant_observation(), self.is_stuck),
            (
                self._reward_scale(),
                not self._scales_values and bool(self.is_stuck or forgot or large),
            ),
            (self._diverged(), True),
            (self._actions_ignored(), self.is_stuck),
            (large, is_large_at_first),
            (self._policy_lag(), self.is_stuck),
            (forgot, not is_limited),  # a score rightly falls as a limit takes hold
            (overfit, not is_limited),
            (idle, True),
            (early, True),
            (narrow, not idle),
            (self._entropy_collapse(), self.is_stuck),
            (large, not is_large_at_first),
            (self._slow_environment(), True),
            (short, self.is_stuck and self._updates == 0),
            (exploring, self.is_stuck),
            (short, self.is_stuck and self._updates != 0),
            (self._stopped_exploring(), self.is_stuck and not short),
            (self._policy_unmoved(), self.is_stuck and not short),
            (rising, not (idle or overfit)),
            (level, not (is_limited or idle or forgot or rising or early)),
        ]
        found = [finding for finding, applies in ranked if finding and applies]
        if (failure := self._history.failure) and all(f.code != "diverged" for f in found):
            advice = "Mend that, and type the same command again: the run goes on."
            found.insert(0, Finding("failed", f"The run failed: {failure}", advice))
        if self.is_stuck and not found and not self._table.is_monitor:
            found.append(self._no_progress())
        return found

    def verdict(self) -> str:
        if self.scores is None:
            return "No episode has finished."
        final, random = self.scores.final, self.scores.random
        start = (
            "The first episodes"
            if self._table.is_monitor or self._history.is_pretrained
            else "Random play"
        )
        return (
            f"The last {final.episodes:,} training episodes average {final.mean:,.4g}. {start} "
            f"averaged {random.mean:,.4g}, with a deviation of {random.deviation:,.3g}."
        )

    def all_clear(self) -> str:
        """What to say when there is no finding."""
        if not self._history.steps:
            return "There is nothing to go on yet."
        if self.is_stuck:
            return "The score has not clearly risen, and this log can't say whether it should have."
        if self._history.is_pretrained:
            return "It started from a trained policy, so its score need not rise. No fault shows."
        return "Nothing looks wrong."

    @property
    def _updates(self) -> int | None:
        if summary := self._history.summary:
            return summary.updates
        logged = np.nan_to_num(self._table["training iter"].values[-1:])
        return int(logged[0]) if len(logged) else None

    @property
    def _scales_values(self) -> bool:
        """If so, the size of rewards changes nothing that is learned."""
        return self._history.settings.get("normalize_values") is True

    @property
    def _has_epsilon(self) -> bool:
        """Without a setting for it, the column only marks the heat-up."""
        settings = self._history.settings
        return not settings or any(name.startswith("epsilon") for name in settings)

    @property
    def _loss_limit(self) -> float:
        history = self._history
        if history.settings.get("loss_reduction") != "sum":
            return _LARGE_LOSS
        batch = history.number("rollout_length", 1) * history.number("batch_trajectories", 1)
        return _LARGE_LOSS * batch

    def _first(self, name: str) -> float:
        values = self._table[name].values
        return abs(float(values[0])) if len(values) else np.nan

    def _lately(self, name: str) -> float:
        """The median of the last tenth. It is NaN, and so passes no test, if there is none."""
        values = self._table[name].values
        values = values[np.isfinite(values)]
        return float(np.median(values[-max(1, len(values) // 10) :])) if len(values) else np.nan

    def _no_reward(self) -> Finding | None:
        scores, vitals = self._table[SCORE].values, self._vitals
        has_none = not scores.any() and (not vitals.largest_reward if vitals else len(scores))
        if not has_none or self._needs_no_reward:
            return None
        return Finding(
            "no-reward",
            f"Every reward was 0, in {self._history.steps:,} steps and {len(scores):,} episodes.",
            "Check that `step` returns the reward. If it is only rare, reward progress toward the "
            f"goal, or {more_exploration(self._history)}.",
        )

    def _constant_observation(self) -> Finding | None:
        if not self._vitals or self._vitals.observation_varies or self._vitals.steps < 100:
            return None
        return Finding(
            "constant-observation",
            f"All {self._vitals.steps:,} observations were the same.",
            "Check that `reset` and `step` return the current state, and that its dtype doesn't "
            "round it away, as uint8 does to values from 0 to 1.",
        )

    def _actions_ignored(self) -> Finding | None:
        if not self._vitals or self._vitals.actions_matter is not False:
            return None
        return Finding(
            "actions-ignored",
            "In a trial of at least 200 steps of random play, the choice of action changed "
            "neither a reward nor a next observation.",
            "Check that `step` applies its argument, and compares it with values of the action "
            "space's own type and range.",
        )

    def _reward_scale(self) -> Finding | None:
        table = self._table
        learned = "shaped training reward" if len(table["shaped training reward"].rows) else SCORE
        means = np.abs(table.dense(learned)) / table.dense(LENGTH).clip(1)
        largest = float(np.max(means, initial=0, where=np.isfinite(means)))
        largest = max(largest, self._vitals.largest_reward if self._vitals else 0)
        if largest < _LARGE_REWARD:
            return None
        scale = self._history.number("reward_scale", 1) / largest
        return Finding(
            "reward-scale",
            f"Single rewards reached {largest:,.6g}. Learning is tuned for rewards near 1.",
            f"Scale them down: --set reward_scale={scale:.0e}. Scores are still logged raw.",
        )

    def _diverged(self) -> Finding | None:
        summary, evidence = self._history.summary, None
        for key, name in _LOSSES.items():
            _, rows, values = self._table[key]
            if len(broken := rows[~np.isfinite(values)]):
                evidence = f"The {name} was not finite at step {self._table.steps[broken[0]]:,.0f}."
        first, late = self._first("loss/min"), abs(self._lately("loss/mean"))
        if late > _RUNAWAY_LOSS and late > 1e6 * first:
            evidence = f"The loss has run away, from {first:.2g} at first to {late:.2g}."
        if summary and summary.diverged:
            evidence = f"The network's numbers blew up by step {summary.steps:,}, ending the run."
        if evidence is None:
            return None
        advice = f"Start afresh with {lower_rate(self._history, 10)}, and keep max_grad_norm on."
        return Finding("diverged", evidence, advice)

    def _loss_scale(self) -> Finding | None:
        for key, name in _LOSSES.items():
            values = np.abs(self._table[key].values)
            if not len(values := values[np.isfinite(values)]):
                continue
            usual, late = float(np.median(values)), abs(self._lately(key))
            if max(usual, late) > self._loss_limit:
                return Finding(
                    "loss-scale",
                    f"The {name} has a median of {usual:.2g}, and is now {late:.2g}. It is "
                    f"usually below {self._loss_limit / 1000:,.0f}.",
                    "Bring inputs and targets near 1: normalize_observations=true, and "
                    "normalize_values=true or a smaller reward_scale. DFP's targets must be "
                    "divided by their scales. If it began small, lower the learning rate.",
                )
        return None

    def _policy_lag(self) -> Finding | None:
        has_replay = "replay_steps" in self._history.settings
        limit = _LONG_REPLAY_LAG if has_replay else _LONG_LAG
        if not (lag := self._lately("policy lag/mean")) > limit:
            return None
        remedies = [text for name, text in _LAG_REMEDIES.items() if name in self._history.settings]
        return Finding(
            "policy-lag",
            f"The weights that act are {lag:,.0f} updates old. Over {limit:,} does harm.",
            "Make fewer updates for each round of the actors: "
            + ", or ".join(["a lower num_envs", *remedies])
            + ".",
        )

    def _entropy_collapse(self) -> Finding | None:
        if "target_entropy" in self._history.settings:  # it is steered down there on purpose
            return None
        first = float(self._table["entropy/max"].values[:1].sum())
        if not (late := self._lately("entropy/mean")) < _COLLAPSED * first or first <= 0:
            return None
        weight = max(0.01, 5 * self._history.number("entropy_weight", 0))
        return Finding(
            "entropy-collapse",
            f"The policy's entropy fell from {first:.3g} to {late:.2g}: it stopped exploring "
            "before it was any good.",
            f"Try {lower_rate(self._history, 10)}, or --set entropy_weight={weight:.2g}.",
        )

    def _policy_unmoved(self) -> Finding | None:
        """Only if a setting would explain it, since a task with nothing to learn looks the same."""
        history = self._history
        first, late = self._first("entropy/max"), self._lately("entropy/mean")
        suspects = {
            "normalize_observations=true": history.settings.get("normalize_observations") is False,
            "optimizer_epsilon=1e-5": history.number("optimizer_epsilon", 0) >= _DAMPING_EPSILON,
            "learning_rate=3e-4": history.number("learning_rate", 1) < _TINY_RATE,
        }
        sets = [f"--set {text}" for text, applies in suspects.items() if applies]
        if not (sets and abs(late - first) < _UNMOVED * first):
            return None
        return Finding(
            "policy-unmoved",
            f"After {history.steps:,} steps the policy is as random as it began: its entropy went "
            f"from {first:.4g} to {late:.4g}.",
            f"Its updates may be too weak. Start afresh with {' '.join(sets)}.",
        )

    def _slow_environment(self) -> Finding | None:
        time, vitals = self._history.time, self._vitals
        stepping = time.get("environment", 0) + time.get("waiting", 0)
        training = sum(time.values()) - time.get("start-up", 0) - time.get("evaluation", 0)
        if vitals:
            each = vitals.environment_seconds / max(vitals.steps, 1)
        else:
            each = time.get("environment", 0) / max(self._history.steps, 1)
        if each <= _SLOW_STEP or stepping <= training / 2 or training <= 0:
            return None
        return Finding(
            "slow-environment",
            f"A step takes {each * 1000:,.1f} ms, and the environment {stepping / training:.0%} of "
            "the training time.",
            "Profile its `step` and `reset`, and turn any drawing off. If it waits, raise num_envs "
            "and workers; if it computes, use more cores or --cluster.",
        )

    def _still_exploring(self) -> Finding | None:
        if not self._has_epsilon or not (epsilon := self._lately("epsilon")) >= _HIGH_EPSILON:
            return None
        now = float(self._table["epsilon"].values[-1])
        summary = self._history.summary
        best = (
            f" Greedy play has scored {summary.best.mean:,.4g}." if summary and summary.best else ""
        )
        settings = self._history.settings
        lowering = (name for name in ("epsilon_halfway", "epsilon") if name in settings)
        setting = next(lowering, "epsilon_steps or epsilon_fraction")
        return Finding(
            "still-exploring",
            f"Epsilon is still {now if now >= _HIGH_EPSILON else epsilon:.4g} after "
            f"{self._history.steps:,} steps, so most moves are random.{best}",
            f"Train for longer, or bring epsilon down sooner: lower {setting}"
            + ("." if setting == "epsilon" else ", and epsilon_end."),
        )

    def _stopped_exploring(self) -> Finding | None:
        _, rows, epsilons = self._table["epsilon"]
        low = rows[epsilons <= _LOW_EPSILON]
        if not (self._has_epsilon and len(low)) or self._lately("epsilon") > _LOW_EPSILON:
            return None
        step, steps = float(self._table.steps[low[0]]), self._history.steps
        if step > _TOO_SOON * steps or "epsilon_spread" in self._history.settings:
            return None
        return Finding(
            "stopped-exploring",
            f"Exploration ended too soon. Epsilon was down to {_LOW_EPSILON} by step {step:,.0f} "
            f"of {steps:,}, before anything was learned.",
            "Bring epsilon down later, and not as far: raise epsilon_fraction and epsilon_end. If "
            f"the reward is rare, {more_exploration(self._history)}.",
        )

    def _too_short(self) -> Finding | None:
        steps, network = self._history.steps, self._history.settings.get("network")
        kind = "vector" if network in ("mlp", "custom") else "image" if network else "unknown"
        enough = _ENOUGH_STEPS[kind]
        if steps >= enough and self.scores and self._updates != 0:
            return None
        updates = "" if self._updates is None else f" and {self._updates:,} updates"
        more = max(2 * enough, 4 * steps)
        advice = f"Train on: --steps {more}, with the same --out." if network else "Train on."
        return Finding(
            "too-short",
            f"There have been only {steps:,} steps{updates}. {self.verdict()}",
            advice + ("" if self.scores else " If episodes never end, set max_episode_steps."),
        )

    def _no_progress(self) -> Finding:
        return Finding(
            "no-progress",
            f"After {self._history.steps:,} steps it is not clearly better than random play, and "
            f"no cause was found. {self.verdict()}",
            "Check that the observation holds all that a good choice needs, or add stack=4 or "
            "memory=lstm. If good episodes are rare, reward progress toward them. Then try another "
            "learning_rate, or another --algo.",
        )
