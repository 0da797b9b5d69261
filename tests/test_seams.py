"""Every objective against its kernel, and what a model offers any algorithm."""

import copy
import dataclasses

import numpy as np
import pytest
from msgspec.structs import replace

from briskrl.algorithms import BUILT_IN
from briskrl.algorithms.definition import built_in
from briskrl.algorithms.minibatches import all_steps
from briskrl.core.arrays import allocate
from briskrl.core.model import Call, loss_checksum
from briskrl.core.rollout import Rollout
from briskrl.core.scaling import Scaling
from briskrl.core.specs import Head
from briskrl.engines.architecture import Architecture
from briskrl.engines.compiled.shard import extra_grads, fixed_outputs, joined
from briskrl.kernels import jit
from briskrl.run.plan import networks
from briskrl.run.plan.layout import Layout
from briskrl.settings.algorithms import built_in_annotations
from helpers import collect, spec_for
from tasks import Masked, Quiz, Shop

TASKS = {
    "discrete": (Masked, {}),
    "multi-discrete": (Quiz, {"actions": "multi-discrete", "length": 5}),
    "continuous": (Quiz, {"actions": "box", "length": 5}),
    "mixed": (Shop, {}),
}
SOON = {"num_envs": 8, "rollout_length": 12, "learning_rate": 1e-4, "normalize_observations": False}
SOON |= {"memory": None, "heatup_steps": 0, "minibatch_size": 48, "epochs": 2}
SOON |= {"learn_while_acting": False}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "kind"), [(name, kind) for name in BUILT_IN for kind in built_in(name).actions]
)
def test_every_kernel_equals_its_loss(name, kind):
    for objective in built_in(name).objectives:
        checksum = loss_checksum(objective)
        assert objective.loss_checksum == checksum, f"mend its kernel, then state 0x{checksum:08X}"
    settings = {key: value for key, value in SOON.items() if key in built_in_annotations(name)}
    run_spec, results = spec_for(*TASKS[kind], algo=name, **settings), []
    for engine in ("compiled", "torch"):
        agent, actor = run_spec.agent(Layout(1, engine)), run_spec.actor(engine, list(range(8)))
        weights, arrays = agent.setup.model.weights(), allocate(actor.shapes())
        weights += np.random.default_rng(0).normal(0, 0.05, len(weights)).astype("float32")
        for key, array in (agent.parameters() | {"horizon": 1}).items():
            arrays[key][:] = array
        actor.work(arrays)
        rollout = Rollout(run_spec.policy, arrays)
        if agent.store:
            agent.store.add(rollout)
        results.append({"signals": agent.learn(rollout, 0)} | agent.state()["engine"])
    assert len(results[0]["signals"]) and results[0]["moments"].any()
    for key in ("signals", "weights", "moments"):
        np.testing.assert_allclose(results[0][key], results[1][key], rtol=2e-3, atol=1e-5)


@dataclasses.dataclass
class ThroughACritic:
    """Moves the policy's outputs toward what a critic of them rates highest."""

    signals, trains = ("Loss",), ("policy",)
    parts, fixed_heads = (("policy",),), ("critic",)

    def loss(self, batch):
        return (-batch.output("critic", extra=batch.output("policy")).mean(),)

    def gradient(self, cells, starts):
        return Call(_through_a_critic)


@jit.kernel
def _through_a_critic(shard, _):
    inputs = joined(shard.features, shard.outputs)
    q = fixed_outputs(shard, inputs)
    shard.signals[0] = -q.sum() / shard.size
    grads = extra_grads(shard, inputs, np.full(q.shape, -1 / shard.size, np.float32))
    for place, grad in np.ndenumerate(grads):
        shard.grads[place] = grad


ThroughACritic.loss_checksum = loss_checksum(ThroughACritic)


@pytest.mark.parametrize("observations", ["box", "image"])
def test_a_gradient_reaches_a_heads_input_and_moves_only_what_is_trained(observations):
    run_spec = spec_for(Quiz, {"observations": observations}, num_envs=2, rollout_length=20)
    rollout, _ = collect(run_spec)
    critic = Head(name="critic", hidden=(16,), outputs=1, extra_inputs=3)
    spec, after = replace(run_spec.policy, heads=(run_spec.policy.heads[0], critic)), []
    for engine in ("compiled", "torch"):
        model = networks.model(run_spec.settings, spec, Scaling(spec), None, engine)
        before = model.weights().copy()
        model.fit(ThroughACritic(), rollout, [all_steps(rollout)] * 2, 1e-3)
        model.restore(copy.deepcopy(model.state()))
        moved = np.flatnonzero(model.weights() != before)
        span = Architecture(spec).spans["policy"]
        assert span.start <= moved.min() and moved.max() < span.stop
        assert model.state()["group_updates"] == {"policy": 2}
        after.append(model.weights())
    np.testing.assert_allclose(*after, atol=2e-5)


def test_a_kernels_cache_follows_the_files_that_it_calls(monkeypatch):
    caller, called = "briskrl.engines.compiled.network", "briskrl.kernels.simd"
    before = jit._edition(caller)
    monkeypatch.setattr(f"{called}.VECTOR", 8)
    jit._edition.cache_clear()
    assert jit._edition(caller) != before
    jit._edition.cache_clear()
