"""Actions that are Dicts and Tuples, of discrete and continuous parts."""

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st

import briskrl
from briskrl.envs.spaces import actions
from briskrl.envs.spaces.masks import Masks
from briskrl.envs.spaces.nested_actions import Nested
from helpers import TASKS, collect, greedy_score, rows, spec_for
from tasks import ANSWERS, Quiz, Shop


def containers(inner):
    keys = st.sampled_from(["b", "a", 0, 1])
    pairs = st.dictionaries(keys, inner, min_size=1, max_size=3).map(lambda d: list(d.items()))
    return st.builds(spaces.Dict, pairs) | st.builds(spaces.Tuple, st.lists(inner, min_size=1))


LEAVES = st.sampled_from([space for name, (space, _) in ANSWERS.items() if name != "integer box"])


@pytest.mark.slow
@given(containers(st.recursive(LEAVES, containers, max_leaves=4)))
def test_any_nesting_decodes_into_its_space_and_back(space):
    nested, rng = Nested(actions.describe(space)), np.random.default_rng(0)
    picks = rng.integers(nested.spec.choices, size=(5, len(nested.spec.choices)))
    numbers = np.hstack([picks, rng.uniform(0, 1, (5, nested.spec.continuous))])
    assert all(nested.decode(row) in space for row in numbers.tolist())
    batch = nested.decode_all(numbers)
    assert batch in gymnasium.vector.utils.batch_space(space, 5)
    np.testing.assert_allclose(nested.encode_all(batch), numbers, atol=1e-4)


@pytest.mark.slow
def test_the_log_probability_is_the_sum_of_the_parts():
    rollout, _ = collect(spec_for(Shop, first_noise=1, rollout_length=400))
    cells = rollout.steps()
    head, action = rollout.by_cell.head[cells], rollout.by_cell.action[cells]
    item = head[np.arange(len(cells)), action[:, 0].astype(int)]
    noise = action[:, 2] - head[:, 5]
    # The other discrete part has one legal choice, whose log-probability is 0.
    expected = item - 0.5 * (noise**2 + np.log(2 * np.pi))
    np.testing.assert_allclose(rollout.by_cell.log_prob[cells], expected, atol=1e-5)
    # Two items are legal, and about as likely. The draws are independent.
    is_first = action[:, 0] == rollout.by_cell.mask[cells, :3].argmax(1)
    assert is_first.mean() == pytest.approx(0.5, abs=0.05)
    assert abs(np.corrcoef(is_first, noise)[0, 1]) < 0.08 and 0.9 < noise.std() < 1.1


@pytest.mark.slow
@pytest.mark.parametrize(
    ("algo", "mask", "steps", "noise"),
    [
        ("ppo", "info", 12_000, 0.7),
        ("a2c", "observation", 30_000, 0.3),
        ("impala", "info", 40_000, 0.3),
    ],
)
def test_it_is_learned_on_kernels(train, algo, mask, steps, noise):
    run = train(Shop, env_args={"mask": mask}, algo=algo, steps=steps, first_noise=noise)
    assert run.summary["engine"] == "compiled" and greedy_score(run, Shop(mask)) > 0.93


def test_a_policy_gives_batches_and_probabilities(train):
    policy = briskrl.load(train(Shop, env_args={"mask": "observation"}, steps=500))
    seen = [Shop("observation").reset(seed=seed)[0] for seed in range(6)]
    batch = policy.act_batch(seen)
    assert batch["order"][0].tolist() == [policy.act(each)["order"][0] for each in seen]
    assert batch["price"].shape == (6, 1)
    legal = np.concatenate(seen[0]["action_mask"]["order"])
    assert ((policy.probabilities(seen[0]) > 0) == legal).all()


@pytest.mark.slow
def test_it_resumes_exactly_with_a_worker():
    job = {"steps": 3000, "quiet": True, "settings": {"workers": 1}}
    whole = briskrl.train(Shop, out="whole", **job)
    briskrl.train(Shop, out="cut", callback=lambda now: now.steps < 1200, **job)
    assert rows(briskrl.train(Shop, out="cut", **job), timings=False) == rows(whole, timings=False)


def test_it_is_cloned(train):
    cues = np.arange(60) % 3
    parts = {"price": 2 + 3 * cues, "order/0": cues + 1, "order/1": np.ones(60)}
    arrays = {"observations/cue": cues} | {f"actions/{key}": parts[key] for key in parts}
    np.savez("shown.npz", **arrays)
    job = {"demonstrations": "shown.npz", "steps": 0, "cloning_updates": 250}
    assert train(Shop, **job).summary["best"]["mean"] > 0.98
    del arrays["actions/order/1"]
    np.savez("shown.npz", **arrays)
    with pytest.raises(briskrl.InputError, match=r"no array for action\['order'\]\[1\]"):
        train(Shop, **job)


@pytest.mark.slow
def test_parts_of_one_kind_suit_the_algorithms_for_that_kind(train):
    def arms():
        env = Quiz(actions="box", length=5)
        space = spaces.Dict(left=env.action_space, right=spaces.Box(-1, 1, (2,)))
        return gymnasium.wrappers.TransformAction(env, lambda action: action["left"], space)

    assert greedy_score(train(arms, algo="sac", steps=6000), arms()) > 0.85


@pytest.mark.parametrize("algo", ["dqn", "sac", "dfp"])
def test_the_others_refuse_it_by_name(cli, tmp_path, algo):
    status, _, errors = cli("train", f"{TASKS}:Shop", "--algo", algo)
    assert status == 2 and not list(tmp_path.iterdir())
    assert f"error: {algo} " in errors and "Use --algo ppo, a2c, a3c or impala" in errors


@pytest.mark.slow
def test_check_plays_it(cli):
    assert cli("check", f"{TASKS}:Shop", "--env-arg=mask=observation")[0] == 0


SPACE = spaces.Tuple([spaces.Discrete(2), spaces.Box(0, 1), spaces.Dict(a=spaces.Discrete(3))])


@pytest.mark.parametrize(
    ("mask", "expected"),
    [
        ([0, 1, 1, 0, 0], [0, 1, 1, 0, 0]),
        (([0, 1], None, {"a": [1, 0, 0]}), [0, 1, 1, 0, 0]),
        (([0, 1], [1, 0, 0]), [0, 1, 1, 0, 0]),
        ((None, None, {"a": [0, 0, 1]}), [1, 1, 0, 0, 1]),
        (([1, 0], None, {}), [1, 0, 1, 1, 1]),
        (([1, 0], None, {"b": [1]}), "has 'b', and the action has not"),
        (([1, 0, 1], {"a": [1, 1]}), r"mask of action\[0\] has 3 entries, but should have 2"),
        (([1, 0],), "has 1 parts, and the action 3"),
    ],
)
def test_a_mask_is_flat_or_nested(mask, expected):
    masks, row = Masks(actions.describe(SPACE)), np.zeros(5, bool)
    if isinstance(expected, str):
        with pytest.raises(briskrl.InputError, match=expected):
            masks.write(mask, row)
    else:
        masks.write(mask, row)
        assert row.tolist() == expected
