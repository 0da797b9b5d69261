"""Values that break the declared space end the run, and are never cut, wrapped or broadcast."""

import re
import tempfile
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given, settings
from hypothesis import strategies as st

import briskrl
from helpers import rows
from tasks import Counter

pytestmark = pytest.mark.slow


class Spoiled(Counter):
    """At step `at` of an episode, its result's entry number `place` is `value`."""

    def __init__(self, place, value, at=300, space=None):
        super().__init__(length=400, constant=True)
        self.place, self.value, self.at = place, value, at
        if space:
            self.observation_space, self.shown = space, np.zeros(space.shape, space.dtype)

    def step(self, action):
        result = list(super().step(action))
        result[self.place] = self.value if self.count == self.at else result[self.place]
        return tuple(result)


BYTES = spaces.Box(0, 255, (2,), np.uint8)


@pytest.mark.parametrize(
    ("place", "value", "space", "cause"),
    [
        (0, np.float32([0, 0.9]), BYTES, "element 1 of observation is 0.9"),
        (0, np.array([256, 0]), BYTES, "element 0 of observation is 256"),
        (0, [0, -1], BYTES, "element 1 of observation is -1"),
        (0, np.zeros(1, "uint8"), BYTES, "shape (1,), but its space has (2,)"),
        (0, 0.5, None, "shape (), but its space has (1,)"),
        (0, None, None, "but the observation is None"),
        (0, np.array([0, 1.5]), spaces.MultiDiscrete([3, 3]), "element 1 of observation is 1.5"),
        (0, np.int8([-1, 0]), spaces.MultiBinary(2), "element 0 of observation is -1"),
        (1, None, None, "the reward is None"),
        (1, (1, 2), None, "the reward is (1, 2)"),
        (1, np.ones(2), None, "the reward is array([1., 1.])"),
        (1, "1", None, "the reward is '1'"),
        (1, 1e39, None, "the reward is 1e+39"),
        (2, np.ones(2, bool), None, "`terminated` is array"),
        (3, "no", None, "`truncated` is 'no'"),
        (4, [("a", 1)], None, "the info is a list"),
        (4, {"action_mask": [0, -np.inf]}, None, "element 1 of the action mask is -inf"),
    ],
    ids=lambda value: str(value)[:24],
)
def test_a_breach_gets_one_line_with_its_place(train, place, value, space, cause):
    with pytest.raises(briskrl.RunError) as fault:
        train(lambda: Spoiled(place, value, space=space), num_envs=2, eval_episodes=0)
    message = str(fault.value)
    assert message.startswith("<python:lambda>, environment 0, step 300 of its episode: ")
    assert cause in message and "\n" not in message


def test_a_breach_in_the_first_steps_is_refused_before_anything_is_written(train):
    with pytest.raises(briskrl.InputError, match="Spoiled>, at step 3 of .* the reward is None"):
        train(Spoiled, env_args={"place": 1, "value": None, "at": 3})
    assert not list(Path().iterdir())


def test_check_still_honours_the_mask_after_a_wrong_shape(cli):
    Path("wide.py").write_text(
        "from tasks import Masked\nclass Wide(Masked):\n    def draw(self, over):\n"
        "        seen, info = super().draw(over)\n        return seen[:5], info\n"
    )
    status, said, _ = cli("check", "wide.py:Wide")
    assert status == 1 and "1 problem(s)" in said and "illegal" not in said


LEAVES = st.one_of(
    st.builds(spaces.Discrete, st.integers(2, 4), start=st.integers(-2, 2)),
    st.builds(spaces.MultiDiscrete, st.lists(st.integers(2, 4), min_size=1, max_size=3)),
    st.builds(spaces.MultiBinary, st.integers(1, 3)),
    st.builds(
        spaces.Box,
        st.just(0),
        st.just(9),
        st.sampled_from([(), (1,), (3,), (2, 2), (3, 3, 2)]),
        st.sampled_from([np.uint8, np.float32]),
    ),
)
SPACES = st.recursive(
    LEAVES,
    lambda inner: (
        st.builds(spaces.Tuple, st.lists(inner, min_size=1, max_size=2))
        | st.builds(spaces.Dict, st.fixed_dictionaries({"a": inner, "b": inner}))
    ),
    max_leaves=3,
)
# The first two keep the numbers. The next three keep them only in a space of floats.
CHANGES = {
    "list": lambda x: x.tolist(),
    "wider dtype": lambda x: x.astype(np.float64),
    "fraction": lambda x: x + 0.5,
    "too large": lambda x: x.astype(np.int64) + 256,
    "negative": lambda x: x.astype(np.int64) - 256,
    "nan": lambda x: x * np.nan,
    "extra axis": lambda x: x[None],
    "first element": lambda x: x.ravel()[:1].reshape(1, 1, 1, 1),
    "text": lambda x: x.astype(str),
    "none": lambda x: None,
}


def with_first_leaf(value, change):
    if isinstance(value, dict):
        return value | {"a": with_first_leaf(value["a"], change)}
    if isinstance(value, tuple):
        return (with_first_leaf(value[0], change), *value[1:])
    return change(np.asarray(value))


class Sampled(gymnasium.Env):
    action_space = spaces.Discrete(2)

    def __init__(self, space, change, at):
        self.observation_space, self.change, self.at = space, change, at

    def reset(self, *, seed=None, options=None):
        self.count = 0
        self.observation_space.seed(0)
        self.seen = self.observation_space.sample()
        return self.seen, {}

    def step(self, action):
        self.count += 1
        seen = with_first_leaf(self.seen, self.change) if self.count == self.at else self.seen
        return seen, float(action), self.count == 12, False, {}


@settings(max_examples=30)
@given(SPACES, st.sampled_from(list(CHANGES)), st.integers(1, 12))
def test_training_gives_the_clean_result_or_names_the_breach(space, kind, at):
    def result(change):
        options = {"num_envs": 1, "rollout_length": 13, "hidden": [4], "eval_episodes": 0}
        with tempfile.TemporaryDirectory() as out:
            make = lambda: Sampled(space, change, at)  # noqa: E731
            return rows(
                briskrl.train(make, steps=36, settings=options, out=out, quiet=True), timings=False
            )

    first = space
    while isinstance(first, spaces.Dict | spaces.Tuple):
        first = first["a" if isinstance(first, spaces.Dict) else 0]
    if kind in ("list", "wider dtype"):
        assert result(CHANGES[kind]) == result(lambda x: x)
    elif first.dtype == np.float32 and kind in ("fraction", "too large", "negative"):
        assert result(CHANGES[kind]) == result(lambda x: np.float32(CHANGES[kind](x)))
    else:
        with pytest.raises((briskrl.InputError, briskrl.RunError)) as fault:
            result(CHANGES[kind])
        assert re.search(rf"<python:lambda>, .*step {at} .*observation", str(fault.value))
