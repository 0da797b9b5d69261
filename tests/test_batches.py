"""Batched environments: each library and reset mode gives the same record."""

import sys

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete
from gymnasium.wrappers.vector import RecordEpisodeStatistics

import batch_tasks
import briskrl
import tasks
from batch_tasks import MODES, Broken, Clock, batch_of, clocks
from briskrl.algorithms.returns import gae
from briskrl.envs.task import EnvSettings
from helpers import collect, column, greedy_score, rollouts_of, spec_for


@pytest.mark.parametrize("mode", MODES)
def test_returns_by_hand(mode):
    """With gamma 0.5 and a value of 10 a step, the time limit after 3 steps is worth 30."""
    r, _ = collect(spec_for(clocks, {"mode": mode}, rollout_length=8))
    value, advantage = 10 * r.observations[0][:, :, 0], np.empty_like(r.value)
    gae(r.reward, value, r.last, r.terminal, 0.5, 1.0, advantage)
    returns, is_step = value + advantage, ~r.last
    assert returns[is_step[:, 0], 0][:4].tolist() == [1.5, 1, 1.5, 1]
    assert returns[is_step[:, 1], 1][:3].tolist() == [5.5, 9, 16]
    found = [(e.env, e.length, e.score, e.info["clock"]) for e in r.episodes[:3]]
    assert found == [(0, 2, 2, 2), (1, 3, 3, 3), (0, 2, 2, 2)]


@pytest.mark.parametrize("mode", MODES[:3])
@pytest.mark.parametrize("length", [1, 2, 5])
def test_a_replay_gets_every_step_once_whatever_the_rollouts_length(mode, length):
    lengths = (1, 2, 7)
    run_spec = spec_for(
        clocks, {"mode": mode, "lengths": lengths}, algo="dqn", rollout_length=length, stack=2
    )
    replay, steps = None, 0
    for agent, (rollout,) in rollouts_of(run_spec, rounds=40):
        replay, steps = agent.store.replay, steps + len(rollout.steps())
        replay.add(rollout)
    assert replay.steps == steps > 30
    for b, n in enumerate(lengths):
        rows = replay.written[b]
        ages = np.arange(rows) % (n + 1)
        assert replay.observations[0][:rows, b, 0].tolist() == ages.tolist()
        assert replay.last[:rows, b].tolist() == (ages == n).tolist()
        assert replay.terminal[:rows, b].tolist() == ((ages == n) & (n == 2)).tolist()


def test_a_lost_final_observation_is_said_once(train, caplog):
    train(clocks, env_args={"mode": "lost"}, steps=300, rollout_length=16)
    assert caplog.text.count("no final observation") == 1


class Coins(gymnasium.Env):
    """Never pays, and ends at random. It shows its step or, if `is_blind`, only noise."""

    observation_space, action_space = Box(0, 1000, (1,)), Discrete(2)

    def __init__(self, is_blind=False):
        self.is_blind = is_blind

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t, self.length = -1, self.np_random.integers(3, 9)
        return self.step(0)[0], {}

    def step(self, action):
        self.t += 1
        seen = np.float32([self.np_random.random() if self.is_blind else self.t])
        return seen, 0.0, self.t >= self.length, False, {}


@pytest.mark.parametrize("mode", ["NextStep", "SameStep"])
@pytest.mark.parametrize("make", [lambda: Clock(4), Coins, lambda: gymnasium.make("CartPole-v1")])
def test_a_reset_mode_that_is_not_declared_is_found(make, mode):
    assert spec_for(lambda: batch_of([make] * 4, f"unsaid {mode}")).task.reset_mode.value == mode


def test_a_reset_mode_that_play_doesnt_show_is_said_to_be_a_guess(caplog):
    collect(spec_for(lambda: batch_of([lambda: Coins(is_blind=True)] * 4, "unsaid NextStep")))
    assert caplog.text.count("taken to be AutoresetMode.NEXT_STEP") == 1


def test_a_batch_that_never_resets_is_refused():
    class Stuck(Broken):
        metadata = {}

        def __init__(self):
            self.fault, self.t = None, 0

        def step(self, actions):
            self.t += 1
            seen, rewards, ends, *rest = super().step(actions)
            return seen, rewards, ends | (self.t > 3), *rest

    with pytest.raises(briskrl.InputError, match="never resets"):
        spec_for(Stuck)


@pytest.mark.parametrize("mode", ["list NextStep", "list SameStep", "sb3"])
def test_masks_are_read_from_a_list_of_infos(mode):
    rollout, _ = collect(spec_for(lambda: batch_of([tasks.Masked] * 3, mode), rollout_length=32))
    acts = ~rollout.last
    assert (rollout.mask[acts] == rollout.observations[0][acts]).all()
    assert not rollout.mask[acts].all()


@pytest.mark.parametrize("base", ["gymnasium", "stable_baselines3"])
def test_supersuits_batches_keep_their_time_limits(base):
    supersuit = pytest.importorskip("supersuit")
    from mpe2 import simple_spread_v4

    def make():
        game = supersuit.pettingzoo_env_to_vec_env_v1(simple_spread_v4.parallel_env(max_cycles=4))
        return supersuit.concat_vec_envs_v1(game, 2, base_class=base)

    first, second = (collect(spec_for(make, rollout_length=12))[0] for _ in range(2))
    assert {episode.length for episode in first.episodes} == {4}
    assert not first.terminal.any()
    assert (first.observations[0] == second.observations[0]).all()


@pytest.mark.slow
def test_a_seed_reaches_envpool():
    envpool = pytest.importorskip("envpool")

    def make():
        return RecordEpisodeStatistics(envpool.make_gymnasium("CartPole-v1", num_envs=4))

    def starts(seed):
        batch = task.make_batch()
        batch.reset(seed)
        return batch.shown[0].tolist()

    task = spec_for(make).task
    assert starts(1) == starts(1) != starts(2)
    first, second = (collect(spec_for(make, seed=seed))[0].observations[0][0] for seed in (0, 1))
    assert (first != second).all()


def test_no_python_runs_for_each_copy():
    def lines_run(width):
        run_spec = spec_for(lambda: gymnasium.make_vec("CartPole-v1", width), rollout_length=4)
        rounds, count = rollouts_of(run_spec, rounds=2), [0]
        next(rounds)

        def trace(frame, event, argument):
            count[0] += 1
            return trace

        sys.settrace(trace)
        try:
            _, (rollout,) = next(rounds)
        finally:
            sys.settrace(None)
        return count[0] - 20 * len(rollout.episodes)

    assert lines_run(250) < lines_run(10) + 200


@pytest.mark.slow
@pytest.mark.parametrize(
    ("mode", "algo"), [("SameStep", "dqn"), ("sb3", "ppo"), ("Disabled", "impala")]
)
def test_it_learns_with_masks(train, mode, algo):
    run = train(lambda: batch_of([tasks.Masked] * 8, mode), algo=algo, steps=12_000)
    assert greedy_score(run, tasks.Masked()) > 0.9


def test_memory_and_mixed_spaces_on_a_batch(train):
    run = train(lambda: batch_of([tasks.Shop] * 4, "SameStep"), steps=600, memory="lstm")
    assert briskrl.evaluate(run, 3, env=tasks.Shop).lengths


@pytest.mark.slow
@pytest.mark.dependencies
def test_envpool_learns_and_resumes(cli, tmp_path):
    pytest.importorskip("envpool")
    env = ("envpool:make_gymnasium", "--env-arg=task_id=CartPole-v1", "--env-arg=num_envs=32")
    assert cli("train", *env, "--steps", 20_000, "--out", "run")[0] == 0
    status, out, _ = cli("train", *env, "--steps", 40_000, "--out", "run")
    assert status == 0
    assert "start afresh" in out
    assert column("run", "Training Reward")[-20:].mean() > 100
    assert np.all(np.diff(column("run", "Total steps")) >= 0)
    assert briskrl.evaluate("run", 40, env=env[0]).mean > 100
    status, _, err = cli("train", *env, "--env-arg=batch_size=8", "--out", "other")
    assert (status, "asynchronous pool" in err) == (2, True)


@pytest.mark.slow
def test_the_only_batch_is_borrowed_for_evaluation(train):
    only = clocks("SameStep", (4, 6))
    run = train(lambda: only, steps=600, rollout_length=16, eval_every=100)
    assert set(column(run, "Episode Length")) == {4, 6}
    assert run.summary["best"]["mean"] == 5


def test_a_callback_reaches_each_copy(train):
    seen = []
    train(clocks, steps=50, callback=lambda progress: seen.append(progress.call("length")))
    assert seen[0] == [2, 3]


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("old", "returned 4 values"),
        ("rows", "2 observations for 3"),
        ("scalar", "one number for each of the 3"),
        ("nan", "reward of environment 1 is nan"),
        ("nan ending", "`terminated` of environment 1 is nan"),
        ("at once", "AutoresetMode.SAME_STEP"),
        ("mode", "autoreset_mode"),
    ],
)
def test_a_breach_gets_one_message(train, cli, tmp_path, fault, message):
    with pytest.raises(briskrl.InputError, match=message):
        train(Broken, env_args={"fault": fault}, steps=100)
    assert not list(tmp_path.iterdir())
    status, out, err = cli("check", f"{batch_tasks.__file__}:Broken", f"--env-arg=fault={fault}")
    assert status
    assert message in out + err


@pytest.mark.parametrize("setting", [{"num_envs": 3}, {"algo": "dfp"}])
def test_what_cant_work_is_refused_by_name(train, setting):
    ((key, value),) = setting.items()
    with pytest.raises(briskrl.InputError, match=value if key == "algo" else key):
        train(clocks, steps=10, **setting)


def test_check_takes_a_batch(cli):
    status, out, _ = cli("check", f"{batch_tasks.__file__}:clocks", "--env-arg=mode=Disabled")
    assert (status, "A batch of 2" in out, "mean score 2.00" in out) == (0, True, True)


def test_shaping_a_batch_equals_shaping_each():
    rules = EnvSettings(reward_scale=2, reward_clip=3, reward_squash="soft_asymmetric")
    rewards = np.linspace(-9, 9, 13)
    assert rules.shape_all(rewards) == pytest.approx([*map(rules.shape, rewards)])
