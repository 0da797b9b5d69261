"""The user's own rule, and whether a policy beats it on the same episodes."""

import copy
import inspect
from collections.abc import Callable
from statistics import fmean
from typing import Any

import numpy as np

from briskrl.core.errors import FAULTS, InputError, raised
from briskrl.envs import sources
from briskrl.insight.costs import broken
from briskrl.insight.score import shown
from briskrl.insight.statistics import mean_interval
from briskrl.run import display
from briskrl.run.evaluate.evaluator import Evaluation

_WORST = 3  # episodes that are listed


class Rule:
    """A function of the observation, or a class or an object that may also have `reset`."""

    def __init__(self, given: Any) -> None:
        self.name = sources.name_of(given)
        self._given: Any = sources.find(given) if isinstance(given, str) else given
        kind = self._given if inspect.isclass(self._given) else type(self._given)
        if not issubclass(kind, Callable):  # type: ignore[arg-type]
            raise InputError(
                f"the baseline {self.name:.80} must be a function of the observation, or a class "
                "with __call__."
            )
        self._copies: dict[int, Any] = {}

    def reset(self, number: int) -> None:
        try:
            if number not in self._copies:
                given = self._given
                own = given() if inspect.isclass(given) else given
                self._copies[number] = copy.deepcopy(own) if number and own is given else own
            if hasattr(rule := self._copies[number], "reset"):
                rule.reset()
        except FAULTS as error:
            raise raised(f"the baseline {self.name}", error) from error

    def act(self, number: int, observation: Any) -> Any:
        try:
            return self._copies[number](observation)
        except FAULTS as error:
            raise raised(f"the baseline {self.name}", error) from error


def compare(policy: Evaluation, rule: Evaluation, name: str) -> dict[str, Any]:
    differences = np.subtract(policy.scores, rule.scores).tolist()
    interval, count = mean_interval(differences), len(differences)
    verdict = "too close to tell"
    if interval and (interval[0] > 0 or interval[1] < 0):
        verdict = "ahead" if interval[0] > 0 else "behind"
    worst = sorted(range(count), key=differences.__getitem__)[:_WORST]
    record = rule.as_json()
    return {key: record[key] for key in ("mean", "scores", "info_sums", "costs")} | {
        "name": name,
        "difference": fmean(differences),
        "interval": interval,
        "wins": sum(each > 0 for each in differences) / count,
        "ties": differences.count(0) / count,
        "worst": [
            {"episode": k + 1, "policy": policy.scores[k], "baseline": rule.scores[k]}
            for k in worst
        ],
        "verdict": verdict,
        "broken_limits": broken(policy.costs) or None,
    }


def describe(result: dict[str, Any]) -> list[str]:
    """`result` is a whole evaluation's record."""
    rule = result["baseline"]
    span = (
        "95% interval {} to {}".format(*map(shown, rule["interval"]))
        if rule["interval"]
        else "no interval"
    )
    cases = (
        f"episode {case['episode']}, {shown(case['policy'])} against {shown(case['baseline'])}"
        for case in rule["worst"]
    )
    lines = [
        f"The baseline, {rule['name']}, averages {shown(rule['mean'])} on the same seeds.",
        f"The difference is {shown(rule['difference'])} ({span}). The policy wins "
        f"{rule['wins']:.0%} of the episodes, and ties {rule['ties']:.0%}.",
        f"Lowest score: {shown(min(result['scores']))}, and the baseline's "
        f"{shown(min(rule['scores']))}.",
        f"Worst cases beside the baseline: {'; '.join(cases)}.",
    ]
    if rule["info_sums"]:
        lines.append(f"The baseline's mean sums: {display.pairs(rule['info_sums'])}.")
    sentence = {
        "ahead": "The policy is ahead of the baseline",
        "behind": "The policy is behind the baseline",
    }.get(rule["verdict"], f"It is too close to tell, in {len(rule['scores'])} episodes")
    caveat = f", but {rule['broken_limits']}" if rule["broken_limits"] else ""
    return [*lines, f"{sentence}{caveat}."]
