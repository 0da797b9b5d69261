"""The compiled LSTM against autograd, and the last action and reward as its inputs."""

import math

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

import briskrl
from briskrl.acting.feedback import REWARD_KNOWN
from briskrl.algorithms.minibatches import all_steps
from briskrl.run.plan import networks
from briskrl.run.plan.layout import Layout
from helpers import collect, python, spec_for
from tasks import Quiz, Recall, Shop

pytestmark = pytest.mark.slow


class Bandit(gymnasium.Env):
    """One of two arms pays 1, and only its rewards tell which. An episode is 5 pulls."""

    observation_space = spaces.Discrete(1)
    action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.arm, self.pulls = self.np_random.integers(2), 0
        return 0, {}

    def step(self, action):
        self.pulls += 1
        return 0, float(action == self.arm), self.pulls == 5, False, {}


@pytest.mark.parametrize(
    ("env", "arguments", "size"),
    [(Recall, {}, 5), (Shop, {}, 192), (Quiz, {"observations": "image", "length": 7}, 16)],
)
def test_it_equals_autograd(env, arguments, size):
    settings = {"memory": "lstm", "memory_size": size, "num_envs": 3, "rollout_length": 17}
    run_spec = spec_for(env, arguments, **settings, sequence_length=5, epochs=1)
    rollout, results = collect(run_spec, rounds=2)[0], []
    for engine in ("compiled", "torch"):
        agent = run_spec.agent(Layout(1, engine))
        memory = agent.setup.model.final_memory(rollout, all_steps(rollout, 4))
        signals = agent.learner.learn(rollout, 0)
        results.append((memory, signals, agent.state()["engine"]["moments"][0]))
    for ours, theirs in zip(*results, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=2e-3, atol=2e-6)

    acted, rng = [], np.random.default_rng(0)
    inputs, before = (
        rng.normal(size=(4, n)).astype("f4") for n in (run_spec.policy.inputs, 2 * size)
    )
    for engine in ("compiled", "torch"):
        network = networks.network(run_spec.policy, engine, None)
        network.weights[:] = agent.parameters()["weights"]
        acted.append([network.features(inputs, before, after := np.empty_like(before)), after])
    np.testing.assert_allclose(np.hstack(acted[0]), np.hstack(acted[1]), atol=1e-4)


def test_feedback_by_hand():
    run_spec = spec_for(Bandit, memory="lstm", num_envs=16, rollout_length=8)
    r, _ = collect(run_spec, rounds=2)
    feedback, goes_on = r.columns["feedback"], r.episode_step[1:] > 0
    assert not feedback[r.episode_step == 0].any()
    assert (feedback[1:, :, 1] == r.action[:-1, :, 0])[goes_on].all()
    is_known = feedback[:, :, 3] == REWARD_KNOWN
    assert feedback[:, :, 2] == pytest.approx(math.log(2) * r.reward * is_known)
    assert (is_known[1:] == is_known[:-1])[r.episode_step[1:] > 1].all()
    assert 0.5 < is_known[r.episode_step > 0].mean() < 0.95


def test_rewards_teach_within_an_episode_and_act_works_without_them(train):
    run = train(Bandit, memory="lstm", steps=70_000)
    assert briskrl.evaluate(run, 100, env=Bandit).mean > 4.2  # a blind policy has 2.5
    policy, env = briskrl.load(run), Bandit()
    for seed in range(4):
        seen, reward = env.reset(seed=seed)[0], None
        policy.reset()
        for _ in range(3):
            reward = env.step(policy.act(seen, reward=reward))[1]
        assert reward == 1
    assert policy.act(0) in (0, 1)
    with pytest.raises(briskrl.InputError, match="finite reward"):
        policy.act(0, reward="much")


def test_memory_needs_no_pytorch():
    code = "import sys, briskrl; briskrl.train('CartPole-v1', algo='r2d2', steps=2500, quiet=True)"
    assert python(f"{code}; print('torch' in sys.modules)") == "False\n"
