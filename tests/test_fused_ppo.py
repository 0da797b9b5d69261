import numpy as np
import pytest

from briskrl.algorithms.policy_gradient import fused
from briskrl.engines.compiled.model import CompiledModel
from briskrl.run.plan.layout import Layout
from helpers import collect, recipe_for
from tasks import Masked, Quiz


@pytest.mark.parametrize(
    ("env", "env_args", "settings"),
    [
        (Masked, {}, {"max_grad_norm": 0.05, "value_learning_rate": 1e-3, "stack": 2}),
        (Quiz, {"actions": "multi-discrete", "length": 3}, {"objective": "kl"}),
        ("Pendulum-v1", {}, {"entropy_weight": 0.1, "clip": 0.01, "max_episode_steps": 7}),
        ("Pendulum-v1", {}, {"objective": "kl", "normalize_advantages": False}),
    ],
)
def test_one_kernel_makes_the_updates_of_fit(monkeypatch, env, env_args, settings):
    shape = {"num_envs": 3, "rollout_length": 19, "minibatch_size": 16, "epochs": 3}
    run_spec = recipe_for(env, env_args, learning_rate=3e-4, **shape, **settings)
    rollout, _ = collect(run_spec)

    def learned(threads):
        agent = run_spec.agent(Layout(2, threads=threads))
        signals = [agent.learner.learn(rollout, steps) for steps in (0, 57)]
        model = agent.setup.model.state()
        return [np.concatenate(signals), model["weights"], model["moments"], model["updates"]]

    monkeypatch.setattr(fused, "_LEAST_SHARED", 0)
    with monkeypatch.context() as patch:
        patch.delattr(CompiledModel, "fit")
        alone, shared = learned(threads=1), learned(threads=2)
    np.testing.assert_equal(alone, shared)
    monkeypatch.setattr(fused, "_MOST_WORK", 0)
    for ours, theirs in zip(alone, learned(threads=1), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-3, atol=1e-5)
