"""Playing whole episodes to score a policy."""

import functools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain
from statistics import fmean
from typing import Any

import msgspec
import numpy as np

from briskrl.acting.collector import Collector, EpisodeResult, EvaluationConfig
from briskrl.acting.player import Player
from briskrl.acting.resizing import resized, resized_scaling
from briskrl.acting.selector import ActionSelector, WideNetwork
from briskrl.core.arrays import Arrays, Doubles
from briskrl.core.rollout import SUM, Episode, Match
from briskrl.core.seeds import draw_seed, generator
from briskrl.envs.rivalry import RETURN, sides_of
from briskrl.envs.spaces import sets
from briskrl.envs.spaces.codecs import Interface
from briskrl.envs.task import AnyEnv, Task
from briskrl.envs.vector import Matchmaking
from briskrl.insight.costs import Cost
from briskrl.insight.levels import standard_error
from briskrl.settings.schema import Settings
from briskrl.storage.logs.episodes import MOST_INFO_COLUMNS

_MOST_AGENTS, _MOST_SIDES = 64, 8  # whose scores are given apart
_CELLS = 2**15  # in one of the rollouts that evaluation is played in

Episodes = Callable[[Arrays, EvaluationConfig], Iterator[EpisodeResult]]
"""Plays a policy's episodes in an evaluator's place, and yields them in order."""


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
    limits: Mapping[str, float] = field(default_factory=dict)
    training_costs: Mapping[str, Sequence[float]] = field(default_factory=dict)  # see `Cost.of`
    starts: int = 0  # if its episodes are fixed by their starts: how many there are to go through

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
    def sums(self) -> dict[str, list[float]]:
        """Of each key of `info` that is added up, in each episode."""
        keys = (key for key in self.reports[0] if key.startswith(SUM))
        return {
            key.removeprefix(SUM): [each.get(key, 0.0) for each in self.reports] for key in keys
        }

    @property
    def costs(self) -> dict[str, Cost]:
        sums, training = self.sums if self.limits else {}, self.training_costs
        return {k: Cost.of(limit, sums[k], training.get(k, ())) for k, limit in self.limits.items()}

    @property
    def final(self) -> dict[str, float]:
        """The mean final value of each measurement, and of each number in `info`."""
        keys = list({key: None for report in self.reports for key in report})
        keys = [key for key in keys if not key.startswith(SUM)][:MOST_INFO_COLUMNS]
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
            "starts": self.starts,
            "altered_scores": self.altered_scores,
            "sides": self.sides,
            "success_rate": self.success_rate,
            "final": self.final,
            "info_sums": {key: fmean(sums) for key, sums in self.sums.items()},
            "costs": msgspec.to_builtins(self.costs),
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


class Evaluator:
    """Its seeds differ from training's, and between episodes."""

    def __init__(
        self,
        task: Task,
        env: AnyEnv,
        players: Sequence[Player],
        settings: Settings,
        role: str = "evaluation",
        matchmaking: Matchmaking | None = None,
        opponents: Sequence[Player] = (),
        trained: Interface | None = None,
    ) -> None:
        """There is a player for each policy. `role` names its random streams.

        A set network that is `trained` on other counts of rows is resized for the task.
        """
        self._task, self._settings, self._role = task, settings, role
        self._rescale: Callable[[Doubles], Doubles] | None = None
        if trained and sets.rows_of(trained) != (rows := sets.rows_of(task.interface)):
            own, spec = sets.resized(trained, rows), players[0].selector.spec
            self._rescale = functools.partial(resized_scaling, spec=spec, old=trained, new=own)
            players = [resized(players[0], trained, own)]
        played = task.vectorized({0: env}, matchmaking)
        selectors, length = [], min(max(_CELLS // max(map(len, played.names)), 4), 128)
        for player, names in zip((*players, *opponents), played.names, strict=True):
            spec, network = player.selector.spec, player.selector.network
            wide = WideNetwork(network) if len(names) > 1 else network
            selectors.append(ActionSelector(spec, wide, length, len(names), names))
            selectors[-1].adopt(player.selector.parameters)
        self.collector = Collector(played, selectors, len(players), settings.env)
        self.games = played.games
        self.helpers: Episodes | None = None

    def adopt(self, parameters: Arrays) -> None:
        if self._rescale:
            parameters = parameters | {"scaling": self._rescale(parameters["scaling"])}
        self.collector.adopt(parameters)

    def play(
        self,
        episodes: int,
        cap: int,
        greedy: bool = True,
        is_enough: Callable[[Evaluation], bool] = lambda so_far: False,
        watch: Callable[[], None] | None = None,
        stream: int = 0,
        training_costs: Mapping[str, Sequence[float]] | None = None,
    ) -> Evaluation:
        """`watch` is called whenever the environment has something new to show.

        Calls with the same `stream` start from the same seeds.
        """
        result, settings = Evaluation(greedy, cap, self._task.altered_scores), self._settings
        result.limits, result.training_costs = settings.env.cost_limits or {}, training_costs or {}
        seed = draw_seed(generator(settings.run.seed, self._role, stream))
        result.starts = self._task.starts if greedy and not settings.env.blank_frames else 0
        own, in_turn = settings.evaluation, result.starts > 0
        config = EvaluationConfig(
            episodes, cap, seed, greedy, own.stall_steps, watch, in_turn, own.loop_steps
        )
        if self.helpers:
            played = self.helpers(self.collector.selectors[0].parameters, config)
        else:
            played = chain.from_iterable(self.collector.evaluate(config))
        for episode, is_capped, is_stalled, cost in played:
            result.scores.append(episode.score)
            result.shaped.append(episode.shaped)
            result.lengths.append(episode.length)
            result.capped.append(is_capped)
            result.stalled.append(is_stalled)
            result.reports.append(episode.info)
            result.successes.append(self._succeeded(episode))
            result.matches += [episode.match] if episode.match else []
            result.cost += cost
            if is_enough(result):
                break
        return result

    def _succeeded(self, episode: Episode) -> bool | None:
        threshold = self._task.reward_threshold
        if episode.match:
            return episode.match.outcome > 0
        if (flag := episode.info.get("is_success", episode.info.get("success"))) is not None:
            return bool(flag)
        return None if threshold is None else episode.score >= threshold
