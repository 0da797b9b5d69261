"""A3C, IMPALA, Ape-X and R2D2: their targets by hand, their actors' work, and that they learn."""

import copy
import time

import numpy as np
import pytest

import briskrl
from briskrl.algorithms.q_learning.apex import ApeXSettings
from briskrl.algorithms.q_learning.targets import bootstrap, sequence_errors
from briskrl.algorithms.returns import gae, v_trace
from briskrl.core.arrays import allocate
from briskrl.core.model import Minibatch
from briskrl.core.rollout import Rollout
from briskrl.kernels.value_rescaling import rescale, unscale
from briskrl.run.plan.layout import Layout
from briskrl.run.train.workers import ActorLag
from helpers import collect, column, greedy_score, spec_for
from tasks import Counter, Masked, Quiz, Recall

ALGORITHMS = ["a3c", "impala", "apex", "r2d2"]


def traced(reward, value, last, terminal, ratio, gamma=0.9, lam=1.0, caps=(1.0, 1.0)):
    numbers = [np.float32(a)[:, None] for a in (reward, value, ratio)]
    flags = [np.array(a, bool)[:, None] for a in (last, terminal)]
    target, advantage = np.zeros((2, len(reward), 1), np.float32)
    v_trace(*numbers[:2], *flags, numbers[2], gamma, lam, caps, target, advantage)
    return target[:, 0], advantage[:, 0]


@pytest.mark.slow
def test_v_trace_does_not_read_past_a_time_limit():
    target, advantage = traced([0] * 5, [1, 1, 1, 100, 100], [0, 0, 1, 0, 0], [0] * 5, [1] * 5)
    np.testing.assert_allclose(target[:2], [0.81, 0.9], rtol=1e-6)
    np.testing.assert_allclose(advantage[:2], [-0.19, -0.1], rtol=1e-5)


def test_v_trace_off_policy_by_hand():
    # The second step: 2 + min(2, 3) (4 + 0.5 x 8 - 2) = 14. The first: 1 + 0.5 (2 + 0.5 x 2 - 1)
    # + 0.5 x 0.25 x (14 - 2) = 3.5.
    flags, caps = ([0] * 3, [0] * 3), (2.0, 0.25)
    target, advantage = traced([0, 2, 4], [1, 2, 8], *flags, [0.5, 3, 1], 0.5, caps=caps)
    assert target.tolist() == [3.5, 14, 8]
    assert advantage.tolist() == [0.5 * (2 + 0.5 * 14 - 1), 12, 0]


def test_on_policy_v_trace_is_gae():
    rng = np.random.default_rng(0)
    reward, value = rng.normal(size=(2, 60)).astype("float32")
    last, terminal = rng.random((2, 60)) < 0.15
    expected = np.zeros((60, 1), np.float32)
    gae(*(a[:, None].copy() for a in (reward, value, last, terminal)), 0.9, 0.7, expected)
    target, _ = traced(reward, value, last, terminal, np.ones(60), lam=0.7)
    np.testing.assert_allclose(target - value, expected[:, 0], atol=1e-5)


def test_value_rescaling_by_hand():
    assert [rescale(x) for x in (0.0, 3.0, -99.0)] == pytest.approx([0, 1.003, -9.099])
    for x in (-1e4, -0.3, 0.0, 8.0):
        assert unscale(rescale(x)) == pytest.approx(x, abs=1e-6)
    q, target = np.float32([[2.008]]), np.zeros(1, "float32")  # h(8)
    sums = np.array([[[11]], [[0.5]]])
    bootstrap(q, q, np.ones((1, 1), bool), np.array([0]), *sums, True, 0.0, target)
    assert target[0] == pytest.approx(3.015)  # h(11 + 8 / 2)


def test_a_sequences_priority_mixes_its_largest_and_mean_error():
    errors, is_step = np.array([[1.0, -5, 3, 99]]), np.array([[True, True, True, False]])
    assert sequence_errors(errors, is_step, 0.9) == pytest.approx([0.9 * 5 + 0.1 * 3])


@pytest.mark.slow
def test_each_actor_has_its_own_epsilon(train):
    ladder = 0.4 ** (1 + 7 * np.arange(5) / 4)
    np.testing.assert_allclose(
        sorted(0.4 ** np.array(ApeXSettings().epsilon_powers(5))), ladder[::-1]
    )
    run = train(Counter, algo="apex", num_envs=5, epsilon_spread=7, heatup_steps=0, steps=300)
    np.testing.assert_allclose(np.unique(column(run, "Epsilon")), ladder[::-1], rtol=1e-6)

    run_spec = spec_for(
        Counter,
        {"constant": True},
        algo="apex",
        num_envs=2,
        rollout_length=4000,
        heatup_steps=0,
        epsilon_spread=2,
    )
    actions = collect(run_spec)[0].action[:, :, 0]
    random_share = 2 * np.abs(actions - np.median(actions)).mean(0)
    np.testing.assert_allclose(random_share, [0.4, 0.4**3], atol=0.03)


def answered(run_spec, engine, parameters, rounds=1):
    """One actor's last rollout, with what its postprocess added."""
    actor = run_spec.actor(engine, list(range(run_spec.settings.run.num_envs)))
    arrays = allocate(actor.shapes())
    for name, array in (
        parameters | {"steps": 1, "horizon": run_spec.settings.run.horizon}
    ).items():
        arrays[name][:] = array
    for _ in range(rounds):
        actor.work(arrays)
    return Rollout(run_spec.policy, arrays)


@pytest.mark.slow
def test_first_priorities_equal_a_slow_references():
    run_spec = spec_for(Masked, algo="apex", num_envs=3, rollout_length=13, gamma=0.9)
    parameters = run_spec.agent(Layout(1)).parameters()
    parameters["scaling"][1] = 0.5
    r = answered(run_spec, "compiled", parameters)
    q = r.head - r.head.mean(2, keepdims=True) + r.value[:, :, None] / 0.5
    for t, b in np.argwhere(~r.last[:-1]):
        end = next(e for e in range(t + 1, t + 4) if r.last[e, b] or e in (13, t + 3))
        target = sum(0.9**k * reward / 0.5 for k, reward in enumerate(r.reward[t + 1 : end + 1, b]))
        if not r.terminal[end, b]:
            target += 0.9 ** (end - t) * q[end, b][r.mask[end, b]].max()
        error = abs(q[t, b, int(r.action[t, b, 0])] - target)
        assert r.extras["errors"][t * 3 + b] == pytest.approx(error, abs=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("engine", ["compiled", "torch"])
def test_one_a3c_actors_update_is_a2cs(engine):
    same = {"num_envs": 4, "rollout_length": 9, "learning_rate": 1e-3}
    same |= {"normalize_observations": False, "normalize_values": False}
    run_specs = [spec_for(Masked, algo=algo, **same) for algo in ("a3c", "a2c")]
    a3c, a2c = (run_spec.agent(Layout(1, engine)) for run_spec in run_specs)
    rollout = answered(run_specs[0], engine, a3c.parameters())
    np.testing.assert_allclose(
        a3c.learn(rollout, 1)[:, :7], a2c.learn(rollout, 1)[:, :7], rtol=1e-5
    )
    np.testing.assert_allclose(a3c.parameters()["weights"], a2c.parameters()["weights"], atol=1e-7)


def test_a3c_applies_a_gradient_for_each_actor():
    run_spec = spec_for(Masked, algo="a3c", num_envs=6, envs_per_actor=2)
    a3c = run_spec.agent(Layout(1))
    rollout = answered(run_spec, "compiled", a3c.parameters())
    signals = dict(zip(a3c.signals, a3c.learn(rollout, 0).T, strict=True))
    norms = np.linalg.norm(rollout.extras["gradients"], axis=1)
    np.testing.assert_allclose(signals["Grads (unclipped)"], norms, rtol=1e-5)
    assert signals["Policy Lag"].tolist() == [0, 1, 2] and len(set(norms)) == 3


@pytest.mark.parametrize("memory", [None, "lstm"])
def test_impala_without_lag_is_a2c_and_can_sum_its_loss(memory):
    same = {"num_envs": 8, "rollout_length": 11, "gae_lambda": 1.0, "memory": memory}
    same |= {"normalize_observations": False, "normalize_values": False}
    variants = ({"algo": "a2c"}, {"algo": "impala"}, {"algo": "impala", "loss_reduction": "sum"})
    engine, norms = "compiled", []
    for variant in variants:
        rollout, algorithm = collect(spec_for(Recall, **same | variant), engine, rounds=2)
        norms.append(algorithm.learn(rollout, 0)[0, algorithm.signals.index("Grads (unclipped)")])
    assert norms == pytest.approx(norms[0] * np.array([1, 1, len(rollout.steps())]), rel=1e-3)


def test_burn_in_recovers_the_actors_memory():
    run_spec = spec_for(Recall, algo="r2d2", num_envs=2, rollout_length=14)
    rollout, agent = collect(run_spec, "torch")
    lengths = np.array([2, 5, 3])
    starts = np.array([0, 1, 14])
    cells = np.concatenate(
        [start + 2 * np.arange(n) for start, n in zip(starts, lengths, strict=True)]
    )
    recalled = agent.setup.model.copy().final_memory(rollout, Minibatch(cells, lengths))
    expected = rollout.memory.reshape(30, -1)[starts + 2 * lengths]
    np.testing.assert_allclose(recalled, expected, atol=1e-6)


def test_a_restored_impala_keeps_its_half_filled_batch():
    run_spec = spec_for(Masked, algo="impala", num_envs=5, normalize_observations=False)
    (rollout, first), second = collect(run_spec), run_spec.agent(Layout(1))
    assert not len(first.learn(rollout, 0))
    second.restore(copy.deepcopy(first.state()))
    np.testing.assert_array_equal(first.learn(rollout, 0), second.learn(rollout, 0), strict=True)
    assert first.state()["updates"] == 1


@pytest.mark.slow
@pytest.mark.parametrize("workers", [0, 1])
@pytest.mark.parametrize("algo", ALGORITHMS)
def test_each_learns_with_masks(train, algo, workers):
    run = train(
        Masked, algo=algo, workers=workers, steps=8000 if algo in ("apex", "r2d2") else 20_000
    )
    assert greedy_score(run, Masked(), checkpoint="latest") > 0.9
    assert not workers or column(run, "Policy Lag/Max").max() > 0


@pytest.mark.slow
def test_asynchronous_ppo_learns_and_resumes():
    settings = {"asynchronous": True, "workers": 1, "num_envs": 5}
    for steps in (4000, 8000):
        run = briskrl.train(Masked, steps=steps, settings=settings, quiet=True)
    assert run.summary["resumed_at"] and greedy_score(run, Masked(), checkpoint="latest") > 0.9


def test_asynchronous_ppo_makes_the_same_update_from_a_whole_batch():
    same = {"num_envs": 4, "rollout_length": 9, "normalize_observations": False}
    (rollout, plain), (_, other) = (
        collect(spec_for(Masked, asynchronous=choice, **same)) for choice in (False, True)
    )
    first = other.learn(rollout, 0)
    np.testing.assert_array_equal(plain.learn(rollout, 0), first[:, :-1], strict=True)
    lags = (first[0, -1], other.learn(rollout, 0)[0, -1])
    assert (other.signals[-1], *lags) == ("Policy Lag", 0, len(first))


@pytest.mark.slow
@pytest.mark.parametrize("algo", ["a3c", "impala"])
@pytest.mark.parametrize(
    ("arguments", "steps"), [({"observations": "image"}, 8000), ({"actions": "box"}, 40_000)]
)
def test_images_and_continuous_actions_are_learned(train, algo, arguments, steps):
    run = train(Quiz, env_args=arguments, algo=algo, steps=steps)
    assert greedy_score(run, Quiz(**arguments), checkpoint="latest") > 0.9


@pytest.mark.slow
@pytest.mark.parametrize(
    ("settings", "solves"),
    [
        ({"algo": "impala", "memory": "lstm", "steps": 25_000}, True),
        ({"algo": "r2d2", "steps": 25_000}, True),
        ({"algo": "apex", "steps": 10_000}, False),
    ],
    ids=["impala", "r2d2", "feed-forward"],
)
def test_recall_needs_memory(train, settings, solves):
    score = greedy_score(train(Recall, **settings), Recall(), episodes=100, checkpoint="latest")
    assert score >= 0.95 if solves else 0.3 < score < 0.7


@pytest.mark.slow
def test_a_wider_head_counts_round_the_actions_and_their_mask(train):
    run = train(Masked, action_outputs=8, steps=6000)
    assert greedy_score(run, Masked()) > 0.9


@pytest.mark.slow
def test_frames_are_blanked_at_random():
    rollout, _ = collect(spec_for(Quiz, blank_frames=0.2, rollout_length=400))
    assert (~rollout.observations[0].any(2)).mean() == pytest.approx(0.2, abs=0.02)


@pytest.mark.slow
@pytest.mark.parametrize(("queue_size", "most"), [(4, 2), (1000, 4)])
def test_a_slow_learner_bounds_the_queue(train, tmp_path, queue_size, most):
    log = tmp_path / "steps"

    class Counted(Counter):
        def step(self, action):
            with log.open("ab") as file:
                file.write(b".")
            return super().step(action)

    ahead = []

    def dawdle(progress):
        time.sleep(0.03)
        ahead.append(log.stat().st_size - progress.steps)

    shape = {"num_envs": 4, "rollout_length": 10, "batch_trajectories": 2, "queue_size": queue_size}
    options = {"env_args": {"length": 10**6}, "callback": dawdle, "eval_episodes": 0}
    run = train(Counted, algo="impala", workers=1, steps=600, **shape | options)
    assert max(ahead) - min(ahead) <= 20 * most
    assert column(run, "Total steps").size == 0 and run.summary["updates"] >= 25


def test_actors_that_outrun_the_learner_are_told_how_many_would_do():
    def said(busy):
        watch = ActorLag(workers=8)
        return [watch.watch(t, busy * t, is_learning=t > 0) for t in range(0, 40, 5)]

    assert not any(said(busy=6))
    (message,) = filter(None, said(busy=2.4))
    assert "wait for 70%" in message and "workers=3" in message
