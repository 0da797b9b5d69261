"""Learning targets, against values worked by hand and slow references."""

from types import SimpleNamespace as Stub

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from briskrl.algorithms.minibatches import deal
from briskrl.algorithms.normalizer import Moments, Normalizer
from briskrl.algorithms.policy_gradient import a2c, ppo
from briskrl.algorithms.returns import gae
from briskrl.algorithms.settings import decay
from briskrl.core.distribution import Measures
from briskrl.core.rollout import Rollout
from briskrl.core.scaling import Scaling
from briskrl.core.specs import ActionSpec, Part, PolicySpec
from helpers import collect, column, spec_for
from tasks import Counter


def advantages(reward, value, last, terminal, gamma, lam):
    numbers = [np.float32(a).reshape(len(a), -1) for a in (reward, value)]
    flags = [np.array(a, bool).reshape(len(a), -1) for a in (last, terminal)]
    result = np.empty_like(numbers[0])
    gae(*numbers, *flags, gamma, lam, result)
    return result


@pytest.mark.parametrize(
    ("last", "terminal", "target"),
    [(True, False, 10), (True, True, 1), (False, True, 1)],
    ids=["time limit", "real ending", "lost life"],
)
def test_only_a_time_limit_bootstraps(last, terminal, target):
    result = advantages([0, 1, 0], [2, 10, 100], [0, last, 0], [0, terminal, 0], 0.9, 0.95)
    assert result[0, 0] + 2 == pytest.approx(target)


@given(st.integers(0, 10_000), st.floats(0, 1), st.floats(0, 1))
def test_gae_is_the_discounted_sum_of_errors(seed, gamma, lam):
    rng = np.random.default_rng(seed)
    reward, value = rng.normal(size=(2, 12, 3))
    last, terminal = rng.random((2, 12, 3)) < 0.2
    expected = np.zeros((12, 3))
    for t, b in np.ndindex(11, 3):
        for k in range(t, 11):
            if last[k, b]:
                break
            error = reward[k + 1, b] + gamma * value[k + 1, b] * ~terminal[k + 1, b] - value[k, b]
            expected[t, b] += (gamma * lam) ** (k - t) * error
            if terminal[k + 1, b]:
                break
    actual = advantages(reward, value, last, terminal, gamma, lam)
    np.testing.assert_allclose(actual, expected, atol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("algo", ["ppo", "a2c"])
@pytest.mark.parametrize(
    ("ends", "value"),
    [((False, True), 10.0), ((True, False), 2.63), ((True, True), 2.63)],
    ids=["truncated", "terminated", "both"],
)
def test_learned_value_of_a_constant_task(train, algo, ends, value):
    # Terminated, it is the mean over the five steps of (1 - 0.9**left) / (1 - 0.9).
    arguments = {"length": 5, "constant": True, "terminate": ends[0], "truncate": ends[1]}
    run = train(
        Counter,
        env_args=arguments,
        algo=algo,
        gamma=0.9,
        gae_lambda=1,
        steps=60_000,
        rollout_length=12,
    )
    assert column(run, "Values/Mean")[-10:].mean() == pytest.approx(value, rel=0.05)


@pytest.mark.parametrize(("value_lambda", "expected"), [(None, [1, 1, 1]), (1, [1.75, 1.5, 1])])
def test_the_critics_targets_may_have_a_lambda_of_their_own(monkeypatch, value_lambda, expected):
    given = {"gamma": 0.5, "gae_lambda": 0, "value_lambda": value_lambda, "rollout_length": 3}
    rollout, agent = collect(spec_for(Counter, {"length": 9}, num_envs=1, **given))
    rollout.value[:], rollout.reward[:], seen = 0, 1, []
    fit = ppo.ActorCritic.fit
    monkeypatch.setattr(ppo.ActorCritic, "fit", lambda *a, **k: seen.append(a[2]) or fit(*a, **k))
    agent.learner.learn(rollout, steps=0)
    assert seen[0].advantage[:3, 0].tolist() == [1, 1, 1]
    assert seen[0].returns[:3, 0].tolist() == expected


def test_max_episode_steps_is_a_time_limit():
    run_spec = spec_for(Counter, {"length": 99}, max_episode_steps=2, num_envs=1, rollout_length=5)
    rollout, _ = collect(run_spec)
    assert rollout.last[:, 0].tolist() == [False, False, True, False, False, True]
    assert not rollout.terminal.any()


def signals(objective, ratio, advantage, kl=0.0, **coefficients):
    """Of a policy whose entropy is 0.5, and whose value is 3 against a target of 1."""
    ones = np.ones(len(ratio), np.float32)
    measures = Measures(*map(torch.tensor, (np.log(ratio), 0.5 * ones, kl * ones)))
    spec = Stub(distribution=Stub(measure=lambda batch, rollout: measures))
    made = objective(
        rollout=Stub(spec=spec, log_prob=0 * ones),
        advantage=np.float32(advantage),
        value_target=ones,
        **{"entropy_weight": 0, "value_weight": 0, "normalize_advantages": False} | coefficients,
    )
    batch = Stub(take=torch.tensor, output=lambda head, extra: torch.tensor(3 * ones)[:, None])
    return [signal.item() for signal in made.loss(batch)]


def test_clipped_loss_by_hand():
    # Surrogates: 1.2 * 2, 0.5 * 2, 1.5 * -1 and 0.8 * -1. Value error 2; entropy 0.5.
    weights = {"clip": 0.2, "entropy_weight": 0.1, "value_weight": 0.5}
    found = signals(ppo.PPOObjective, [1.5, 0.5, 1.5, 0.5], [2, 2, -1, -1], **weights)
    assert found == pytest.approx([-0.275 + 2 - 0.05, -0.275, 4, 0.5, 0])


def test_kl_loss_by_hand():
    found = signals(ppo.PPOObjective, [1.5, 0.5], [2, -1], kl=0.1, kl_weight=2)
    assert found[0] == pytest.approx(-1.25 + 0.2)


def test_a2c_loss_by_hand():
    loss = signals(a2c.A2CObjective, [0.5, 0.25], [2, -1])[0]
    assert loss == pytest.approx(-(2 * np.log(0.5) - np.log(0.25)) / 2, abs=1e-6)


@pytest.mark.parametrize(("kl", "weight"), [(0.006, 0.5), (0.007, 1), (0.015, 1), (0.016, 2)])
def test_kl_weight_rule(kl, weight):
    assert ppo.adapt_kl_weight(1.0, kl, ppo.PPOSettings(kl_target=0.01)) == weight


@pytest.mark.slow
def test_kl_weight_follows_the_rule_through_a_run(train):
    run = train("CartPole-v1", objective="kl", target=475, steps=300_000)
    assert run.stopped_by == "target"
    run = train(Counter, objective="kl", steps=20_000)  # an episode ends in every rollout
    weights, kls = column(run, "KL Weight/Mean"), column(run, "Final KL/Mean")
    factors = np.select([kls < 0.01 / 1.5, kls > 0.015], [0.5, 2.0], 1.0)
    np.testing.assert_allclose(weights[1:], (weights * factors)[:-1].clip(1e-8), rtol=1e-5)
    assert len(set(weights)) > 2


def test_schedule_ends_on_its_floor():
    assert [decay(1.0, 0.05, s, 10_000) for s in (0, 5000, 10**4, 10**6)] == pytest.approx(
        [1, 0.525, 0.05, 0.05]
    )


@pytest.mark.slow
def test_running_moments_survive_a_large_offset():
    samples = np.random.default_rng(0).normal(1e9, 2.0, (300, 2))
    moments = Moments(2)
    for picks in np.array_split(np.arange(300), 7):
        moments.add(samples, picks)
    np.testing.assert_allclose(moments.mean, samples.mean(0), rtol=1e-14)
    np.testing.assert_allclose(moments.variance, samples.var(0), rtol=1e-5)


def test_a_pixel_that_seldom_changes_is_muted_and_stays_so_on_resuming():
    spec = PolicySpec(parts=(Part((1, 1, 3), "uint8"),), actions=ActionSpec((2,)), network="small")
    rollout, t = Rollout.empty(spec, 100, 2), np.arange(101)[:, None]
    rollout.observations[0][..., 0] = 20 * (t % 2)  # variance 100, and a square change of 400
    rollout.observations[0][..., 1] = 20 * (t >= 50)  # variance 100, and a square change of 4
    first, resumed = (Normalizer(spec, Scaling(spec), mutes=True) for _ in range(2))
    first.add_observations(rollout, rollout.steps())
    resumed.restore(first.state())
    resumed.add_observations(rollout, rollout.steps())
    for normalizer in (first, resumed):  # the floor is 200
        expected = [300**-0.5, 300**-0.5 * 3 * 5 / 101, 200**-0.5]
        np.testing.assert_allclose(normalizer.scaling.parts[0][1], expected)


@pytest.mark.slow
@pytest.mark.parametrize("run_length", [0, 2])
def test_each_epoch_deals_every_step_once(run_length):
    run_spec = spec_for(
        Counter, num_envs=3, rollout_length=10, memory="lstm" if run_length else None
    )
    rollout, _ = collect(run_spec, "torch", rounds=2)
    dealt = deal(rollout, 4, 2, np.random.default_rng(0), run_length)
    assert len(dealt) == 8
    for epoch in (dealt[:4], dealt[4:]):
        assert sorted(np.concatenate([m.cells for m in epoch])) == rollout.steps().tolist()
    for cells, lengths, _ in dealt if run_length else []:
        for run in np.split(cells, lengths.cumsum()[:-1]):
            assert 1 <= len(run) <= 2
            assert (np.diff(rollout.episode_step.take(run)) == 1).all()


@pytest.mark.slow
@pytest.mark.parametrize("engine", ["compiled", "torch"])
@pytest.mark.parametrize(("length", "size"), [(65, 64), (3, 1), (1, 1)])
def test_a_minibatch_of_one_keeps_the_weights_finite(train, engine, length, size):
    options = {"num_envs": 1, "rollout_length": length, "minibatch_size": size, "epochs": 1}
    run = train("CartPole-v1", engine=engine, steps=200, **options)
    assert np.isfinite(column(run, "Grads (unclipped)/Max")).all()
    assert run.summary["updates"] > 0
