"""One stray value costs next to nothing, and real extremes still count."""

import numpy as np
import pytest

from briskrl.algorithms.normalizer import ClippedMoments, Moments
from briskrl.algorithms.outliers import RewardOutliers
from briskrl.core.rollout import Rollout
from briskrl.core.specs import ActionSpec, Part, PolicySpec
from helpers import greedy_score
from tasks import Quiz


def moments_of(values, kind=ClippedMoments, rollout=64):
    """Each rollout is added after a save and a restore."""
    samples, moments = np.reshape(values, (-1, 1)).astype(np.float32), kind(1)
    for start in range(0, len(samples), rollout):
        state, moments = moments.state(), kind(1)
        moments.restore(state)
        moments.add(samples, np.arange(start, min(start + rollout, len(samples))))
    return moments.mean[0], moments.variance[0]


@pytest.mark.parametrize("rollout", [4, 64, 3000])
@pytest.mark.parametrize("row", [0, 1, 2500])
@pytest.mark.parametrize("outlier", [1e9, -1e4])
def test_an_outlier_counts_as_the_nearest_trusted_value(outlier, row, rollout):
    values = np.tile([-1.0, 1.0], 1500)
    values[row] = outlier
    expected = values.clip(-1, 1)
    assert moments_of(values, rollout=rollout) == pytest.approx((expected.mean(), expected.var()))


STEPS = np.arange(20_000)
NOISE = np.random.default_rng(0).normal(size=len(STEPS))


@pytest.mark.parametrize(
    ("values", "tolerance"),
    [
        (NOISE + 1e4, 1e-9),
        (1.001**STEPS, 1e-6),
        (STEPS % 5000 == 4999, 1e-9),
        (NOISE + 1e6 * (STEPS > 10_000), 0.01),
        (NOISE + 1e4 * (STEPS % 20 == 0), 0.05),
    ],
    ids=["offset", "grows", "rare", "jumps", "spikes"],
)
def test_a_real_feature_keeps_its_statistics(values, tolerance):
    assert moments_of(values) == pytest.approx(moments_of(values, Moments), rel=tolerance)


def learned_from(*rollouts):
    """Each is a row of rewards, one for each environment."""
    spec, results = PolicySpec(parts=(Part((1,), "float32"),), actions=ActionSpec((2,))), []
    outliers = RewardOutliers()
    for rewards in rollouts:
        state, outliers = outliers.state(), RewardOutliers()
        outliers.restore(state)
        rollout = Rollout.empty(spec, 1, len(rewards))
        rollout.reward[1] = rewards
        outliers.clip(rollout)
        results.append(rollout.reward[1].tolist())
    return results


def test_a_stray_reward_is_clipped_until_it_recurs(caplog):
    assert learned_from([0, 0], [0, 9000], [-2, 0]) == [[0, 0], [0, 9000], [-2, 0]]
    assert not caplog.text
    assert learned_from([2, 1e9], [-1e9, 2]) == [[2, 20], [-20, 2]]
    assert caplog.text.count("a reward of size 1e+09") == 1
    paid = learned_from([1, 1e12], [1e6, 1], [1e6, 1], [1e6, 1], [1, 2e6])
    assert paid == [[1, 10], [10, 1], [10, 1], [1e6, 1], [1, 2e6]]
    assert learned_from([1e6] * 100) == [[1e6] * 100]


class Glitch(Quiz):
    """Each instance gives one value of 1e9, on its step `at`."""

    def __init__(self, what, at):
        super().__init__()
        self.what, self.left = what, at

    def step(self, action):
        seen, reward, *rest = super().step(action)
        self.left -= 1
        if not self.left:
            seen, reward = (seen, 1e9) if self.what == "reward" else (seen + 1e9, reward)
        return seen, reward, *rest


@pytest.mark.slow
@pytest.mark.parametrize(
    ("algo", "what"), [("ppo", "observation"), ("ppo", "reward"), ("dqn", "reward")]
)
def test_it_learns_through_a_glitch(train, algo, what):
    run = train(Glitch, env_args={"what": what, "at": 5}, algo=algo, steps=6000, eval_episodes=0)
    assert greedy_score(run, Quiz()) > 0.9
