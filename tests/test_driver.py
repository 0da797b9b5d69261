"""The compiled update driver, and the pointers that it calls through."""

from typing import NamedTuple

import numpy as np
import pytest
from msgspec.structs import replace

from briskrl.algorithms.minibatches import deal
from briskrl.core.model import Call, Inference, loss_checksum
from briskrl.core.scaling import Scaling
from briskrl.core.specs import Head
from briskrl.engines.compiled import model as compiled
from briskrl.engines.compiled.model import CompiledModel
from briskrl.kernels.jit import kernel
from briskrl.kernels.pointers import Packed, Vector, reference_to
from briskrl.run.plan import networks
from briskrl.run.plan.layout import Layout
from helpers import collect, spec_for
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
def test_one_call_makes_the_updates_of_a_call_for_each_minibatch(
    monkeypatch, env, env_args, settings
):
    shape = {"num_envs": 3, "rollout_length": 19, "minibatch_size": 16, "epochs": 3}
    run_spec = spec_for(env, env_args, learning_rate=3e-4, **shape, **settings)
    rollout, _ = collect(run_spec)

    def learned(threads):
        agent = run_spec.agent(Layout(2, threads=threads))
        signals = [agent.learner.learn(rollout, steps) for steps in (0, 57)]
        model = agent.setup.model.state()
        return [np.concatenate(signals), model["weights"], model["moments"], model["updates"]]

    monkeypatch.setattr(compiled, "LEAST_SHARED", 0)
    with monkeypatch.context() as patch:
        patch.delattr(CompiledModel, "_take_turn")
        alone, shared = learned(threads=1), learned(threads=2)
    np.testing.assert_equal(alone, shared)
    monkeypatch.setattr(compiled, "_MOST_WORK", 0)
    for ours, theirs in zip(alone, learned(threads=1), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-3, atol=1e-5)


class Goals(NamedTuple):
    values: Vector


@kernel
def _toward_goals(shard, goals):
    for n in range(len(shard.cells)):
        error = shard.outputs[n, 0] - goals.values[shard.part]
        shard.signals[0] += error * error / shard.size
        shard.grads[n, 0] = 2 * error / shard.size


class ThreeTerms:
    signals, parts = ("Loss",), (("policy",), ("value",), ("cost",))

    def loss(self, batch):
        return (sum((batch.output(h) - k).square().mean() for k, (h,) in enumerate(self.parts)),)

    def gradient(self, cells, starts):
        return Call(_toward_goals, Goals(np.float32([0, 1, 2])))


ThreeTerms.loss_checksum = loss_checksum(ThreeTerms)


def three_heads(engine, threads, length):
    run_spec = spec_for("CartPole-v1", num_envs=4, rollout_length=length)
    heads = tuple(Head(name=name, hidden=(16,), outputs=1) for (name,) in ThreeTerms.parts)
    spec = replace(run_spec.policy, heads=heads)
    model = networks.model(run_spec.settings, spec, Scaling(spec), None, engine, threads=threads)
    return model, collect(run_spec)[0]


@pytest.mark.parametrize("length", [20, 700], ids=["whole", "in blocks"])
def test_a_third_head_is_trained_in_one_call(monkeypatch, length):
    monkeypatch.delattr(CompiledModel, "_take_turn")
    monkeypatch.setattr(compiled, "LEAST_SHARED", 0)
    results = []
    for engine, threads in (("compiled", 1), ("compiled", 3), ("torch", 1)):
        model, rollout = three_heads(engine, threads, length)
        minibatches = deal(rollout, 2, 2, np.random.default_rng(0))
        results.append([model.fit(ThreeTerms(), rollout, minibatches, 1e-3), model.weights()])
    np.testing.assert_equal(results[0], results[1])
    for ours, theirs in zip(results[0], results[2], strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=1e-5)


@kernel
def _fail(outputs, start, turn, goals):
    if start == goals.values[0]:
        raise MemoryError


@pytest.mark.parametrize("row", [0, 4])
def test_a_kernels_error_reaches_the_caller_from_any_thread(monkeypatch, row):
    monkeypatch.setattr(compiled, "LEAST_SHARED", 0)
    model, rollout = three_heads("compiled", threads=2, length=4)
    then = Call(_fail, Goals(np.float32([row])))
    stage = Inference(("value",), np.arange(16).reshape(2, 8), then, shards=2)
    with pytest.raises(MemoryError):
        model.bind([stage])(rollout, (), in_background=True)()


def test_a_tuple_must_be_as_its_reader_expects():
    with pytest.raises(AssertionError, match="not as annotated"):
        Packed(Goals(np.zeros(3)), reference_to(Goals))
