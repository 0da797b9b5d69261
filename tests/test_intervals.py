"""A stated level of confidence holds with few seeds, or none is stated."""

import numpy as np
import optuna
import pytest

from briskrl.commands.tune.study import Study
from briskrl.insight import search_report, statistics
from briskrl.insight.verdict import judge
from briskrl.settings.space import Range
from briskrl.storage.search import Ledger, Rerun, Trial


def verdict_on(*groups):
    reruns = [Rerun(n, k, s) for n, scores in enumerate(groups) for k, s in enumerate(scores)]
    return judge(Ledger({}, reruns=reruns))


@pytest.mark.parametrize(
    "groups", [([0, 1], [90, 91]), ([0, 1, 2], [90, 91]), ([0, 1], [90, 91, 92]), ([1, 1], [2, 2])]
)
def test_a_search_cannot_tell_from_two_seeds(groups):
    verdict = verdict_on(*groups)
    assert verdict.winner is None and "can't tell" in verdict.text and "95%" not in verdict.text
    assert all((each.interval is None) == (len(each.scores) < 3) for each in verdict.contenders)


def test_equal_scores_claim_no_confidence():
    verdict = verdict_on([1, 1, 1], [2, 2, 2])
    assert verdict.winner.trial == 1 and "95%" not in verdict.text
    assert "2 to 2" not in search_report.page("", [], [], verdict, {})


@pytest.mark.slow
@pytest.mark.dependencies
@pytest.mark.parametrize(("seeds", "groups"), [(2, 1), (3, 1), (5, 1), (3, 2)])
def test_a_groups_interval_holds_the_truth_as_often_as_it_says(monkeypatch, seeds, groups):
    monkeypatch.setattr(statistics, "_RESAMPLES", 200)
    samples = np.random.default_rng(0).normal(size=(300, groups, seeds)).tolist()
    found = [statistics.bootstrap(*sample) for sample in samples]
    assert 0.92 < np.mean([each.low <= 0 <= each.high for each in found]) < 0.99


def test_a_search_does_without_importances_that_fail(monkeypatch, caplog):
    study = Study({"gamma": Range(0.0, 1.0)}, seed=0)
    trials = [Trial(n, {"gamma": n / 10}, "complete", score=n) for n in range(9)]
    assert study.importances(trials) == {"gamma": 1}
    monkeypatch.setattr(optuna.importance, "get_param_importances", None)
    assert study.importances(trials) == {} and "importance" in caplog.text
