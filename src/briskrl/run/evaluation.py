"""Playing whole episodes to score a policy."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from statistics import fmean
from typing import Any

import numpy as np

from briskrl.acting.arenas.arena import Arena, Fixture, Match, Played
from briskrl.core.seeds import draw_seed, generator
from briskrl.envs.agents.rivalry import RETURN, sides_of
from briskrl.insight.levels import standard_error
from briskrl.storage.episodes import MOST_INFO_COLUMNS

_MOST_AGENTS, _MOST_SIDES = 64, 8  # whose scores are given apart


@dataclass
class Evaluation:
    greedy: bool
    max_steps: int = 0  # at which an episode is cut
    altered_scores: str | None = None  # what they are, if they are not raw
    scores: list[float] = field(default_factory=list)
    shaped: list[float] = field(default_factory=list)
    lengths: list[int] = field(default_factory=list)
    capped: list[bool] = field(default_factory=list)  # cut short, by the cap or by a stall
    stalled: list[bool] = field(default_factory=list)
    successes: list[bool | None] = field(default_factory=list)  # None: nothing defines success
    reports: list[dict[str, float]] = field(default_factory=list)
    matches: list[Match] = field(default_factory=list)  # if it had an opponent
    cost: float = 0  # in steps of one environment

    @property
    def mean(self) -> float:
        return fmean(self.scores)

    @property
    def error(self) -> float:
        """The mean's standard error."""
        return standard_error(self.scores)

    @property
    def success_rate(self) -> float | None:
        if all(success is None for success in self.successes):
            return None
        return fmean(map(bool, self.successes))

    @property
    def final(self) -> dict[str, float]:
        """The mean final value of each measurement, and of each number in `info`."""
        keys = list({key: None for report in self.reports for key in report})[:MOST_INFO_COLUMNS]
        seen = {key: [report[key] for report in self.reports if key in report] for key in keys}
        means = {key: sum(values) / len(values) for key, values in seen.items()}
        return {key: mean for key, mean in means.items() if math.isfinite(mean)}

    @property
    def sides(self) -> dict[str, float]:
        """The mean score of each seat of a match, or of each group of agents that score alike."""
        if self.matches:
            seats = dict[str, list[float]]()
            for match, score in zip(self.matches, self.scores, strict=True):
                seats.setdefault(match.seat, []).append(score)
            sides = {seat: fmean(scores) for seat, scores in seats.items()}
        else:
            keys = [*{key: None for each in self.reports for key in each if key.startswith(RETURN)}]
            returns = np.array([[each.get(key, 0.0) for key in keys] for each in self.reports])
            sides = {
                " and ".join(keys[agent].removeprefix(RETURN) for agent in side): float(
                    returns[:, side[0]].mean()
                )
                for side in (sides_of(returns) if len(keys) <= _MOST_AGENTS else ())
            }
        return sides if 1 < len(sides) <= _MOST_SIDES else {}

    def as_json(self) -> dict[str, Any]:
        """`Score` reads it."""
        return {
            "mean": self.mean,
            "scores": self.scores,
            "lengths": self.lengths,
            "capped": self.capped,
            "stalled": self.stalled,
            "max_steps": self.max_steps,
            "altered_scores": self.altered_scores,
            "sides": self.sides,
            "success_rate": self.success_rate,
            "final": self.final,
            "action_mode": "greedy" if self.greedy else "sampled",
        } | self._record()

    def _record(self) -> dict[str, Any]:
        """Against an opponent: the wins, draws and losses, in all and from each seat."""

        def counts(seat: str | None = None) -> dict[str, int]:
            outcomes = [match.outcome for match in self.matches if seat in (None, match.seat)]
            return dict(
                zip(("wins", "draws", "losses"), map(outcomes.count, (1, 0, -1)), strict=True)
            )

        seats = {match.seat: None for match in self.matches}
        return counts() | {"seats": {seat: counts(seat) for seat in seats}} if seats else {}


@dataclass
class Evaluator:
    """Its seeds differ from training's, and between episodes."""

    arena: Arena
    reward_threshold: float | None
    seed: int
    role: str = "evaluation"  # names its random streams
    altered_scores: str | None = None

    def play(
        self,
        episodes: int,
        cap: int,
        greedy: bool = True,
        is_enough: Callable[[Evaluation], bool] = lambda so_far: False,
        watch: Callable[[], None] | None = None,
        stream: int = 0,
    ) -> Evaluation:
        """`watch` is called whenever the environment has something new to show.

        Calls with the same `stream` start from the same seeds.
        """
        result = Evaluation(greedy, cap, self.altered_scores)
        rng = None if greedy else generator(self.seed, f"{self.role} actions")
        seed = draw_seed(generator(self.seed, self.role, stream))
        for played in self.arena.play(Fixture(episodes, cap, seed, rng, watch)):
            result.scores.append(played.score)
            result.shaped.append(played.shaped)
            result.lengths.append(played.length)
            result.capped.append(played.is_capped)
            result.stalled.append(played.is_stalled)
            result.reports.append(played.report)
            result.successes.append(self._succeeded(played))
            result.matches += [played.match] if played.match else []
            result.cost += played.cost
            if is_enough(result):
                break
        return result

    def _succeeded(self, played: Played) -> bool | None:
        report, score = played.report, played.score
        if played.match:
            return played.match.outcome > 0
        if (flag := report.get("is_success", report.get("success"))) is not None:
            return bool(flag)
        return None if self.reward_threshold is None else score >= self.reward_threshold
