"""When a trial for a target is given up, and when it is confirmed."""

import pytest

from briskrl.run.evaluate import evidence
from briskrl.run.evaluate.evaluator import Evaluation


@pytest.mark.parametrize(
    ("scores", "cost", "training", "is_given_up"),
    [
        ([0], 10_000, [], False),
        ([0, 2], 3000, [], True),  # 1 + 3 * 1 / sqrt(2) = 3.1
        ([0, 2], 2999, [], False),
        ([0, 2], 3000, [0, 10], False),  # 1 + 3 * 5 / sqrt(2) = 11.6
        ([0, 2], 3001, [0, 10], True),  # 1 + 5 / sqrt(2) = 4.5
        ([6, 8], 3001, [0, 10], False),  # 7 + 5 / sqrt(2) = 10.5
        ([0, 2, 0, 2], 10, [0, 10], True),  # 1 + 3 * 5 / sqrt(4) = 8.5
    ],
)
def test_costly_episodes_are_given_up_sooner(scores, cost, training, is_given_up):
    result = Evaluation(greedy=True, scores=scores, cost=cost)
    assert evidence.settles(result, target=10, training=training, can_go_on=True) == is_given_up


@pytest.mark.parametrize(("count", "is_confirmed"), [(16, False), (32, True)])
def test_a_first_look_needs_the_larger_lead(count, is_confirmed):
    # The mean leads by 1, with standard errors of 0.26 and 0.18.
    result = Evaluation(greedy=True, scores=[10, 12] * (count // 2))
    assert evidence.confirms(result, target=10) == is_confirmed
    assert evidence.settles(result, target=10, training=[], can_go_on=True) == is_confirmed


@pytest.mark.parametrize(
    ("scores", "is_settled", "is_confirmed"),
    [
        ([10, 12] * 8, True, True),  # 11 - 5 * 0.258 * sqrt(1 - 16 / 30) = 10.1
        ([9, 12] * 8, False, False),
        ([9, 11] * 15, True, True),
        ([9, 11] * 14 + [9, 10], True, False),
    ],
)
def test_a_mean_of_all_the_starts_is_exact(scores, is_settled, is_confirmed):
    result = Evaluation(greedy=True, scores=scores, starts=30)
    assert evidence.settles(result, target=10, training=[], can_go_on=True) == is_settled
    assert evidence.confirms(result, target=10) == is_confirmed
