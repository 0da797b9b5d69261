"""`briskrl.compiled_env`."""

import copy
import pickle
import re
from functools import partial
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.utils.env_checker import check_env

import briskrl
from briskrl.core.specs import COSTS
from compiled_tasks import push, walk, walk_reset, walk_step, zoo
from helpers import column, python, rollouts_of, rows, spec_for
from test_resume import go, latest

pytestmark = pytest.mark.slow
SMALL = {"num_envs": 3, "rollout_length": 16, "hidden": [16]}


def test_it_is_an_ordinary_environment_and_equals_the_plain_functions():
    env, state, seen, rng = walk(), {}, np.zeros(1, np.float32), np.random.default_rng(4)
    check_env(env, skip_render_check=True)
    start, _ = env.reset(seed=4)
    state["x"] = rng.uniform(-1, 1)
    assert start == np.float32(state["x"])
    record = np.array([(state["x"], 0)], env.state.dtype)[0]
    for count in range(1, 11):
        observation, reward, terminated, truncated, info = env.step(count % 3)
        assert (reward, terminated) == pytest.approx(walk_step(record, count % 3, seen, rng))
        assert observation == seen and truncated == (count == 10)
        assert info == {"fuel": count % 3 != 1} and start != observation
    with pytest.raises(ValueError, match="not in Discrete"):
        env.step(3)


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda env: pickle.loads(pickle.dumps(env))])
def test_a_copy_goes_on_alone(clone):
    (env := walk()).reset(seed=0)
    other = clone(env)
    assert [env.step(2)[1] for _ in range(3)] == [other.step(2)[1] for _ in range(3)]


def test_rng_draws_as_numpy_does():
    def reset(state, observation, rng):
        state[0], state[1] = rng.integers(5), rng.integers(2, 9)
        state[2], state[3] = rng.choice((3.0, 4.0, 9.0)), rng.choice(3, p=np.array([0.2, 0, 0.8]))
        state[4:6] = rng.uniform(np.array([0.0, 5]), np.array([1.0, 9]))
        state[6], state[7] = rng.poisson(3.0), rng.normal(np.ones(1), 2.0)[0]
        state[8:] = np.sort(rng.choice(4, size=4, replace=False))

    env, expected = (
        walk(reset=reset, step=lambda s, a, o, r: (0, 0), state=np.zeros(12), info=()),
        np.zeros(12),
    )
    for seed in range(20):
        env.reset(seed=seed)
        reset(expected, None, np.random.default_rng(seed))
        assert env.state == pytest.approx(expected)


@pytest.mark.parametrize("rule", [{}, {"max_episode_steps": 5, "reward_scale": 2}])
def test_kernels_write_the_rows_that_python_would(rule):
    """A wrapper sends it down the ordinary path. Its copies' actions are then replayed there."""
    settings = SMALL | rule | {"critic_inputs": ["secret"]}
    fast, slow = spec_for(zoo, **settings), spec_for(lambda: gymnasium.Wrapper(zoo()), **settings)
    assert fast.settings.is_compiled and not slow.settings.is_compiled
    ((_, (rollout,)),) = rollouts_of(fast, 1)
    expected, env, ended = copy.deepcopy(rollout), slow.task.make(), []
    expected.mask[:] = True
    for b in range(3):
        for t in range(17):
            if t == 0 or rollout.last[t - 1, b]:
                env.reset()
                score = length = 0
            else:
                reward, terminal, last = env.step(rollout.action[t - 1, b].tolist())
                score, length = score + reward, length + 1
                last |= length == rule.get("max_episode_steps")
                assert rollout.reward[t, b] == pytest.approx(reward * rule.get("reward_scale", 1))
                assert (rollout.terminal[t, b], rollout.last[t, b]) == (terminal, last)
                ended += [(t, b, length, pytest.approx(score))] * last
            env.show(expected, t, b)
    for name, array in expected.arrays.items():
        np.testing.assert_allclose(rollout.arrays[name], array, 1e-6, err_msg=name)
    assert [each[:4] for each in rollout.episodes] == sorted(ended, key=lambda each: each[:2])


def test_one_kernel_on_any_threads_plays_as_row_by_row(monkeypatch):
    monkeypatch.setattr("briskrl.run.plan.spec.usable_cores", lambda: 3)
    played = []
    for more in ({"threads": 1}, {"threads": 3}, {"max_episode_steps": 99}):
        *_, (_, (rollout,)) = rollouts_of(spec_for(walk, **SMALL | {"num_envs": 150} | more), 2)
        played.append(rollout)
    for other in played[1:]:
        np.testing.assert_equal(other.arrays, played[0].arrays)
        assert other.episodes == played[0].episodes
    assert len({*played[0].observations[0][3].ravel()}) > 140


@pytest.mark.parametrize(
    ("env", "settings"),
    [(walk, {}), (walk, {"algo": "dqn"}), (walk, {"memory": "lstm"}), (push, {"algo": "sac"})],
)
def test_it_is_learned(train, env, settings):
    run = train(env, steps=12_000, **settings)
    assert briskrl.evaluate(run, 50, env=env).mean > -2.5


@pytest.mark.parametrize("algo", ["impala", "dfp", "auto"])
def test_other_algorithms_take_it(train, algo):
    assert train(walk, algo=algo, steps=6000).steps >= 6000


def test_info_gives_sums_and_limits(train):
    ((_, (rollout,)),) = rollouts_of(spec_for(walk, cost_limits={"fuel": 1}, **SMALL), 1)
    costs = rollout.columns[COSTS][..., 0]
    assert (costs[1:] == (rollout.action[:-1, :, 0] != 1) & ~rollout.last[:-1]).all()
    for row, copy_, length, *_, info, _, _, _ in rollout.episodes:
        own = costs[row - length : row + 1, copy_]
        assert info == {"Sum/fuel": own.sum(), "fuel": own[-1]}
    run = train(walk, steps=20_000, cost_limits={"fuel": 2})
    assert column(run, "Info/Sum/fuel")[:20].mean() > 4 and run.summary["keeps_limits"]
    with pytest.raises(briskrl.InputError, match="fuel"):
        train(walk, steps=100, cost_limits={"gas": 1})


def test_a_resumed_run_is_the_unbroken_one():
    settings = {"algo": "ppo", "steps": 6000, "info_sums": ["fuel"]}
    go(walk, "whole", **settings)
    go(walk, "broken", stop_after=2, **settings)
    go(walk, "broken", **settings)
    assert rows("broken", timings=False) == rows("whole", timings=False)
    np.testing.assert_equal(latest("broken")["algorithm"], latest("whole")["algorithm"])


def test_a_race_on_cheap_steps_resumes():
    first = go(push, "run", stop_after=2, steps=10**8)
    again = go(push, "run", stop_after=1, steps=10**8)
    assert again.steps > first.steps and again.summary["race"]["winner"] == "ppo-dynamics"


def test_many_cheap_steps_change_the_recipe():
    few, many, plain = (
        spec_for(env, steps=steps).settings
        for env, steps in ((walk, 10**5), (walk, 10**8), ("CartPole-v1", 10**8))
    )
    assert few.algorithm.epochs == plain.algorithm.epochs > many.algorithm.epochs
    assert few.run.num_envs == plain.run.num_envs < many.run.num_envs


TABLE, LIST = {"a": 1.0}, [1.0, 2.0]


def reads_a_dict(state, action, observation, rng):
    return TABLE["a"], False


def reads_a_list(state, action, observation, rng):
    return LIST[action], False


def misspells(state, action, observation, rng):
    return state["y"], False


def is_unseeded(state, action, observation, rng):
    return np.random.random(), False  # noqa: NPY002


def helper(x):
    return x.nothing


def calls_a_helper(state, action, observation, rng):
    return helper(observation), False


def indexes_by_a_float(state, action, observation, rng):
    return observation[state["x"]], False


@pytest.mark.parametrize(
    ("step", "line", "cause"),
    [
        (reads_a_dict, 'TABLE["a"]', "`TABLE` is a dict"),
        (reads_a_list, "LIST[action]", "`LIST` is a list"),
        (misspells, 'state["y"]', "no field 'y'"),
        (is_unseeded, "np.random", "Draw from `rng`"),
        (calls_a_helper, "x.nothing", "1-D array of float32 has no `nothing`"),
        (indexes_by_a_float, "observation[state", "An index must be an integer"),
    ],
)
def test_what_cannot_compile_gets_its_line_and_cause(step, line, cause):
    with pytest.raises(briskrl.InputError) as caught:
        walk(step=step)
    first, source = str(caught.value).splitlines()
    number = int(re.search(r"test_compiled_env.py, line (\d+)", first)[1])
    assert cause in first and line in source
    assert line in Path(__file__).read_text().splitlines()[number - 1]


def renames(state, observation, rng):
    observation = np.ones(1)  # noqa: F841


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"step": lambda s, a, o, r: 1.0}, r"must return \(reward, terminated\)"),
        ({"step": walk_reset}, r"function of \(state, action, observation, rng\)"),
        ({"reset": renames}, r"line \d+: `reset` assigns to `observation`"),
        ({"state": {"x": 1}}, "must be a structured dtype"),
        ({"state": np.dtype([("x", "U3")])}, "only numbers"),
        ({"observation_space": spaces.Text(3)}, "takes a Box"),
        ({"info": ["gas"]}, "gas"),
        ({"max_episode_steps": 0}, "above 0"),
    ],
)
def test_bad_arguments_are_named(changes, message):
    with pytest.raises(briskrl.InputError, match=message):
        walk(**changes)


SOURCE = """
import numpy as np, briskrl, constants
from gymnasium import spaces

def paid(x):
    return constants.PRICES[x] * {factor}

def reset(state, observation, rng):
    state[0] = 0

def step(state, action, observation, rng):
    state[0] = state[0] + 1 if action else 0
    return paid(state[0]), False

def make():
    kinds = dict(observation_space=spaces.Box(0, 1, (1,)), action_space=spaces.Discrete(2))
    return briskrl.compiled_env(reset, step, state=np.zeros(1, int), **kinds)
"""
PLAY = """
import own
from briskrl.kernels.jit import timing_compilation
with timing_compilation() as seconds:
    env = own.make()
    env.reset()
    print(env.step(1)[1], seconds() > 0)
"""


def write(factor=1, price=1):
    Path("own.py").write_text(SOURCE.format(factor=factor))
    Path("constants.py").write_text(f"import numpy\nPRICES = numpy.full(25, {price})\n")


def test_functions_are_cached_and_any_edit_is_noticed(monkeypatch):
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")
    for edit, printed in (
        ({}, "1.0"),
        ({}, "1.0 False"),
        ({"factor": 2}, "2"),
        ({"price": 3}, "3"),
    ):
        write(**edit)
        assert python(PLAY).startswith(printed)


@pytest.mark.parametrize("words", [["check"], ["train", "--out=run"]])
def test_a_rare_index_out_of_bounds_is_found_before_training(cli, words):
    write()
    status, out, error = cli(*words, "own.py:make")
    assert status and "IndexError" in out + error and "own.py, line 6" in out + error
    assert not Path("run").exists()


def faulty(fault):
    def step(state, action, observation, rng):
        state[0] += 1
        is_late = state[0] > 6000  # and so past the trial
        observation["real"][0] = np.nan if is_late and fault == 0 else 0.0
        observation["choice"] = 7 if is_late and fault == 1 else 0
        return np.inf if is_late and fault == 2 else 1 / (2 - is_late * (fault - 1)), False

    seen = spaces.Dict(real=spaces.Box(0, 1, (1,)), choice=spaces.Discrete(2))
    own = {"reset": lambda s, o, r: None, "step": step, "state": np.zeros(1), "info": ()}
    return walk(**own, observation_space=seen)


@pytest.mark.parametrize(
    ("fault", "message"),
    [*enumerate(["is nan", "outside its space", "reward is inf", "ZeroDivision.*line"])],
)
def test_a_bad_value_in_training_is_named(train, fault, message):
    with pytest.raises(briskrl.RunError, match=rf"environment \d+, step \d+.*{message}"):
        train(partial(faulty, fault), steps=20_000, num_envs=2, eval_episodes=0, epochs=1)
