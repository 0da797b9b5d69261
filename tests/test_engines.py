"""The compiled engine against autograd, and both against torch.optim."""

import math
from functools import partial

import numpy as np
import pytest
import torch
from gymnasium import spaces

import briskrl
from briskrl.algorithms.minibatches import deal
from briskrl.algorithms.policy_gradient.a2c import A2CObjective
from briskrl.algorithms.policy_gradient.actor_critic import measure_and_value
from briskrl.algorithms.policy_gradient.ppo import PPOObjective
from briskrl.core.distribution import KL
from briskrl.core.scaling import Scaling
from briskrl.core.seeds import generator
from briskrl.core.specs import Head, ModelSpec, OptimizerSpec, Part
from briskrl.engines import encoders
from briskrl.engines.architecture import Architecture
from briskrl.engines.compiled import grouped
from briskrl.engines.compiled.network import CompiledNetwork
from briskrl.engines.torch.network import TorchNetwork, new_module
from briskrl.engines.torch.optimizer import FlatOptimizer
from briskrl.run.plan import networks
from briskrl.run.plan.layout import Layout
from helpers import collect, column, greedy_score, python, spec_for
from tasks import Counter, Masked, Quiz, Recall, Shop, three_legal

WEIGHTS = {"entropy_weight": 0.03, "value_weight": 0.7}
OBJECTIVES = {
    "clip": partial(PPOObjective, clip=0.1, normalize_advantages=True, **WEIGHTS),
    "kl": partial(PPOObjective, kl_weight=1.5, normalize_advantages=False, **WEIGHTS),
    "a2c": partial(A2CObjective, normalize_advantages=False, **WEIGHTS),
}
TASKS = {
    "discrete": (Quiz, {"observations": "nested", "length": 4}),
    "multi-discrete": (Quiz, {"actions": "multi-discrete", "observations": "grid"}),
    "multi-binary": (Quiz, {"actions": "multi-binary"}),
    "continuous": (Quiz, {"actions": "open box", "length": 3}),
    "masked": (Masked, {}),
    "mixed": (Shop, {}),
}
PICTURES = {
    "pong": ("PongDeterministic-v4", {}),
    "continuous image": (Quiz, {"observations": "image", "actions": "open box"}),
}


def fit_on_both(task, objective, epochs, device="cpu", threads=1, **settings):
    """Each engine's signals, state and divergence, from the same weights and minibatches."""
    run_spec = spec_for(
        *(TASKS | PICTURES)[task], num_envs=4, rollout_length=20, stack=2, **settings
    )
    rng, scaling = np.random.default_rng(0), Scaling(run_spec.policy)
    scaling.parts[0][:] = np.array([0.1, 0.9, 0.5])[:, None]
    make = partial(networks.model, run_spec.settings, run_spec.policy, scaling, None)
    engines = [make("compiled", threads=threads), make("torch", device)]
    state = engines[0].state()

    def shaken(size):
        size /= 10 if task in PICTURES else 1
        return (state["weights"] + rng.normal(0, size, len(state["weights"]))).astype("float32")

    state["weights"] = shaken(0.1)
    rollout, _ = collect(
        run_spec, parameters={"weights": state["weights"], "scaling": scaling.vector}
    )
    state["weights"] = shaken(0.02)  # so that ratios leave 1, and some are clipped
    advantage, value_target = rng.normal(size=(2, 21, 4)).astype("float32")
    fitted = OBJECTIVES[objective](rollout=rollout, advantage=advantage, value_target=value_target)
    minibatches = deal(rollout, 1, epochs, rng)
    for engine in engines:
        engine.restore(state)
    return [
        (
            engine.fit(fitted, rollout, minibatches, 1e-3),
            engine.state(),
            measure_and_value(engine, rollout, minibatches[0])[0][KL].mean(),
        )
        for engine in engines
    ]


def assert_same(results):
    (signals, state, kl), (torch_signals, torch_state, torch_kl) = results
    np.testing.assert_allclose(signals, torch_signals, rtol=2e-4, atol=2e-6)
    np.testing.assert_allclose(state["moments"], torch_state["moments"], rtol=1e-3, atol=1e-7)
    np.testing.assert_allclose(state["weights"], torch_state["weights"], atol=5e-6)
    assert kl == pytest.approx(torch_kl, rel=1e-3)
    assert kl > 1e-5


@pytest.mark.slow
@pytest.mark.parametrize("objective", OBJECTIVES)
@pytest.mark.parametrize("task", TASKS)
def test_compiled_gradient_equals_autograd(task, objective):
    # After one unclipped Adam step, the first moment is a tenth of the gradient.
    assert_same(fit_on_both(task, objective, 1, max_grad_norm=None))


@pytest.mark.parametrize(
    "settings",
    [
        {"optimizer": "adam", "activation": "relu", "value_learning_rate": 3e-3},
        {
            "optimizer": "rmsprop",
            "hidden": [],
            "value_hidden": [8, 5, 3],
            "optimizer_epsilon": 1e-3,
        },
        {"optimizer": "rmsprop_tf", "differences": True, "max_grad_norm": 0.01},
        {"optimizer": "rmsprop_centered", "optimizer_epsilon": 0.01},
    ],
    ids=lambda settings: settings["optimizer"],
)
def test_compiled_updates_equal_pytorchs(settings):
    assert_same(fit_on_both("continuous", "clip", 4, **settings))


@pytest.mark.slow
@pytest.mark.parametrize("task", ["pong", "discrete"])
def test_the_feed_of_a_gpu_gives_the_same_update(task):
    # Any device but plain "cpu" is fed as a GPU is.
    assert_same(fit_on_both(task, "clip", 1, "cpu:0", max_grad_norm=None, differences=True))


def spying_on(rollout):
    """PPO's objective toward the rollout's own values, and a list that gets each batch's ratios."""
    objective = OBJECTIVES["clip"](
        rollout=rollout, advantage=rollout.value, value_target=rollout.value
    )
    ratios, surrogate = [], objective.surrogate
    objective.surrogate = lambda ratio, gain: (
        ratios.append(ratio.detach()) or surrogate(ratio, gain)
    )
    return objective, ratios


def linear(size):
    """The architecture of one dense layer with that many weights."""
    head = Head(name="policy", hidden=(), outputs=1)
    return Architecture(ModelSpec(parts=(Part((size - 1,), "float32"),), heads=(head,)))


@pytest.mark.slow
def test_no_minibatch_waits_for_the_device():
    run_spec = spec_for(Masked, num_envs=2, rollout_length=8, stack=2)
    (rollout, _), scaling = collect(run_spec), Scaling(run_spec.policy)
    model = networks.model(run_spec.settings, run_spec.policy, scaling, None, "torch", "meta")
    objective, ratios = spying_on(rollout)
    with pytest.raises(NotImplementedError, match="Cannot copy out"):  # it holds no numbers
        model.fit(objective, rollout, deal(rollout, 2, 2, np.random.default_rng(0)), 1e-3)
    assert len(ratios) == 4


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_cuda_update_equals_the_cpus_and_learns(train):
    assert_same(fit_on_both("masked", "kl", 2, device="cuda"))
    run = train(Quiz, env_args={"observations": "image"}, device="cuda", memory="lstm", steps=6000)
    assert greedy_score(run, Quiz("image")) > 0.9


@pytest.mark.parametrize("kind", ["adam", "rmsprop"])
def test_flat_optimizer_equals_torch_optim(kind):
    gradients = torch.randn(6, 20, generator=torch.Generator().manual_seed(0))
    ours, theirs = torch.ones(20), torch.nn.Parameter(torch.ones(20))
    optimizer = FlatOptimizer(OptimizerSpec(kind, 1e-2, max_grad_norm=4.5), linear(20), ours)
    reference = {"adam": torch.optim.Adam, "rmsprop": torch.optim.RMSprop}[kind](
        [theirs], 0.1, eps=1e-2
    )
    for gradient in gradients:
        optimizer.gradient[:], theirs.grad = gradient, gradient.clone()
        assert optimizer.step(0.1) == pytest.approx(torch.nn.utils.clip_grad_norm_(theirs, 4.5))
        reference.step()
    torch.testing.assert_close(ours, theirs.detach())


def test_tensorflow_rmsprop_by_hand():
    weights = torch.zeros(2)
    optimizer = FlatOptimizer(OptimizerSpec("rmsprop_tf", 0.1), linear(2), weights)
    optimizer.gradient[:] = 2
    optimizer.step(0.5)
    assert weights[0].item() == pytest.approx(-0.5 * 2 / math.sqrt(0.99 + 0.01 * 4 + 0.1))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("task", "settings", "threads"),
    [
        ("pong", {"network": "small"}, 1),
        ("pong", {"network": "medium"}, 4),
        ("pong", {"network": "medium", "screen": [49, 41]}, 2),
        ("pong", {"network": "nature"}, 3),
        ("continuous image", {"hidden": [7]}, 2),
    ],
)
def test_compiled_convolutions_equal_autograd(task, settings, threads):
    assert_same(fit_on_both(task, "clip", 1, threads=threads, max_grad_norm=None, **settings))


@pytest.mark.slow
@pytest.mark.parametrize("network", ["small", "nature"])
def test_compiled_convolutions_start_and_act_as_pytorchs_in_any_batch(network):
    spec = spec_for("ALE/Pong-v5", network=network).policy
    ours, theirs = (
        CompiledNetwork(Architecture(spec)),
        TorchNetwork(new_module(spec, None, generator(0, ""))),
    )
    Architecture(spec).initialize(ours.weights, generator(0, ""))
    np.testing.assert_array_equal(ours.weights, theirs.weights)
    inputs = np.random.default_rng(0).normal(size=(3, spec.inputs)).astype("float32")

    def act(network, rows):
        head, value = np.zeros((len(rows), 6), "float32"), np.zeros(len(rows), "float32")
        network.forward(rows, head, value, *np.zeros((2, len(rows), 0)))
        return np.column_stack([head, value])

    np.testing.assert_allclose(act(ours, inputs), act(theirs, inputs), atol=1e-5)
    np.testing.assert_array_equal(act(ours, inputs)[2:], act(ours, inputs[2:]))


def test_both_engines_start_from_the_same_weights_and_act_alike():
    run_spec = spec_for("Pendulum-v1", num_envs=2, rollout_length=8)
    (compiled, first), (by_torch, second) = (collect(run_spec, e) for e in ("compiled", "torch"))
    np.testing.assert_array_equal(first.parameters()["weights"], second.parameters()["weights"])
    for name in ("action", "log_prob", "value"):
        np.testing.assert_allclose(compiled.arrays[name], by_torch.arrays[name], atol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("space", "mask", "entropy"),
    [
        (spaces.MultiDiscrete([[2, 3], [4, 5]]), None, math.log(120)),
        (spaces.MultiBinary([2, 3]), None, 6 * math.log(2)),
        (spaces.Discrete(2000), np.isin(np.arange(2000), [3, 700, 1999]), math.log(3)),
        (spaces.MultiDiscrete([2, 3]), (np.int8([1, 0]), np.int8([1, 1, 0])), math.log(2)),
        (spaces.Box(-1, 1, (2,)), None, math.log(2 * math.pi * math.e)),
    ],
)
@pytest.mark.parametrize("engine", ["compiled", "torch"])
def test_first_entropy(train, engine, space, mask, entropy):
    def make():
        env = Counter()
        env.action_space, env.info["action_mask"] = space, mask
        return env

    run = train(make, algo="a2c", engine=engine, steps=400)
    assert column(run, "Entropy/Mean")[0] == pytest.approx(entropy, abs=2e-3)


@pytest.mark.slow
def test_sampling_follows_the_masked_probabilities():
    run_spec = spec_for(three_legal, num_envs=10, rollout_length=1000, hidden=[])
    weights = np.zeros(2 * 2000 + 2, np.float32)
    weights[2000 + np.array([3, 700, 1999, 5])] = np.log([1, 2, 5, 1000])
    rollout, _ = collect(
        run_spec, parameters={"weights": weights, "scaling": Scaling(run_spec.policy).vector}
    )
    actions, counts = np.unique(rollout.action, return_counts=True)
    assert actions.tolist() == [3, 700, 1999]
    np.testing.assert_allclose(counts / counts.sum(), [1 / 8, 2 / 8, 5 / 8], atol=0.015)


def test_training_sees_memory_as_the_actor_did():
    run_spec = spec_for(Recall, memory="lstm", num_envs=3, rollout_length=17, sequence_length=4)
    engine = networks.model(
        run_spec.settings, run_spec.policy, Scaling(run_spec.policy), None, "torch"
    )
    engine.weights()[:] = np.random.default_rng(0).normal(0, 0.3, len(engine.weights()))
    parameters = {"weights": engine.weights(), "scaling": Scaling(run_spec.policy).vector}
    rollout, _ = collect(run_spec, "torch", rounds=2, parameters=parameters)
    assert not rollout.memory[rollout.episode_step == 0].any() and rollout.memory[0].any()

    objective, ratios = spying_on(rollout)
    signals = engine.fit(objective, rollout, deal(rollout, 2, 1, np.random.default_rng(0), 4), 0.0)
    np.testing.assert_allclose(torch.cat(ratios), 1, atol=1e-5)
    assert signals[:, objective.signals.index("Value Loss")].max() < 1e-9


@pytest.mark.parametrize(
    ("network", "weights"),
    [("nature", 1_684_128), ("impala", 1_089_232)],  # the encoders' published sizes on 4x84x84
)
def test_published_networks_have_their_size(network, weights):
    run_spec = spec_for("ALE/Pong-v5", preset="paper", network=network)
    assert len(networks.network(run_spec.policy, "torch", None).weights) == weights + 7 * (
        513 if network == "nature" else 257
    )


@pytest.mark.parametrize("shape", [(7, 7, 3), (84, 84), (1, 5, 300), (210, 160, 3), (2, 2, 1)])
def test_small_network_fits_any_image(shape):
    def make():
        env = Counter(constant=True)
        env.observation_space, env.shown = (
            spaces.Box(0, 255, shape, np.uint8),
            np.zeros(shape, np.uint8),
        )
        return env

    rollout, _ = collect(spec_for(make, network="small", num_envs=1, rollout_length=2), "torch")
    assert rollout.observations[0].dtype == np.uint8
    np.testing.assert_allclose(np.exp(rollout.head).sum(2), 1, rtol=1e-5)


@pytest.mark.parametrize("network", ["small", "medium", "grid"])
@pytest.mark.parametrize("sides", [(84, 84), (24, 24), (17, 21), (42, 40), (3, 101)])
def test_a_network_sees_every_pixel(network, sides):
    seen = image = torch.ones(1, 1, *sides, requires_grad=True)
    for conv in encoders.branch(network, (1, *sides), covers_edges=True)[:-1]:
        seen = torch.conv2d(seen, torch.ones(1, 1, *conv.kernel), None, conv.stride, conv.padding)
    seen.sum().backward()
    assert image.grad.all()


@pytest.mark.parametrize("preset", ["fast", "paper", "sb3"])
def test_every_preset_covers_an_images_edges(preset):
    assert spec_for("ALE/Pong-v5", preset=preset, network="small").policy.covers_edges


@pytest.mark.slow
def test_a_run_by_torch_loads_and_a_compiled_one_trains_without_torch(train):
    run = train("CartPole-v1", engine="torch", steps=3000)
    code = """
import sys, numpy, briskrl
briskrl.train("CartPole-v1", steps=3000, quiet=True)
print(briskrl.load(sys.argv[1]).act(numpy.float32([0, 0, 0.1, 1])))
print({"torch", "ale_py"} & set(sys.modules))
"""
    expected = briskrl.load(run).act(np.float32([0, 0, 0.1, 1]))
    assert python(code, run.path).split() == [str(expected), "set()"]


def test_blocks_and_threads_change_no_update():
    run_spec = spec_for(
        "CartPole-v1", num_envs=8, rollout_length=170, minibatch_size=2000, epochs=1
    )
    rollout, after = collect(run_spec)[0], []
    for engine, threads in (("compiled", 1), ("compiled", 2), ("torch", 1)):
        agent = run_spec.agent(Layout(2, engine, threads=threads))
        agent.learner.learn(rollout, 0)
        after.append(agent.state()["engine"]["moments"])
    assert np.array_equal(after[0], after[1])
    np.testing.assert_allclose(after[0], after[2], rtol=2e-3, atol=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("failing", [0, 1])
def test_no_thread_waits_for_one_that_has_failed(monkeypatch, failing):
    forward = grouped.forward

    def fail(*arguments):
        if arguments[5] == failing:
            raise MemoryError
        forward(*arguments)

    monkeypatch.setattr(grouped, "forward", fail)
    with pytest.raises(MemoryError):
        fit_on_both("pong", "clip", 1, threads=2)
