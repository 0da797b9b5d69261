"""The default recipes adapt to a task by its traits, and as they run."""

import functools
import math

import gymnasium
import numpy as np
import pytest

import briskrl
from briskrl.algorithms import BUILT_IN
from briskrl.algorithms.policy_gradient.actor_critic import ActorCritic, ActorCriticSettings
from briskrl.algorithms.policy_gradient.ppo import steer_entropy, steer_rate
from briskrl.core.model import Minibatch
from briskrl.core.specs import VALUE
from briskrl.settings.algorithms import built_in_annotations
from briskrl.settings.layers import Layer
from briskrl.settings.preset import read
from briskrl.settings.resolve import Request
from briskrl.settings.schema import PRESETS
from briskrl.settings.traits import TRAITS, between, length_of
from helpers import collect, column, greedy_score, spec_for
from tasks import Counter
from traps import Aim, Barge, Ledge, Raffle, Stake, Thermostat


def resolved(traits, **given):
    return Request([Layer(given)]).resolve("env", traits).flat()


@pytest.mark.parametrize("preset", PRESETS)
def test_presets_are_keyed_by_traits_alone(preset):
    for names, owner in read(preset).items():
        algos = BUILT_IN if names == "all" else names.split()
        known = {"budget", *(key for algo in algos for key in built_in_annotations(algo))}
        tables = {k: v for k, v in owner.items() if isinstance(v, dict) and "short" not in v}
        assert {trait for key in tables for trait in key.split()} <= set(TRAITS)
        assert {*owner.keys() - tables, *(k for table in tables.values() for k in table)} <= known


def test_values_follow_the_budget_with_no_cliff():
    assert between([64, 64], [256, 256], 0.5) == [128, 128] and between(4e-3, 1e-3, 0.5) == 2e-3
    assert length_of({"horizon": 10**9, "horizon_seconds": 100}) == 0
    request = functools.partial(resolved, ["image", "atari", "atari_screen"])
    rates = [request(seconds=10 * 1.1**k)["learning_rate"] for k in range(70)]
    assert (rates[0], rates[-1]) == (1.5e-3, 1e-3) and min(np.divide(rates[1:], rates[:-1])) > 0.96


@pytest.mark.parametrize("traits", [[], ["image", "atari", "atari_screen", "deterministic"]])
@pytest.mark.parametrize("budget", [{}, {"seconds": 3600}])
def test_a_target_changes_no_setting(traits, budget):
    plain, aimed = resolved(traits, **budget), resolved(traits, target=1, **budget)
    assert {key for key in plain if plain[key] != aimed[key]} <= {"target", "steps"}


def test_a_task_gets_the_same_settings_under_any_name():
    named = spec_for("MountainCar-v0").settings.flat()
    nameless = spec_for(lambda: gymnasium.make("MountainCar-v0")).settings.flat()
    assert {key for key in named if named[key] != nameless[key]} == {"env"}


@pytest.mark.parametrize(
    ("env", "env_args", "traits", "is_dense", "is_loose"),
    [
        ("CartPole-v1", {}, (), True, False),
        ("Blackjack-v1", {}, (), True, False),
        ("Taxi-v4", {}, (), False, False),
        (Barge, {}, ("needs_persistence",), False, False),
        (Aim, {}, (), True, True),
        (Aim, {"bell": True}, (), True, True),
        (Aim, {"reach": 600}, (), True, False),
        (Stake, {}, (), True, False),
    ],
)
def test_the_trial_of_rewards(env, env_args, traits, is_dense, is_loose):
    found = spec_for(env, env_args).rewards
    assert (found.traits, found.is_dense, found.has_loose_bounds) == (traits, is_dense, is_loose)


@pytest.mark.slow
def test_choices_are_printed_with_reasons_and_yield_to_the_user(capsys):
    briskrl.train(Barge, algo="ppo", steps=1, out="chosen")
    said = capsys.readouterr().out
    assert f"since {TRAITS['needs_persistence']}: longest_hold 32" in said and "KL over" in said
    given = {"longest_hold": 1, "learning_rate": 1e-3, "gamma": 0.9, "epochs": 4}
    briskrl.train(Barge, algo="ppo", steps=1, out="given", settings=given)
    said = capsys.readouterr().out
    assert "when they were held" not in said and "as it runs" not in said


@pytest.mark.parametrize("preset", ["paper", "sb3"])
def test_the_other_presets_do_not_adapt(preset):
    for env in (Barge, Aim):
        settings = spec_for(env, preset=preset).settings
        assert not settings.algorithm.adaptations() and not settings.chosen


def test_steering_by_hand():
    assert steer_rate(0.5, kl=0.02 * 16, limit=0.02) == pytest.approx(0.25)
    assert steer_rate(0.5, kl=0.0, limit=0.02) == pytest.approx(0.55)
    assert steer_rate(1.0, kl=0.001, limit=0.02) == 1.0
    assert steer_entropy(2.0, entropy=0.1, least=0.2) == pytest.approx(2 * math.exp(0.25))
    assert steer_entropy(1.2, entropy=0.7, least=0.2) == 1.0 == steer_entropy(1.2, 0.0, least=0.0)


def test_the_discounts_horizon_grows_geometrically():
    settings = ActorCriticSettings(gamma=0.9, final_gamma=0.999)
    discounts = [settings.discount(steps, horizon=100) for steps in (0, 25, 50, 500)]
    assert discounts == pytest.approx([0.9, 0.99, 0.999, 0.999])


@pytest.mark.slow
def test_the_rate_is_lowered_to_hold_the_kl(train):
    held, free = (
        train("CartPole-v1", steps=25_000, learning_rate=0.03, kl_limit=limit, eval_episodes=0)
        for limit in (0.002, None)
    )
    assert column(held, "KL Divergence/Mean")[-3:].mean() < 0.005
    assert column(held, "Learning Rate/Mean")[-1] < column(free, "Learning Rate/Mean")[-1]


@pytest.mark.parametrize("engine", ["compiled", "torch"])
def test_a_new_scale_leaves_the_values_as_they_were(engine):
    rollout, agent = collect(spec_for("CartPole-v1", algo="a2c"), engine)
    setup, cells = agent.setup, rollout.steps()

    def values():
        mean, deviation = setup.normalizer.scaling.value
        return setup.model.forward((VALUE,), rollout, Minibatch(cells)) * deviation + mean

    actor_critic = ActorCritic(setup)
    estimate = actor_critic.gae(rollout, steps=0)
    actor_critic.update_value_scale(rollout, estimate)
    before = values()
    actor_critic.update_value_scale(rollout, estimate._replace(returns=20 * estimate.returns))
    assert setup.normalizer.scaling.value[1] > 10
    np.testing.assert_allclose(values(), before, atol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize(("algo", "steps"), [("ppo", 40_000), ("dqn", 15_000)])
def test_a_rare_prize_is_worth_its_mean(train, algo, steps):
    run = train(Raffle, algo=algo, steps=steps, eval_episodes=0)
    policy = briskrl.load(run, checkpoint="latest")
    assert np.mean([policy.act(Raffle().reset(seed=seed)[0]) for seed in range(100)]) > 0.9


@pytest.mark.slow
@pytest.mark.parametrize("algo", ["ppo", "dqn"])
def test_a_rare_prize_is_sought_only_where_it_pays(train, algo):
    run = train(Raffle, env_args={"is_local": True}, algo=algo, steps=30_000, eval_episodes=0)
    seen = np.random.default_rng(0).random((400, 2), np.float32)
    actions = briskrl.load(run, checkpoint="latest").act_batch(seen)
    assert (actions == (seen[:, 0] > 0.5)).mean() > 0.85


@pytest.mark.slow
def test_wide_bounds_are_taken_as_meant(train):
    run = train(Aim, env_args={"reach": 600}, steps=20_000)
    assert greedy_score(run, Aim(reach=600)) > -0.03  # doing nothing scores -0.67


@pytest.mark.slow
def test_a_sliver_of_the_actions_is_named_and_large_rewards_are_not(train):
    def codes(run):
        return [finding.code for finding in briskrl.diagnose(run).findings]

    narrow, scaled = (train(Stake, steps=12_000, scale_actions=flag) for flag in (False, True))
    assert "narrow-actions" in codes(narrow) and greedy_score(scaled, Stake()) > 10_000
    assert not {"narrow-actions", "reward-scale"} & {*codes(scaled)}


@pytest.mark.slow
def test_a_policy_that_ends_its_episodes_to_stop_paying_is_named(train):
    findings = briskrl.diagnose(train(Ledge, steps=15_000)).findings
    assert findings[0].code == "ends-early"


@pytest.mark.slow
def test_a_score_that_stopped_improving_long_ago_is_named(train):
    run = train(Ledge, env_args={"wage": 2.0}, steps=100_000)
    assert [finding.code for finding in briskrl.diagnose(run).findings] == ["plateau"]


@pytest.mark.slow
def test_a3c_learns_a_task_that_only_times_out(train):
    run = train(Thermostat, algo="a3c", steps=30_000)
    assert column(run, "Training Reward")[-200:].mean() > 0.95


@pytest.mark.parametrize("reward", [0, 1])
def test_advantages_are_normalised_only_if_there_was_a_reward(reward):
    rollout, agent = collect(spec_for(Counter, {"reward": reward, "length": 200}))
    actor_critic = ActorCritic(agent.setup)
    objective = actor_critic.objective(rollout, actor_critic.gae(rollout, steps=0), steps=0)
    assert objective.normalize_advantages == bool(reward)


@pytest.mark.slow
def test_held_noise_finds_what_jitter_misses(train):
    held, jittery = (train(Barge, steps=4000, **given) for given in ({}, {"longest_hold": 1}))
    assert column(held, "Training Reward").max() > 5 > column(jittery, "Training Reward").max()


@pytest.mark.slow
def test_a_policy_that_does_nothing_is_named(train, cli):
    near, far = (train(Barge, steps=50_000, env_args={"width": width}) for width in (20, 99))
    assert "does-nothing" in cli("diagnose", far.path)[1]
    assert greedy_score(near, Barge(width=20), episodes=1) > 8
    assert "does-nothing" not in cli("diagnose", near.path)[1]
