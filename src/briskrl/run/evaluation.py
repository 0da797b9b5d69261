"""Playing whole episodes to score a policy."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from statistics import fmean
from typing import Any

from briskrl.acting.player import Player
from briskrl.core.errors import FAULTS, raised
from briskrl.core.moments import standard_error
from briskrl.core.protocols import Environment
from briskrl.core.seeds import draw_seed, generator
from briskrl.envs.task import EnvSettings
from briskrl.storage.episodes import MOST_INFO_COLUMNS


@dataclass
class Evaluation:
    greedy: bool
    scores: list[float] = field(default_factory=list)
    shaped: list[float] = field(default_factory=list)
    lengths: list[int] = field(default_factory=list)
    capped: list[bool] = field(default_factory=list)  # cut short by the evaluation's own cap
    successes: list[bool | None] = field(default_factory=list)  # None: nothing defines success
    reports: list[dict[str, float]] = field(default_factory=list)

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

    def as_json(self) -> dict[str, Any]:
        return {
            "mean": self.mean,
            "scores": self.scores,
            "lengths": self.lengths,
            "capped": self.capped,
            "success_rate": self.success_rate,
            "final": self.final,
            "action_mode": "greedy" if self.greedy else "sampled",
        }


@dataclass
class Evaluator:
    """Plays episodes one after another, so short ones are no likelier to count than long ones.

    Its seeds differ from training's, and between episodes.
    """

    env: Environment
    player: Player
    settings: EnvSettings
    reward_threshold: float | None
    seed: int
    role: str = "evaluation"  # names its random streams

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
        result = Evaluation(greedy)
        rng = None if greedy else generator(self.seed, f"{self.role} actions")
        env, player, limit = self.env, self.player, self.settings.max_episode_steps
        env.seed(draw_seed(generator(self.seed, self.role, stream)))
        for episode in range(1, episodes + 1):
            score, shaped, length, last = 0.0, 0.0, 0, False
            try:
                env.reset()
                player.reset()
                while not last and length < cap:
                    if watch:
                        watch()
                    player.advance()
                    env.show(player.now, 0, 0)
                    reward, _, last = env.step(player.decide(rng))
                    score += reward
                    shaped += self.settings.shape(reward)
                    length += 1
                    last = last or length == limit
                if watch:
                    watch()
            except FAULTS as error:
                raise raised(f"evaluation episode {episode}, step {length}", error) from error
            result.scores.append(score)
            result.shaped.append(shaped)
            result.lengths.append(length)
            result.capped.append(not last)
            result.reports.append(env.report())
            result.successes.append(self._succeeded(score, result.reports[-1]))
            if is_enough(result):
                break
        return result

    def _succeeded(self, score: float, report: dict[str, float]) -> bool | None:
        if (flag := report.get("is_success", report.get("success"))) is not None:
            return bool(flag)
        return None if self.reward_threshold is None else score >= self.reward_threshold
