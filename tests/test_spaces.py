"""Observations and actions on their way between an environment and a network."""

import zlib

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

import briskrl
from briskrl import InputError
from briskrl.core.scaling import Scaling
from briskrl.engines.inputs import Inputs
from briskrl.envs.spaces import actions, observations
from briskrl.envs.spaces.codecs import Codec, Interface
from helpers import TASKS, collect, spec_for
from tasks import ANSWERS, Counter, Quiz


def encode(space, observation, channels=None):
    codec = Codec(
        Interface(actions.describe(spaces.Discrete(2)), observations.describe(space, channels))
    )
    parts = [np.ones((1, 1, part.size), part.dtype) for part in codec.parts]
    codec.write(observation, parts, 0, 0)
    return np.concatenate(parts, axis=None)


def test_discrete_observation_counts_from_its_start():
    assert encode(spaces.Discrete(3, start=5), 5).tolist() == [1, 0, 0]
    with pytest.raises(InputError, match="is 4, which is outside"):
        encode(spaces.Discrete(3, start=5), 4)


@pytest.mark.slow
def test_blackjack_trains_unwrapped(train):
    assert spec_for("Blackjack-v1").policy.inputs == 45
    assert train("Blackjack-v1", steps=3000).summary["updates"] > 0


@pytest.mark.slow
def test_minigrid_trains_with_its_missions(train):
    run = train("minigrid:MiniGrid-Fetch-5x5-N2-v0", steps=600, eval_episodes=0)
    seen, _ = gymnasium.make("MiniGrid-Fetch-5x5-N2-v0").reset(seed=0)
    values = {
        briskrl.load(run).value(seen | {"mission": f"get a {x} key"}) for x in ("red", "blue")
    }
    assert len(values) == 2


def test_the_bits_of_a_text_never_change():
    features = ("go", "up", "go up", "0:g", "1:o", "2: ", "3:u", "4:p")
    expected = sorted({zlib.crc32(feature.encode()) % 256 for feature in features})
    assert encode(spaces.Text(9), "go up").nonzero()[0].tolist() == expected
    assert not encode(spaces.Text(9, min_length=0), "").any()


def test_key_order_changes_nothing():
    inner = [("b", spaces.Discrete(2)), ("a", spaces.Box(0, 9, (2,)))]
    first = encode(spaces.Dict(x=spaces.Dict(inner)), {"x": {"b": 1, "a": [3, 4]}})
    second = encode(spaces.Dict(x=spaces.Dict(inner[::-1])), {"x": {"a": [3, 4], "b": 1}})
    assert first.tolist() == second.tolist() == [3, 4, 0, 1]


@pytest.mark.parametrize(
    ("change", "said"),
    [
        ({"a": [1.0], "b": [2.0, 3.0]}, r"\['a'\] has shape"),
        ({"b": ["x"]}, r"\['b'\] should be numbers"),
        ({"d": [0, 2]}, "element 1 of .* 0s and 1s"),
        ({"e": 0}, "is 0, which is outside"),
        ({"f": [1, 0.5]}, "element 1 of .* is 0.5"),
    ],
)
def test_each_of_a_dicts_leaves_is_checked(change, said):
    boxes = {"a": spaces.Box(0, 9, (2,)), "b": spaces.Box(0, 9, (1,))}
    bits = {"c": spaces.MultiBinary(1), "d": spaces.MultiBinary(2)}
    space = spaces.Dict(boxes | bits | {"e": spaces.Discrete(2, start=1)})
    space["f"] = spaces.MultiDiscrete([2, 3])
    seen = {"a": [1.0, 2.0], "b": [3], "c": [True], "d": [0, 1], "e": 2, "f": [0, 2]}
    assert encode(space, seen).tolist() == spaces.flatten(space, seen).tolist()
    with pytest.raises(InputError, match=said):
        encode(space, seen | change)


def test_channel_order_changes_nothing():
    image = np.random.default_rng(0).integers(256, size=(3, 64, 48), dtype=np.uint8)
    last = image.transpose(1, 2, 0)
    for given in (image, last):
        stored = encode(spaces.Box(0, 255, given.shape, np.uint8), given)
        assert stored.dtype == np.uint8 and (stored == image.ravel()).all()


def test_stacked_colour_frames_are_one_image():
    frames = np.random.default_rng(0).integers(256, size=(4, 9, 8, 3), dtype=np.uint8)
    space = spaces.Box(0, 255, frames.shape, np.uint8)
    assert observations.describe(space)[0].image_shape == (12, 9, 8)
    assert (encode(space, frames) == frames.transpose(0, 3, 1, 2).ravel()).all()


def test_one_shared_instance_is_refused(train, tmp_path):
    env = Counter()
    with pytest.raises(InputError, match="same environment each time"):
        train(lambda: env)
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
def test_nothing_is_asked_of_an_environment_past_its_end(train):
    class Table(Counter):
        def step(self, action):
            assert self.count < 4
            return super().step(action)

        def action_masks(self):
            assert self.count < self.length
            return [1, 1]

    for length, episode in ((3, 3), (99, 4)):
        run = train(Table, env_args={"length": length}, max_episode_steps=4, steps=100)
        assert run.summary["recent_mean"] == episode


def test_an_ambiguous_channel_order_is_printed_and_can_be_set(cli):
    image, space = (
        np.arange(64, dtype=np.uint8).reshape(4, 4, 4),
        spaces.Box(0, 255, (4, 4, 4), np.uint8),
    )
    assert (encode(space, image, "first") == image.ravel()).all()
    assert (encode(space, image) == image.transpose(2, 0, 1).ravel()).all()
    out = cli("train", f"{TASKS}:Quiz", "--env-arg", "observations=grid", "--steps", 1)[1]
    assert "(7, 7, 3) as an image with channels last" in out and "channels=first" in out


@pytest.mark.parametrize(
    "space",
    [
        *(space for space, _ in ANSWERS.values() if isinstance(space, spaces.Box)),
        spaces.Box(-np.finfo("float32").max, np.finfo("float32").max, (2, 2)),
        spaces.Box(-np.inf, -5.0, ()),
        spaces.Box(0.1, 0.1, (1,)),
    ],
    ids=str,
)
def test_continuous_actions_are_always_legal(space):
    bounded = actions.Bounded(actions.describe(space))
    for numbers in np.random.default_rng(0).normal(0, 3, (1000, bounded.spec.size)).tolist():
        action = bounded.decode(numbers)
        assert isinstance(action, np.ndarray) and action.dtype == space.dtype
        assert action in space and np.abs(action).max() < 100


@pytest.mark.slow
def test_log_probability_is_of_the_draw_before_clipping():
    rollout, _ = collect(spec_for(Quiz, {"actions": "box"}, first_noise=1))
    assert np.abs(rollout.action).max() > 1.5
    noise = (rollout.action - rollout.head[..., :1])[..., 0]
    np.testing.assert_allclose(rollout.log_prob, -0.5 * (noise**2 + np.log(2 * np.pi)), atol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("workers", [0, 1])
@pytest.mark.parametrize(
    "wrap", [lambda env: env, gymnasium.wrappers.Autoreset], ids=["bare", "autoreset"]
)
def test_steps_never_join_two_episodes(workers, wrap):
    rollout, _ = collect(
        spec_for(lambda: wrap(Counter()), num_envs=2, rollout_length=16), workers=workers
    )
    seen = rollout.observations[0][..., 0]
    for b in range(2):
        steps = np.flatnonzero(~rollout.last[:-1, b])
        assert [(seen[t, b], seen[t + 1, b]) for t in steps] == [(0, 1), (1, 2), (2, 3)] * 4
        assert rollout.reward[:, b].sum() == 12
        ended = [(e.length, e.score, e.info) for e in rollout.episodes if e.env == b]
        assert ended == [(3, 3, {"count": 3})] * 4


@pytest.mark.parametrize(
    ("differences", "expected"),
    [
        (False, [[1, 2, 3], [2, 3, 4], [0, 0, 0], [0, 0, 1]]),
        (True, [[1, 1, 3], [1, 1, 4], [0, 0, 0], [0, 1, 1]]),
    ],
)
def test_stacks_reach_into_the_rollout_before_but_not_the_episode_before(differences, expected):
    run_spec = spec_for(
        Counter, {"length": 4}, num_envs=1, rollout_length=3, stack=3, differences=differences
    )
    rollout, _ = collect(run_spec, rounds=2)
    assert (
        Inputs(run_spec.policy, Scaling(run_spec.policy))(rollout, np.arange(4)).tolist()
        == expected
    )


@pytest.mark.parametrize(
    ("attribute", "space", "message"),
    [
        ("action_space", spaces.Dict(a=spaces.Text(2)), "ppo and a2c take Discrete"),
        ("action_space", spaces.Tuple([spaces.Dict()]), r"action\[0\] is an empty Dict"),
        ("observation_space", spaces.Dict(a=spaces.Sequence(spaces.Discrete(2))), "is a Sequence"),
        ("observation_space", spaces.Text(5), "observation should be text"),
        ("observation_space", spaces.Discrete(10**12), "The range is 1 to"),
        ("observation_space", spaces.Box(0, 1, (4,)), r"shape \(1,\), but its space has \(4,\)"),
    ],
)
def test_what_cannot_work_is_refused_before_the_first_step(
    train, tmp_path, attribute, space, message
):
    with pytest.raises(InputError, match=message):
        train(type("Odd", (Counter,), {attribute: space, "step": None}))
    assert not list(tmp_path.iterdir())
