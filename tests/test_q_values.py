"""The Q family's options: Q(lambda), histograms and Munchausen's targets, by hand."""

import math
from types import SimpleNamespace as Stub

import numpy as np
import pytest
import torch

import briskrl
from briskrl.acting.distributions.histogram import HistogramGreedy, means
from briskrl.algorithms.q_learning.histogram_objective import HistogramObjective
from briskrl.algorithms.q_learning.pqn import PQNSettings, lambda_returns
from briskrl.algorithms.q_learning.targets import Backup, log_policy, state_values
from briskrl.core.rollout import Rollout
from briskrl.core.specs import ActionSpec, Part, PolicySpec
from briskrl.kernels.optimisers import Step, radam
from helpers import column, greedy_score
from tasks import Counter, Masked, Quiz, Recall


def test_q_lambda_by_hand():
    """Three steps pay 1, 2 and 3, up to a time limit. The best legal values are 4, 8, 16."""
    r = Rollout.empty(PolicySpec(parts=(Part((1,), "float32"),), actions=ActionSpec((2,))), 3, 1)
    r.reward[:, 0], r.last[3], r.mask[:] = (0, 1, 2, 3), True, True
    r.mask[2, 0, 0] = False
    q = np.float32([[0, 0], [4, 1], [99, 8], [2, 16]])
    settings = PQNSettings(gamma=0.5, q_lambda=0.25)
    last = 3 + 16 / 2
    middle = 2 + (0.75 * 8 + 0.25 * last) / 2
    first = 1 + (0.75 * 4 + 0.25 * middle) / 2
    assert lambda_returns(r, q, settings, unit=1.0)[:3, 0].tolist() == [first, middle, last]
    r.terminal[3] = True
    assert lambda_returns(r, q, settings, unit=1.0)[2, 0] == 3


def test_munchausen_by_hand():
    """At a temperature of 0.5, these values give the legal actions chances of 1/4 and 3/4."""
    q, mask = np.float32([[0, math.log(3) / 2, 9]] * 2), np.array([[1, 1, 0]] * 2, bool)
    cells, backup = np.arange(2), Backup(is_rescaled=False, temperature=0.5)
    assert state_values(q, mask, cells, backup) == pytest.approx([math.log(4) / 2] * 2)
    bonuses = log_policy(q, mask, cells, np.float32([0, 1]), backup)
    assert bonuses == pytest.approx([math.log(1 / 4) / 2, math.log(3 / 4) / 2])
    assert log_policy(9 * q, mask, cells, np.float32([0, 0]), backup)[0] == -1


@pytest.mark.parametrize("dueling", [False, True])
def test_a_histograms_mean_equals_the_softmaxs(dueling):
    histogram = HistogramGreedy(choices=3, bins=19, limit=5.0, dueling=dueling)
    outputs = np.random.default_rng(0).normal(0, 6, (20, histogram.outputs)).astype("float32")
    means(outputs, histogram.centres, values := np.empty((20, 3), "float32"))
    np.testing.assert_allclose(values, histogram.values(torch.tensor(outputs)), atol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize(("target", "kept"), [(1.234, 1.234), (-5, -5), (80, 5)])
def test_a_spread_target_keeps_its_mean(target, kept):
    histogram, one = HistogramGreedy(1, bins=16, limit=5.0), np.ones(1, "float32")
    objective = HistogramObjective(
        action=0 * one, target=target * one, weight=one, errors=np.zeros(1), histogram=histogram
    )
    outputs, grads = np.zeros((2, 1, 16), "float32")
    shard = Stub(outputs=outputs, grads=grads, cells=[0], start=0, size=1, signals=np.zeros(3))
    kernel, arguments = objective.gradient(None, None)
    kernel.py_func(shard, arguments)
    assert shard.signals == pytest.approx((math.log(16), 0, int(target != kept)), abs=1e-6)
    assert (1 / 16 - grads[0]) @ histogram.centres == pytest.approx(kept, abs=1e-3)


def test_radam_equals_pytorchs():
    theirs, rng = torch.ones(5, requires_grad=True), np.random.default_rng(0)
    optimizer = torch.optim.RAdam([theirs], lr=0.01)
    ours, moments = np.ones(5, "float32"), np.zeros((2, 5), "float32")
    for count in range(1, 30):
        theirs.grad = torch.tensor(gradient := rng.normal(size=5).astype("float32"))
        optimizer.step()
        radam(ours, gradient, *moments, Step(1.0, 0.01, 1e-8, count))
    np.testing.assert_allclose(ours, theirs.detach(), atol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("env", "arguments", "settings"),
    [
        (Masked, {}, {"algo": "pqn", "steps": 20_000}),
        (Recall, {}, {"algo": "pqn", "memory": "lstm", "steps": 30_000, "munchausen": 0.9}),
        (Quiz, {"observations": "image"}, {"algo": "pqn", "value_bins": 16, "steps": 8000}),
        (Masked, {}, {"algo": "dqn", "value_bins": 32, "value_range": 8, "munchausen": 0.9}),
        (Quiz, {}, {"algo": "apex", "value_bins": 32, "rescale_values": True}),
    ],
)
def test_it_learns(train, env, arguments, settings):
    run = train(env, env_args=arguments, **{"steps": 8000} | settings)
    assert greedy_score(run, env(**arguments)) > 0.9
    assert column(run, "Epsilon").max() > 0


def test_a_histogram_gives_values_in_units_of_reward(train):
    arguments = {"length": 1, "constant": True}
    run = train(Counter, env_args=arguments, algo="dqn", value_bins=32, value_range=3, steps=4000)
    env = Counter(**arguments)
    seen = env.reset()[0]
    assert briskrl.load(run).q_values(seen)[0] == pytest.approx(env.step(0)[1], abs=0.05)


@pytest.mark.slow
@pytest.mark.parametrize("algo", ["dqn", "pqn"])
def test_value_range_is_in_the_units_of_the_rewards(train, algo):
    """Each step pays 0.01, for ever, so the value is 0.05: five times a reward's size."""
    arguments = {"reward": 0.01, "constant": True, "terminate": False, "truncate": True}
    job = {"algo": algo, "gamma": 0.8, "value_bins": 32, "value_range": 0.1, "eval_episodes": 0}
    job["reward_scale"] = 10
    job |= {"dqn": {"steps": 5000, "target_every_steps": 100}, "pqn": {"steps": 30_000}}[algo]
    run = train(Counter, env_args=arguments, **job)
    seen = Counter(**arguments).reset()[0]
    assert briskrl.load(run).value(seen) == pytest.approx(0.05, rel=0.15)


@pytest.mark.slow
def test_a_fine_tuned_histogram_keeps_its_parents_range(train):
    arguments = {"reward": 7, "length": 1, "constant": True}
    parent = train(Counter, env_args=arguments, algo="dqn", value_bins=32, gamma=0.5, steps=1500)
    child = train(Counter, env_args=arguments, init_from=parent, gamma=0.9, steps=1)
    assert "value_range = 28.0" in (child.path / "config.toml").read_text()
    seen = Counter(**arguments).reset()[0]
    assert briskrl.load(child).value(seen) == pytest.approx(briskrl.load(parent).value(seen), 1e-4)
