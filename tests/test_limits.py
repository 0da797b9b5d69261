"""Limits on costs, and the sums of an owner's own numbers."""

import numpy as np
import pytest
from scipy.optimize import linprog

import briskrl
from briskrl.algorithms.lagrange import Multipliers
from briskrl.core.rollout import SUM, Episode
from briskrl.core.specs import COSTS
from briskrl.insight.costs import Cost
from briskrl.run.plan.layout import Layout
from helpers import collect, column, rollouts_of, spec_for
from owned_tasks import Crew, Runner, Throttle, Windy, throttles

SUMMED = {"cost_limits": {"fuel": 1}, "info_sums": "clock/ticks, landed"}


def test_a_multiplier_does_not_leap_with_each_long_episode():
    multipliers, seen = Multipliers({"fuel": 25}, are_rewards_scaled=True), []
    for cost in [0, 40] * 100:
        multipliers.add([Episode(0, 0, 1000, 0.0, 0.0, {SUM + "fuel": cost})], progress=0.003)
        seen.append(multipliers.values[0])
    assert 0 < max(seen[-10:]) < 1.2 * min(seen[-10:])


def test_a_bound_by_hand():
    cost = Cost.of(3, [1, 3, 1, 3])
    assert (cost.mean, cost.bound) == pytest.approx((2, 2 + 1.645 * (4 / 3) ** 0.5 / 2))
    assert cost.is_kept and not cost.excess
    assert not Cost.of(0.05, [0] * 8, training=[0] * 9 + [1]).is_kept
    assert Cost.of(0, [0] * 128, training=[0] * 9 + [1]).is_kept
    assert Cost.of(4, [5, 5]).excess == 0.5


@pytest.mark.parametrize("mode", [None, "NextStep", "SameStep", "Disabled"])
def test_costs_and_sums_are_those_of_the_steps(mode):
    env, arguments = (throttles, {"mode": mode}) if mode else (Throttle, {})
    run_spec = spec_for(env, arguments, num_envs=8, rollout_length=12, **SUMMED)
    _, (rollout,) = next(rollouts_of(run_spec, 1))
    costs, cells = rollout.columns[COSTS].ravel(), rollout.steps()
    throttle = (rollout.action.ravel()[cells].clip(-1, 1) + 1) / 2
    np.testing.assert_allclose(costs[cells + 8], throttle, atol=1e-6)
    assert not costs[rollout.episode_step.ravel() == 0].any()
    assert len(rollout.episodes) == 16
    for row, game, *_, info, _, _, _ in rollout.episodes:
        spent = rollout.columns[COSTS][row - 3 : row + 1, game].sum()
        assert info["Sum/fuel"] == pytest.approx(spent)
        assert (info["Sum/clock/ticks"], info["Sum/landed"]) == (4, 1)


def test_a_teams_cost_is_its_agents_mean():
    run_spec = spec_for(Crew, num_envs=1, rollout_length=8, cost_limits={"wear": 1})
    _, (rollout,) = next(rollouts_of(run_spec, 1))
    moves = rollout.action[:-1:2, :, 0]
    np.testing.assert_array_equal(rollout.columns[COSTS][1::2, :, 0], 2 * moves)
    assert [each.info["Sum/wear"] for each in rollout.episodes] == moves.sum(1).tolist()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"cost_limits": {"feul": 1}}, "no number under 'feul'.*clock/ticks, fuel, landed"),
        ({"cost_limits": "fuel=much"}, "must be a number"),
        ({"cost_limits": {"fuel": float("nan")}}, "must be a number"),
        ({"cost_limits": {"fuel": 1}, "algo": "impala"}, "can't keep a cost limit"),
    ],
)
def test_what_cannot_work_is_refused_before_anything_is_written(train, tmp_path, settings, message):
    with pytest.raises(briskrl.InputError, match=message):
        train(Throttle, **settings)
    assert not [*tmp_path.iterdir()]


@pytest.mark.slow
def test_ppo_reaches_the_linear_programs_answer(train):
    flow = (np.array([[0, 0], [1, 1]]) - Runner.TIRES).ravel()
    costs, rewards = Runner.STEPS * Runner.COST.ravel(), Runner.STEPS * Runner.REWARD.ravel()
    best = linprog(-rewards, [costs], [30], [flow, np.ones(4)], [0, 1])
    run = train(Runner, cost_limits={"effort": 30}, eval_episodes=0, steps=200_000)
    # A primal-dual method circles a linear program's answer, so it is its average that converges.
    cost, score = (column(run, x)[-800:].mean() for x in ("Info/Sum/effort", "Training Reward"))
    assert 27 < cost <= 30
    assert score == pytest.approx(-best.fun, rel=0.05)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("algo", "steps", "pay", "burn"), [("ppo", 100_000, 1e4, 1e-3), ("sac", 24_000, 1e-2, 1e3)]
)
def test_the_best_policy_just_keeps_its_limit_at_any_scale(train, algo, steps, pay, burn):
    limits, arguments = {"fuel": burn}, {"pay": pay, "burn": burn}
    run = train(Throttle, env_args=arguments, algo=algo, cost_limits=limits, steps=steps)
    result = briskrl.evaluate(run, env=Throttle)
    assert run.summary["keeps_limits"]
    assert result.details["info_sums"]["fuel"] <= burn
    assert 1.9 * pay < result.mean <= 2 * pay
    assert column(run, "Info/Sum/fuel")[:50].mean() > 1.5 * burn


@pytest.mark.slow
def test_a_limit_that_cannot_be_kept_is_said_first_and_blocks_the_target(cli):
    words = ("owned_tasks:Throttle", "--algo=ppo", "--cost-limit=clock/ticks=3", "--target=0.1")
    status, said, _ = cli("train", *words, "--steps=9000", "--out=run")
    assert status == 0 and "Stopped by steps" in said
    assert -1 < said.find("which is 1 over its limit of 3") < said.find("Final score")
    assert briskrl.diagnose("run").findings[0].code == "limit-broken"
    assert "clock/ticks" in briskrl.report("run", "page.html").read_text()


@pytest.mark.slow
@pytest.mark.parametrize("algo", ["ppo", "sac"])
def test_a_limited_run_resumes_exactly(algo):
    def train(out, callback=None):
        settings = {"num_envs": 2, "rollout_length": 100, "workers": 0}
        options = {"algo": algo, "cost_limits": {"fuel": 1}, "settings": settings, "quiet": True}
        return briskrl.train(Throttle, steps=6000, out=out, callback=callback, **options)

    with pytest.raises(ZeroDivisionError):
        train("parts", lambda progress: 1 / (progress.steps < 3500))
    parts, whole = (column(train(out), "Info/Sum/fuel") for out in ("parts", "whole"))
    assert parts.tolist() == whole.tolist()


@pytest.mark.slow
def test_a_trained_policy_can_be_given_a_limit(train):
    parent = train(Throttle, steps=5000)
    child = train(Throttle, init_from=parent, cost_limits={"fuel": 9}, steps=1, learning_rate=1e-9)
    before, after = (briskrl.load(run).act(np.float32([0.5])) for run in (parent, child))
    assert after == pytest.approx(before, abs=1e-4)


class Both(Windy):
    def step(self, action):
        *result, _ = super().step(action)
        return *result, {"noise": abs(float(action[0])), "wind": self.state[1]}


@pytest.mark.slow
@pytest.mark.parametrize("algo", ["ppo", "sac", "td3"])
def test_the_engines_agree_with_costs_and_critic_inputs(algo):
    sizes = {"num_envs": 2, "rollout_length": 16, "learning_rate": 1e-4}
    sizes |= {"epochs": 1} if algo == "ppo" else {"heatup_steps": 0, "learn_while_acting": False}
    run_spec = spec_for(Both, algo=algo, cost_limits={"noise": 0.1, "wind": -1}, **sizes)
    (rollout, _), results = collect(run_spec), []
    for engine in ("compiled", "torch"):
        agent = run_spec.agent(Layout(1, engine))
        agent.setup.multipliers.values[:] = 0.5, 2
        if agent.store:
            agent.store.add(rollout)
        signals = [agent.learn(rollout, 0) for _ in range(3)]
        results.append((np.concatenate(signals), agent.state()["engine"]["moments"]))
    assert len(results[0][0])
    for ours, theirs in zip(*results, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=2e-3, atol=1e-5)
