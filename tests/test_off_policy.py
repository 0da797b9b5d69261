"""SAC and TD3: their maths by hand and against autograd, and that they learn."""

import dataclasses
import math
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces
from torch import nn

import briskrl
from briskrl.algorithms.normalizer import Normalizer
from briskrl.algorithms.off_policy.critics import Backup, CriticObjective, Judges, soft_targets
from briskrl.algorithms.off_policy.sac import (
    SAC,
    SoftActorObjective,
    Tuning,
    squash,
    tune_temperature,
)
from briskrl.algorithms.off_policy.td3 import Smoothing, smoothed_actions
from briskrl.core.model import Minibatch
from briskrl.core.rollout import Rollout
from briskrl.core.scaling import Scaling
from briskrl.core.specs import ActionSpec, Part, PolicySpec
from briskrl.engines.architecture import Architecture
from briskrl.engines.compiled import model as compiled
from briskrl.run.plan.layout import Layout
from briskrl.storage import checkpoints
from briskrl.storage.folder import RunFolder
from helpers import collect, column, greedy_score, rows, spec_for
from tasks import Counter, Quiz

SMALL = {"hidden": [32, 32], "minibatch_size": 32, "heatup_steps": 200, "update_every_steps": 2}
SMALL |= {"actor_every_updates": 2}


def squashed(outputs, noise):
    action, log_prob = np.empty_like(noise := np.float32(noise)), np.empty(len(noise), "float32")
    squash(np.float32(outputs), noise, action, log_prob)
    return action, log_prob


def test_the_squashed_log_probability_by_hand():
    """An output of 0 is a deviation of 1. Far out, 1 - tanh(u)^2 is 4 exp(-2 u)."""
    action, log_prob = squashed([[0, 0], [0.5, 0], [-30, 0]], [[0], [1], [0]])
    level = -0.5 * math.log(2 * math.pi)
    assert action[:, 0] == pytest.approx([0, 0.9051483, -1])
    expected = [level, level - 0.5 - math.log(1 - 0.9051483**2), level + 60 - math.log(4)]
    assert log_prob == pytest.approx(expected, abs=1e-5)


def test_the_squashed_log_probability_is_that_of_pytorchs_distribution():
    outputs, noise = np.split(np.random.default_rng(0).normal(0, 0.5, (50, 9)), [6], 1)
    action, log_prob = squashed(outputs, noise.copy())
    mean, spread = torch.tensor(outputs).chunk(2, 1)
    normal = torch.distributions.Normal(mean, (7 * (spread + math.log(2.5)).sigmoid() - 5).exp())
    theirs = torch.distributions.TransformedDistribution(
        normal, torch.distributions.TanhTransform()
    )
    expected = (mean + normal.scale * torch.tensor(noise)).tanh()
    np.testing.assert_allclose(action, expected, atol=1e-5)
    np.testing.assert_allclose(log_prob, theirs.log_prob(expected).sum(1), atol=1e-4)


def test_the_target_takes_the_lower_critic_and_the_next_entropy():
    q, log_prob, target = np.float32([[3, 4], [5, 1]]), np.float32([-2, 1]), np.zeros((2, 1), "f4")
    known = (
        log_prob,
        np.array([[1.0], [2.0]]),
        np.ones(1),
        np.array([0.5, 0.0]),
        np.log(np.float32([0.1])),
    )
    for pessimism, expected in ((1.0, [2.6, 2]), (0.0, [2.85, 2])):
        soft_targets(q, 0, 0, Backup(*known, pessimism, target, np.zeros(1)))
        assert target[:, 0] == pytest.approx(expected)


def test_a_costs_target_comes_from_the_critic_whose_mixture_is_lower():
    # Each critic gives a reward and a cost. Their mixtures are 3 - 1 and 4 - 3.
    q, target, mixture = np.float32([[3, 1, 4, 3]]), np.zeros((1, 2), "f4"), np.array([1.0, -1.0])
    known = (np.float32([-2]), np.array([[1.0, 7.0]]), mixture, np.array([0.5]))
    soft_targets(q, 0, 0, Backup(*known, np.log(np.float32([0.1])), 1.0, target, np.zeros(1)))
    assert target[0] == pytest.approx([1 + 0.5 * (4 + 0.2), 7 + 0.5 * 3])


def test_td3_clips_its_noise_and_then_the_action():
    smoothing = Smoothing(np.float32([[1, -9, 2]]), 0.2, 0.5, np.zeros((1, 3), "float32"))
    smoothed_actions(np.float32([[0, 0, 1]]), 0, 0, smoothing)
    assert smoothing.action[0] == pytest.approx([0.2, -0.5, 1])


@pytest.mark.slow
def test_the_temperature_moves_as_adam_moves_its_logarithm():
    ours = np.float32([math.log(0.5), 0, 0, 0])
    log_alpha = torch.tensor(math.log(0.5), requires_grad=True)
    adam = torch.optim.Adam([log_alpha], lr=0.1)
    for count, entropy in enumerate([1.0, -3.0, -4.0, -0.5], start=1):
        schedule = np.array([0.1, count - 1, 0.25])
        tune_temperature(None, 0, 0, Tuning(ours, np.float32([[-entropy]]), schedule, -1.0, -5.0))
        adam.zero_grad(), (-log_alpha * (-entropy + -2.0)).backward(), adam.step()
        assert ours[0] == pytest.approx(log_alpha.item(), abs=1e-5)
        assert count > 1 or math.exp(ours[0]) == pytest.approx(0.5 * math.exp(-0.1))


def filled(env, layout, **settings):
    run_spec = spec_for(
        *env, num_envs=2, rollout_length=21, **SMALL | {"heatup_steps": 0} | settings
    )
    agent, rollout = run_spec.agent(layout), collect(run_spec)[0]
    agent.store.add(rollout)
    return agent, rollout


QUIZ = (Quiz, {"actions": "box", "length": 5})


@pytest.mark.parametrize(
    "settings",
    [
        {"algo": "sac", "actor_every_updates": 3, "prioritized": True, "pessimism": 0.5},
        {"algo": "sac", "critics": 1, "target_entropy": None, "max_grad_norm": 0.1},
        {"algo": "td3", "minibatch_size": 33, "layer_norm": False, "stack": 2},
    ],
    ids=["sac", "one critic", "td3"],
)
def test_one_call_equals_a_call_for_each_stage_and_autograd(monkeypatch, settings):
    results = []
    monkeypatch.setattr(compiled, "LEAST_SHARED", 0)
    for engine, threads in (("compiled", 1), ("compiled", 2), ("torch", 1), ("plain", 1)):
        if engine == "plain":
            monkeypatch.setattr(compiled, "_MOST_WORK", 0)
        layout = Layout(2, engine.replace("plain", "compiled"), threads=threads)
        agent, _ = filled(QUIZ, layout, learning_rate=3e-4, **settings)
        signals, state = agent.learner.start(0)(), agent.state()
        model, critics = state["engine"], Architecture(agent.setup.spec).spans["critic1"].start
        target = model["target"][critics * (settings["algo"] == "sac") :]
        priorities = agent.store.replay.state()["priorities"][:50]
        counts = sorted(model["group_updates"].values())
        results.append(
            [signals, model["weights"], target, state["temperature"], priorities, counts]
        )
    np.testing.assert_equal(results[0], results[1])
    assert len(results[0][0]) == 18
    for other in results[2:]:
        for ours, theirs in zip(results[0], other, strict=True):
            np.testing.assert_allclose(ours, theirs, rtol=2e-3, atol=2e-5)


@pytest.mark.parametrize("engine", ["compiled", "torch"])
@pytest.mark.parametrize("algo", ["sac", "td3"])
def test_the_actors_loss_moves_no_critic(algo, engine):
    agent, rollout = filled(QUIZ, Layout(1, engine), algo=algo)
    model, cells = agent.setup.model, rollout.steps()
    before, noise = model.weights().copy(), np.ones((len(cells), 1), np.float32)
    soft = {"noise": noise, "temperature": np.zeros(1, "float32")}
    soft |= {"log_prob": noise[:, 0].copy(), "fixed_heads": ("critic1", "critic2")}
    judges = Judges(np.empty((len(cells), 0), np.float32), np.ones(1), 1.0)
    objective = agent.setup.objectives[1](
        judges=judges, **soft if algo == "sac" else {"fixed_heads": ("critic1",)}
    )
    model.fit(objective, rollout, [Minibatch(cells)], 0.01)
    moved = np.flatnonzero(model.weights() != before)
    assert 0 < moved.max() < Architecture(agent.setup.spec).spans["policy"].stop


def steady(**arguments):
    env = Counter(**arguments)
    env.action_space = spaces.Box(-1, 1, (1,))
    return env


@pytest.mark.parametrize(("ends", "values"), [(True, [1.75, 1.5, 1]), (False, [2, 2, 2])])
def test_an_n_step_sum_bootstraps_at_a_time_limit_and_not_at_an_ending(ends, values):
    """Three rewards of 1, with a discount of a half. Without an ending, all steps look alike."""
    arguments = {"terminate": ends, "truncate": not ends, "constant": not ends}
    settings = {"gamma": 0.5, "n_step": 2, "update_every_steps": 0.03, "target_tau": 0.1}
    agent, rollout = filled((steady, arguments), Layout(1), algo="td3", **settings)
    agent.learner.start(0)()
    action, cells = rollout.action[:3, 0].copy(), Minibatch(np.array([0, 2, 4]))
    q = agent.setup.model.forward(("critic1",), rollout, cells, extra=action)[:, 0]
    assert q == pytest.approx(values, abs=0.06)


def encoder(shape):
    return nn.Sequential(nn.Linear(shape[0], 16), nn.Tanh())


@pytest.mark.slow
@pytest.mark.parametrize(
    ("observations", "settings"),
    [
        ("box", {"algo": "sac", "prioritized": True, "workers": 1, "threads": 2}),
        ("offset", {"algo": "td3"}),
        ("nested", {"algo": "sac", "preset": "sb3", "learning_rate": 3e-3}),
        ("image", {"algo": "td3", "steps": 1500}),
        ("box", {"algo": "sac", "encoder": encoder, "steps": 1200, "learning_rate": 3e-3}),
    ],
    ids=["workers", "td3", "sb3", "image", "encoder"],
)
def test_it_learns_within_the_bounds(train, observations, settings):
    arguments = {"observations": observations, "actions": "box"}
    run = train(Quiz, env_args=arguments, **SMALL | {"steps": 3000} | settings)
    assert greedy_score(run, Quiz(**arguments), encoder=settings.get("encoder")) > 0.85


def test_the_entropy_settles_at_its_target_and_the_heat_up_is_uniform(train):
    taken = []

    class Watched(Quiz):
        def step(self, action):
            taken.append(action[0])
            return super().step(action)

    job = SMALL | {"heatup_steps": 1000, "update_every_steps": 0.5, "learning_rate": 1e-2}
    run = train(
        Watched,
        env_args={"actions": "box"},
        algo="sac",
        steps=2500,
        target_entropy=-1.5,
        eval_episodes=0,
        **job,
    )
    assert column(run, "Entropy/Mean")[-5:].mean() == pytest.approx(-1.5, abs=0.15)
    assert np.histogram(taken[-run.steps :][:1000], 4, (2, 4))[0] == pytest.approx(250, abs=45)


@pytest.mark.slow
def test_threads_and_workers_change_no_episode(train):
    job = {"algo": "sac", "steps": 700, "heatup_steps": 300, "max_episode_steps": 20}
    alone, shared = train("Pendulum-v1", **job), train("Pendulum-v1", threads=2, workers=1, **job)
    assert rows(alone, timings=False) == rows(shared, timings=False) and alone.summary["updates"]


class Bold(SoftActorObjective):
    def loss(self, batch):
        loss, entropy = super().loss(batch)
        return loss - 100 * batch.output("policy")[:, 0].mean(), entropy


@pytest.mark.slow
def test_an_edited_loss_is_the_one_that_runs(train):
    bold = dataclasses.replace(SAC, name="bold", objectives=(CriticObjective, Bold))
    run = train(Quiz, env_args={"actions": "box"}, algo=bold, steps=600, **SMALL)
    assert run.summary["engine"] == "torch"
    assert briskrl.load(run, checkpoint="latest").act(np.float32([1, 0, 0])) > 3.9


@pytest.mark.parametrize(
    ("env", "settings", "message"),
    [
        (
            "CartPole-v1",
            {},
            "sac takes continuous actions .* CartPole-v1 are discrete: .* Use --algo",
        ),
        (lambda: Quiz(actions="open box"), {}, r"this one has none.*Box\(-1, 1, shape\)"),
        ("Pendulum-v1", {"memory": "lstm"}, "no memory.*set stack"),
    ],
)
def test_what_it_cannot_do_is_refused_with_the_fix(train, env, settings, message):
    with pytest.raises(briskrl.InputError, match=message):
        train(env, algo="sac", **settings)
    assert not list(Path().iterdir())


def test_a_missing_mujoco_is_named_with_its_extra(train):
    def make():
        raise gymnasium.error.DependencyNotInstalled("MuJoCo is not installed")

    with pytest.raises(briskrl.InputError, match="Install briskrl's `mujoco` extra"):
        train(make, algo="sac")


def test_a_band_scales_only_what_is_of_an_unusual_size():
    spec = PolicySpec(parts=(Part((3,), "float32"),), actions=ActionSpec(continuous=1))
    rollout, normalizer = Rollout.empty(spec, 2, 1), Normalizer(spec, Scaling(spec), band=5)
    rollout.observations[0][:2, 0] = [[0, 0, 0], [0.02, 4, 200]]  # deviations of 0.01, 2 and 100
    normalizer.add_observations(rollout, np.arange(2))
    expected = [[0.01, 2, 100], [20, 1, 0.05], [2, 20, 50]]  # shifts, scales and limits
    np.testing.assert_allclose(normalizer.scaling.parts[0], expected, rtol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("terminate", "settings", "critics"),
    [(False, {}, 1), (True, {}, 2), (False, {"critics": 2}, 2)],
)
def test_an_endless_task_trains_one_critic(train, terminate, settings, critics):
    class Timed(Quiz):
        def step(self, action):
            observation, reward, *ends, info = super().step(action)
            return observation, reward, terminate and any(ends), any(ends), info

    def weights(steps):
        run = train(
            Timed, env_args={"actions": "box"}, algo="sac", steps=steps, **SMALL, **settings
        )
        return checkpoints.read(RunFolder(run).latest, "policy")["weights"]

    first, later = weights(1), weights(500)
    assert (first[-1] != later[-1]) == (critics == 2) and (first != later).mean() > 0.3


class Savings(gymnasium.Env):
    """What is put in at the first step comes back at the second, with half as much again."""

    observation_space, action_space = spaces.Box(-1, 1, (2,)), spaces.Box(-1, 1, (1,))

    def __init__(self, terminates):
        self.terminates = terminates

    def reset(self, *, seed=None, options=None):
        self.saved = None
        return np.float32([0, 0]), {}

    def step(self, action):
        if self.saved is None:
            self.saved = float(action[0])
            return np.float32([1, self.saved]), -self.saved, False, False, {}
        return np.float32([0, 0]), 1.5 * self.saved, self.terminates, not self.terminates, {}


@pytest.mark.parametrize("terminates", [True, False])
def test_only_brief_episodes_that_terminate_lose_their_discount(train, terminates):
    settings = SMALL | {"gamma": 0.3, "episodic_gamma": 0.999, "n_step": 1, "eval_episodes": 0}
    run = train(Savings, env_args={"terminates": terminates}, algo="sac", steps=3000, **settings)
    assert briskrl.load(run).act(np.float32([0, 0]))[0] * (1 if terminates else -1) > 0.3
