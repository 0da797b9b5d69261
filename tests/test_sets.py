"""Sets of rows: the kernels, the pointer, and policies at other sizes than they trained on."""

import functools
from pathlib import Path

import gymnasium
import numpy as np
import onnxruntime
import pytest
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st

import briskrl
from briskrl.run.plan.layout import Layout
from helpers import collect, field_for, greedy_score, spec_for
from test_header import compiled, shaken

ROW, BOX = spaces.Box(-9, 9, (2,), np.float32), spaces.Box(0, 1, (1,))


class Pick(gymnasium.Env):
    """Pays 1 for the row nearest to the goal, or for waiting if there is none. Noise is a set."""

    def __init__(self, rows=6, form="masked", actions=None):
        self.rows, self.form = rows, form
        table = spaces.Sequence(ROW, stack=True) if form == "list" else spaces.Box(-9, 9, (rows, 2))
        self.observation_space = spaces.Dict(things=table, goal=spaces.Box(0, 1, (1,)))
        self.observation_space["noise"] = spaces.Sequence(ROW)
        if form == "masked":
            self.observation_space["action_mask"] = spaces.MultiBinary(rows + 1)
        self.action_space = actions or spaces.Discrete(rows + 1)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        rng = self.np_random
        self.real = np.arange(self.rows) < rng.integers(self.rows + 1)
        self.real = self.real if self.form == "list" else rng.permutation(self.real)
        things = np.float32(rng.uniform(0, 1, (self.rows, 2)) * self.real[:, None])
        self.seen = {
            "things": things[self.real] if self.form == "list" else things,
            "goal": np.float32(rng.integers(2, size=1)),
            "noise": tuple(np.float32(rng.normal(size=(rng.integers(4), 2)))),
        }
        if self.form == "masked":
            self.seen["action_mask"] = np.int8([*self.real, 1])
        gaps = np.where(self.real, abs(things[:, 0] - self.seen["goal"]), 9)
        self.answer = np.argmin([*gaps, 5])
        return self.seen, {}

    def step(self, action):
        if np.ndim(action):
            return self.seen, -abs(action[0] - self.real.mean()), True, False, {}
        return self.seen, float(action == self.answer), True, False, {}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("algo", "arguments", "settings"),
    [
        ("ppo", {"rows": 90}, {"epochs": 1}),
        ("ppo", {"rows": 40}, {"epochs": 1, "attention": True}),
        ("dqn", {}, {"layer_norm": True, "heatup_steps": 0}),
        (
            "sac",
            {"form": "list", "actions": BOX},
            {"heatup_steps": 0, "learn_while_acting": False},
        ),
    ],
)
def test_the_kernels_equal_autograd(algo, arguments, settings):
    sizes = {"num_envs": 4, "rollout_length": 40, "learning_rate": 1e-5, "hidden": [20, 16]}
    run_spec = spec_for(Pick, arguments, algo=algo, entities="things", **sizes | settings)
    (rollout, _), results = collect(run_spec), []
    for engine in ("compiled", "torch"):
        agent = run_spec.agent(Layout(1, engine))
        if agent.store:
            agent.store.add(rollout)
        signals = [agent.learn(rollout, 0) for _ in range(2)]
        results.append((np.concatenate(signals), agent.state()["engine"]["moments"]))
    assert len(results[0][0])
    for ours, theirs in zip(*results, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=2e-3, atol=1e-5)


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    @functools.cache
    def run(form, algo="ppo", steps=16_000, attention=True):
        options = {"out": tmp_path_factory.mktemp("sets") / "run", "quiet": True, "algo": algo}
        settings = {"entities": "things", "hidden": [32], "workers": 0, "attention": attention}
        return briskrl.train(
            Pick, env_args={"form": form}, steps=steps, settings=settings, **options
        )

    return run


@pytest.mark.slow
@pytest.mark.parametrize(("form", "algo"), [("masked", "ppo"), ("list", "dqn")])
def test_it_learns_and_plays_at_any_size(trained, form, algo):
    run = trained(form, algo) if algo == "ppo" else trained(form, algo, attention=False)
    assert greedy_score(run, Pick(6, form)) > 0.8
    for rows in (3, 12):
        assert briskrl.evaluate(run, 60, env=Pick, env_args={"rows": rows}).mean > 0.65
    policy, shown = briskrl.load(run), [Pick(9, form).reset(seed=k)[0] for k in range(8)]
    shown = [each for each in shown if each["things"].any()]
    assert policy.act_batch(shown).tolist() == [policy.act(each) for each in shown]
    with pytest.raises(briskrl.InputError, match="limit for a set is 4,096"):
        policy.act(Pick(5000, "masked").reset(seed=0)[0])


@pytest.mark.slow
@pytest.mark.parametrize("attention", [False, True])
@given(seed=st.integers(0, 10**6), padding=st.integers(0, 300))
def test_order_and_padding_change_no_probability(trained, attention, seed, padding):
    run = trained("masked", "ppo") if attention else trained("masked", "ppo", 2000, False)
    policy, (seen, _) = briskrl.load(run), Pick().reset(seed=seed)
    order = np.random.default_rng(seed).permutation(6 + padding)
    things = np.pad(seen["things"], ((0, padding), (0, 0)))[order]
    other = {"things": things, "action_mask": np.ones(7 + padding), "noise": seen["noise"][::-1]}
    before, after = policy.probabilities(seen), policy.probabilities(seen | other)
    np.testing.assert_allclose(
        after, [*np.pad(before[:6], (0, padding))[order], before[6]], atol=1e-5
    )


@pytest.mark.slow
def test_it_is_fine_tuned_at_another_size_and_resumes(trained):
    options = {"init_from": trained("masked", "ppo"), "env_args": {"rows": 9}, "quiet": True}
    briskrl.train(Pick, steps=1000, **options)
    run = briskrl.train(Pick, steps=3000, **options)
    assert run.summary["resumed_at"] and greedy_score(run, Pick(9)) > 0.65


def table(rows, columns):
    return np.pad(np.reshape(rows, (-1, columns)), ((0, 1), (0, 0))).astype(np.float32)


@pytest.mark.slow
@pytest.mark.parametrize("attention", [False, True])
@pytest.mark.parametrize("actions", [None, BOX])
def test_exports_take_any_size(train, actions, attention):
    arguments = {"form": "padded" if actions else "masked", "actions": actions}
    settings = {"entities": "things", "attention": attention, "eval_episodes": 0}
    run = shaken(train(Pick, env_args=arguments, steps=64, **settings))
    policy, session = briskrl.load(run), onnxruntime.InferenceSession(briskrl.export(run, "p.onnx"))
    briskrl.export(run, "policy.h", name="brain")
    library = compiled("void resize(int set, int rows) { brain_set_rows(&state, set, rows); }\n")
    for seed in range(40):
        env = Pick(1 + seed % 9, **arguments)
        seen, _ = env.reset(seed=seed)
        action, seen = policy.act(seen), seen | {"noise": table(seen["noise"], 2)}
        (exported,) = session.run(None, {f"observation.{k}": v[None] for k, v in seen.items()})
        library.reset(), library.resize(0, len(seen["noise"])), library.resize(1, env.rows)
        flat = np.concatenate([np.float32(seen[key]).ravel() for key in env.observation_space])
        result, mask = (
            np.zeros(1, np.float32 if actions else np.intc),
            np.uint8(seen.get("action_mask", 1)),
        )
        assert library.act(flat.ctypes, result.ctypes, np.atleast_1d(mask).ctypes) == 0
        assert exported.item() == pytest.approx(action.item(), abs=1e-5) == result.item()


class Road(gymnasium.Env):
    """As highway-env: a table with as many rows as there are manoeuvres."""

    observation_space, action_space = spaces.Box(-1, 1, (5, 5)), spaces.Discrete(5)

    def reset(self, *, seed=None, options=None):
        return np.ones((5, 5), np.float32), {}

    def step(self, action):
        return np.ones((5, 5), np.float32), float(action), True, False, {}


@pytest.mark.slow
def test_set_networks_race_a_plain_one_on_the_same_environments(train):
    run = train(Road, algo="auto", steps=60_000, hidden=[16])
    played = {each["name"] for each in run.summary["race"]["candidates"] if each["steps"]}
    assert played >= {"ppo", "ppo-pointer", "ppo-pooled"}
    assert briskrl.evaluate(run, env=Road).mean == 4


def test_check_picks_only_rows_that_are_there(cli):
    status, said, _ = cli("check", f"{Path(__file__).parent.parent}/examples/triage.py:Triage")
    assert status == 0 and "the rows of observation count as legal" in said


def test_sets_are_found_by_themselves():
    names = [each.entry.name for each in field_for(Road)]
    assert names[:4] == ["ppo", "ppo-pointer", "ppo-pooled", "dqn"]
    assert not any(each.run_spec.policy.sets for each in field_for(Road, entities="none"))
    for rows, attends in ((6, True), (65, False)):
        (only,) = field_for(functools.partial(Pick, rows), entities="things")
        assert only.run_spec.policy.attention == attends
    spec = spec_for(Pick, {"form": "list"}).policy
    assert (spec.sets.pointer, [each.rows for each in spec.sets.each]) == (1, [64, 6])
    assert (
        spec_for(Pick, {"form": "list", "actions": spaces.Discrete(2)}).policy.sets.pointer is None
    )
    for settings, message in (({"stack": 2}, "with stack"), ({"entities": "goal"}, "no 2-D Box")):
        with pytest.raises(briskrl.InputError, match=message):
            spec_for(Pick, **settings)
    with pytest.raises(briskrl.InputError, match="attention is among the rows of a set"):
        spec_for("CartPole-v1", attention=True)


@pytest.mark.slow
@pytest.mark.parametrize("form", ["masked", "list"])
def test_a_held_out_environment_may_have_more_rows(form):
    larger = {"form": form, "rows": 11}
    options = {"env_args": {"form": form}, "eval_env_args": larger, "steps": 6000, "quiet": True}
    run = briskrl.train(Pick, settings={"entities": "things"}, out="run", **options)
    fresh = briskrl.evaluate(run, 300, env=Pick, env_args=larger).mean
    assert fresh > 0.7
    assert run.summary["best"]["mean"] == pytest.approx(fresh, abs=0.25)
