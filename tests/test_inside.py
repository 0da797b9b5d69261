"""Looking inside a policy: batches, probabilities and values."""

import gymnasium
import numpy as np
import pytest

import briskrl
from tasks import ANSWERS, CUES, Counter, Masked, Quiz, Recall
from traps import Aim, Raffle

BRIEF = {"steps": 200, "num_envs": 4, "rollout_length": 16, "eval_episodes": 0}


@pytest.mark.slow
@pytest.mark.parametrize(
    "spaces", [{"observations": name} for name in CUES] + [{"actions": name} for name in ANSWERS]
)
def test_a_batch_acts_as_a_loop_does(train, spaces):
    policy = briskrl.load(train(Quiz, env_args=spaces, **BRIEF))
    observations = Quiz(**spaces).cues * 100
    expected = np.array([policy.act(each) for each in observations[:3]] * 100)
    actions = policy.act_batch(observations)
    assert (actions.dtype, actions.shape) == (expected.dtype, expected.shape)
    np.testing.assert_allclose(actions, expected, atol=1e-5)
    assert policy.act_batch([]).shape == (0, *expected.shape[1:])


@pytest.mark.parametrize("settings", [{"stack": 3}, {"memory": "lstm"}])
def test_each_place_in_a_batch_has_its_own_memory(train, settings):
    run = train(Aim, env_args={"bound": 1}, **BRIEF, **settings)
    batch, singles = briskrl.load(run), [briskrl.load(run) for _ in range(3)]
    for step, seen in enumerate(np.random.default_rng(0).uniform(-1, 1, (6, 3, 2))):
        if step == 3:
            singles[1].reset()
        singles[0].value(-seen[0])  # which must move nothing
        expected = [policy.act(each) for policy, each in zip(singles, seen, strict=True)]
        actions = batch.act_batch(seen, starts=[False, step == 3, False])
        np.testing.assert_allclose(actions, expected, atol=1e-6)
    with pytest.raises(briskrl.InputError, match="reset"):
        batch.act_batch(seen[:2])


@pytest.mark.parametrize("algo", ["ppo", "dqn"])
def test_masks_hold_in_batches_and_estimates(train, algo):
    policy = briskrl.load(train(Masked, env_args={"source": "observation"}, algo=algo, **BRIEF))
    masks = np.eye(6, dtype=np.int8)
    assert policy.act_batch({"action_mask": masks}).tolist() == [1, 2, 3, 4, 5, 6]
    listed = [{"action_mask": mask} for mask in masks]
    assert policy.act_batch(listed, masks=masks[::-1], greedy=False).tolist() == [6, 5, 4, 3, 2, 1]
    both = {"action_mask": masks[1] + masks[4]}
    if algo == "ppo":
        chances = policy.probabilities(both)
        assert chances.nonzero()[0].tolist() == [1, 4] and chances.sum() == pytest.approx(1)
    else:
        q = policy.q_values(both)
        assert np.isfinite(q).nonzero()[0].tolist() == [1, 4] and policy.value(both) == q.max()


@pytest.mark.parametrize("algo", ["ppo", "dqn"])
def test_probabilities_are_those_of_sampled_actions(train, algo):
    policy, seen = briskrl.load(train(Quiz, algo=algo, steps=3000)), CUES["box"][1][0]
    counts = np.bincount(policy.act_batch([seen] * 20_000, greedy=False) + 1, minlength=3)
    np.testing.assert_allclose(counts / 20_000, policy.probabilities(seen), atol=0.02)


def box_counter():
    env = Counter(reward=10)
    env.action_space = gymnasium.spaces.Box(-1, 1, (1,))
    return env


@pytest.mark.slow
@pytest.mark.parametrize(
    ("env", "settings"),
    [
        (lambda: Counter(reward=10), {"algo": "ppo", "steps": 12_000}),
        (lambda: Counter(reward=10), {"algo": "dqn", "steps": 8000}),
        (lambda: Counter(reward=10), {"algo": "dqn", "steps": 8000, "rescale_values": True}),
        (box_counter, {"algo": "td3", "steps": 6000}),
    ],
)
def test_values_are_in_units_of_reward(train, env, settings):
    policy = briskrl.load(train(env, gamma=0.5, reward_scale=0.01, eval_episodes=0, **settings))
    values = [policy.value(np.float32([count])) for count in range(3)]
    assert values == pytest.approx([17.5, 15, 10], rel=0.05)


@pytest.mark.slow
def test_dqn_values_a_rare_prize_by_its_mean(train):
    policy = briskrl.load(train(Raffle, algo="dqn", steps=15_000, eval_episodes=0))
    mean = np.mean([policy.q_values(Raffle().reset(seed=n)[0]) for n in range(50)], axis=0)
    assert mean == pytest.approx([0.75, 2], rel=0.3)


@pytest.mark.parametrize(
    ("env", "algo", "name", "advice"),
    [
        (Recall, "ppo", "q_values", "has probabilities and value"),
        (Aim, "ppo", "probabilities", "for discrete actions"),
        (Recall, "dfp", "value", "but dfp"),
    ],
)
def test_a_quantity_that_it_lacks_is_refused(train, env, algo, name, advice):
    policy = briskrl.load(train(env, algo=algo, **BRIEF))
    with pytest.raises(briskrl.InputError, match=f"no {name}.*{advice}"):
        getattr(policy, name)(np.zeros(2))


@pytest.mark.parametrize(
    ("batch", "options", "cause"),
    [
        (3, {}, "a sequence"),
        (np.zeros(2), {}, r"index 0, observation has shape \(\)"),
        ([[0, 0], [0, 0, 0]], {}, "index 1, observation has shape"),
        ([[0, 0], [0, np.nan]], {}, "environment 1 of the batch: element 1 .* is nan"),
        ([[0, 0]] * 2, {"masks": [[1, 1]]}, "2 action masks"),
        ([[0, 0]] * 2, {"masks": [[1, 1], [0, 0]]}, "environment 1 .* allows no action"),
    ],
)
def test_a_bad_batch_is_named(train, batch, options, cause):
    with pytest.raises(briskrl.InputError, match=cause):
        briskrl.load(train(Recall, **BRIEF)).act_batch(batch, **options)
