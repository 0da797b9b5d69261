"""Optuna's part: proposing settings, and saying which mattered. The ledger is its only store."""

import math
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import msgspec
import optuna
from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
)
from optuna.trial import TrialState
from scipy.stats import rankdata

from briskrl.core.errors import brief, warn
from briskrl.settings.space import Range, Space
from briskrl.storage.search import Trial

_RANDOM_TRIALS = 8  # before the sampler has a model
_DIGITS = 3


@contextmanager
def _silence() -> Iterator[None]:
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):  # of features that it calls experimental
            yield
    finally:
        optuna.logging.set_verbosity(verbosity)


def _distribution(dimension: Range | list[Any]) -> BaseDistribution:
    """Choices go by their places. Numbers in order are a scale, which a sampler learns sooner."""
    if isinstance(dimension, Range):
        kind: Any = IntDistribution if isinstance(dimension.low, int) else FloatDistribution
        distribution: BaseDistribution = kind(dimension.low, dimension.high, log=dimension.log)
        return distribution
    if all(type(each) in (int, float) for each in dimension) and dimension == sorted(dimension):
        return IntDistribution(0, len(dimension) - 1)
    return CategoricalDistribution(range(len(dimension)))


def _ranks(trials: list[Trial]) -> list[float]:
    """One that got further beats one that didn't, and one that failed comes last."""

    def standing(trial: Trial) -> tuple[float, float]:
        if trial.status == "pruned" and trial.rungs:
            return len(trial.rungs), trial.rungs[-1] or 0.0
        return (0, 0) if trial.score is None else (math.inf, trial.score)

    order = sorted({standing(trial) for trial in trials})
    places = {each: place for place, each in enumerate(order)}
    ranks: list[float] = rankdata([places[standing(trial)] for trial in trials]).tolist()
    return ranks


class Study:
    def __init__(self, space: Space, seed: int) -> None:
        self._space, self._seed = space, seed
        self._distributions = {key: _distribution(each) for key, each in space.items()}

    def propose(self, trials: list[Trial], number: int) -> dict[str, Any]:
        """Each number has a seed of its own, so that those under way at once differ."""
        with _silence():
            sampler = optuna.samplers.TPESampler(
                seed=(self._seed * 100_003 + number) % 2**32,
                multivariate=True,
                n_startup_trials=_RANDOM_TRIALS,
            )
            params = self._study(trials, sampler).ask(self._distributions).params
        return {key: self._value(key, param) for key, param in params.items()}

    def importances(self, trials: list[Trial]) -> dict[str, float]:
        """Shares that add up to 1 (PED-ANOVA; Watanabe et al. 2023). Few trials have none."""
        try:
            return self._importances(trials)
        except (
            Exception
        ) as error:  # Optuna calls this experimental, and the winner is known without
            warn(f"the settings can't be ranked by importance: {brief(repr(error))}")
            return {}

    def _importances(self, trials: list[Trial]) -> dict[str, float]:
        with _silence():
            study = self._study(trials)
            if len({trial.value for trial in study.trials}) < _RANDOM_TRIALS:
                return {}
            evaluator = optuna.importance.PedAnovaImportanceEvaluator(target_quantile=0.25)
            return optuna.importance.get_param_importances(study, evaluator=evaluator)

    def _study(self, trials: list[Trial], sampler: Any = None) -> optuna.Study:
        study = optuna.create_study(direction="maximize", sampler=sampler)
        for trial, rank in zip(trials, _ranks(trials), strict=True):
            params = {key: self._param(key, trial.values.get(key, ...)) for key in self._space}
            if None not in params.values():  # the start may lie outside the space
                known = optuna.trial.create_trial(
                    state=TrialState.COMPLETE,
                    params=params,
                    distributions=self._distributions,
                    value=rank,
                )
                study.add_trial(known)
        return study

    def _value(self, key: str, param: Any) -> Any:
        dimension = self._space[key]
        if isinstance(dimension, list):
            return dimension[param]
        rounded = float(f"{param:.{_DIGITS}g}") if isinstance(param, float) else param
        return rounded if dimension.low <= rounded <= dimension.high else param

    def _param(self, key: str, value: Any) -> float | None:
        dimension = self._space[key]
        if isinstance(dimension, Range):
            is_within = (
                type(value) is type(dimension.low) and dimension.low <= value <= dimension.high
            )
            return value if is_within else None
        # As the ledger has them, in which a tuple has become a list.
        choices = [msgspec.json.encode(choice) for choice in dimension]
        saved = None if value is ... else msgspec.json.encode(value)
        return choices.index(saved) if saved in choices else None
