"""Hindsight replay: which goals are drawn, what changes with them, and that it is needed."""

from collections import Counter
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

import briskrl
from briskrl.envs.goals import GoalRewards, GoalTrial
from briskrl.replay.buffer import Window
from briskrl.replay.hindsight import Hindsight
from briskrl.run.plan.layout import Layout
from goal_tasks import Bits, Reach, goal_space
from helpers import collect, column, spec_for

pytestmark = pytest.mark.slow

SPACES = {
    "box": (spaces.Box(0, 99, (2,)), lambda k: np.float32([k, 1])),
    "discrete": (spaces.Discrete(99, start=-1), np.int64),
    "image": (
        spaces.Box(0, 255, (3, 4, 2), np.uint8),
        lambda k: np.arange(k, k + 24, dtype="u1").reshape(3, 4, 2),
    ),
}


class Walk(gymnasium.Env):
    """Achieves 1, 2, 3, 4 and 5, and wants 50. The reward is minus the distance, in no batches."""

    action_space = spaces.Discrete(2)

    def __init__(self, kind):
        space, self.shown = SPACES[kind]
        self.observation_space = goal_space(space)

    def look(self):
        here = self.shown(self.count)
        return {"observation": here, "achieved_goal": here, "desired_goal": self.shown(50)}

    def reset(self, *, seed=None, options=None):
        self.count = 0
        return self.look(), {}

    def step(self, action):
        self.count += 1
        return self.look(), self.count - 50.0, False, self.count == 5, {}

    def compute_reward(self, achieved, desired, info):
        first = np.ravel(achieved)[0]
        assert np.array_equal(achieved, self.shown(first)) and first.dtype == self.shown(0).dtype
        return float(first) - float(np.ravel(desired)[0])


@pytest.mark.parametrize("kind", SPACES)
def test_four_draws_in_five_get_a_later_goal_and_its_reward(kind):
    settings = {"num_envs": 2, "rollout_length": 27, "stack": 2, "reward_scale": 2}
    run_spec = spec_for(Walk, {"kind": kind}, algo="dqn", **settings)
    goals = GoalRewards(GoalTrial(Walk(kind)), run_spec.task.interface, run_spec.task.rules)
    store = run_spec.agent(Layout(1), goals).store
    store.add(collect(run_spec)[0])
    steps, windows, drawn = store.sample(4000, Window(0, 1, 2), 0)

    def read(place, cells):
        stored = steps.observations[place.part][1:].reshape(steps.reward.size, -1)[
            cells, place.span
        ]
        return stored.argmax(1) - 1 if kind == "discrete" else stored[:, 0].astype(int)

    now, after = windows.cells[:, 0], windows.cells[:, 1]
    here, goal = read(goals.achieved, now), read(goals.desired, now)
    assert (here == store.replay.episode_step.take(drawn)).all() and (goal > here).all()
    assert (read(goals.desired, after) == goal).all()
    assert (steps.reward.take(after) == 2 * (here + 1 - goal)).all()
    # The fifth episode is cut off by the write head, after 3 steps.
    is_whole = drawn < 2 * 24
    assert set(goal[~is_whole]) == {1, 2, 3, 50}
    shares = Counter(goal[is_whole & (here == 1)])
    assert set(shares) == {2, 3, 4, 5, 50}
    assert np.array(list(shares.values())) / shares.total() == pytest.approx(0.2, abs=0.05)
    assert (store.replay.reward[1:6] < -80).all()  # the replay itself is left alone


@pytest.mark.parametrize(
    ("env", "algo", "steps"), [(Reach, "sac", 14_000), (Bits, "dqn", 24_000)], ids=["sac", "dqn"]
)
def test_a_sparse_goal_is_reached_with_hindsight_alone(train, env, algo, steps):
    job = {
        "algo": algo,
        "steps": steps,
        "hidden": [64, 64],
        "eval_episodes": 30,
        "minibatch_size": 64,
    }
    run = train(env, **job)
    assert run.summary["best"]["success_rate"] > 0.8
    assert column(run, "Success Rate")[-1] > 0.7 and len(column(run, "Info/is_success"))
    assert train(env, hindsight=False, **job).summary["best"]["success_rate"] < 0.3


class Corridor(gymnasium.Env):
    """The goal ends the episode, unless it `stays`. A leap costs 2, and one into cell 5 crashes.

    Neither happens in an instance's first 16 steps, so the trial sees neither.
    """

    observation_space, action_space = goal_space(spaces.Discrete(99)), spaces.Discrete(2)

    def __init__(self, is_dense=False, stays=False):
        self.is_dense, self.stays, self.played = is_dense, stays, 0

    def look(self):
        return {"observation": self.cell, "achieved_goal": self.cell, "desired_goal": self.goal}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cell, self.goal = 0, int(self.np_random.integers(3, 9))
        return self.look(), {}

    def step(self, action):
        self.cell, self.played = self.cell + 1, self.played + 1
        info = {"leapt": bool(action and self.played > 16)}
        ends = (self.cell == self.goal and not self.stays) or (info["leapt"] and self.cell == 5)
        reward = self.compute_reward(self.cell, self.goal, info)
        return self.look(), reward, ends, self.cell == 9, info

    def compute_reward(self, achieved, desired, info):
        cost = abs(achieved - desired) if self.is_dense else achieved != desired
        return -float(cost) - 2 * info.get("leapt", False)


class Told(Corridor):
    def compute_terminated(self, achieved, desired, info):
        return achieved == desired


class NeedsInfo(Corridor):
    def compute_terminated(self, achieved, desired, info):
        return info["is_success"]


def corridor_store(env, **arguments):
    settings = {"num_envs": 2, "rollout_length": 200, "reward_scale": 3}
    run_spec = spec_for(env, arguments, algo="dqn", **settings)
    goals = GoalRewards(GoalTrial(env(**arguments)), run_spec.task.interface, run_spec.task.rules)
    return run_spec.agent(Layout(1), goals).store, goals, run_spec


@pytest.mark.parametrize(
    ("env", "arguments"),
    [
        (Told, {}),
        (Told, {"stays": True}),  # real steps overrule the method
        (NeedsInfo, {}),
        (Corridor, {}),
        (Corridor, {"is_dense": True}),
        (Corridor, {"stays": True}),
        (Corridor, {"stays": True, "is_dense": True}),
    ],
)
def test_only_the_goals_part_of_a_reward_or_an_ending_changes(env, arguments):
    first, goals, run_spec = corridor_store(env, **arguments)
    rollout = collect(run_spec)[0]
    first.add(rollout)
    store = corridor_store(env, **arguments)[0]  # as if it were resumed
    store.replay.add(rollout)
    store.restore(first.state())
    steps, windows, drawn = store.sample(3000, Window(0, 1, 1), 0)
    after = windows.cells[:, 1]
    cell, goal = (
        steps.observations[place.part].reshape(steps.reward.size, -1)[after, place.span].argmax(1)
        for place in (goals.achieved, goals.desired)
    )
    is_late = drawn // 2 > 24  # by when leaps count
    leapt = steps.action.take(windows.starts) == 1
    cost = abs(cell - goal) if arguments.get("is_dense") else cell != goal
    ends = ((cell == goal) & (not arguments.get("stays"))) | (leapt & (cell == 5))
    assert (steps.reward.take(after) == 3 * (-1.0 * cost - 2 * leapt))[is_late].all()
    assert (steps.terminal.take(after) == ends)[is_late].all()


class Moving(Walk):
    """Each step is judged by the goal that was shown before it, and then the goal moves."""

    def look(self):
        return super().look() | {"desired_goal": self.shown(50 + self.count * (self.count > 4))}


def test_a_goal_that_has_moved_leaves_no_part_of_the_reward_over():
    run_spec = spec_for(Moving, {"kind": "box"}, algo="dqn", num_envs=1, rollout_length=30)
    goals = GoalRewards(GoalTrial(Walk("box")), run_spec.task.interface, run_spec.task.rules)
    hindsight, rollout = Hindsight(goals, share=1), collect(run_spec)[0]
    replay = run_spec.agent(Layout(1), goals).store.replay
    replay.add(rollout)
    window = Window(0, 1, 1)
    steps, _ = hindsight.relabel(
        replay, replay.sample(99, window), window, np.random.default_rng(0)
    )
    achieved, desired = (
        steps.observations[0][1, :, p.span.start] for p in (goals.achieved, goals.desired)
    )
    assert 5 in achieved and (steps.reward[1] == achieved - desired).all()


class Taxed(Reach):
    def step(self, action):
        observation, reward, *rest = super().step(action)
        return observation, reward - 0.5, *rest


def test_hindsight_is_left_off_where_its_rewards_would_be_wrong(capsys):
    briskrl.train(Taxed, algo="sac", steps=50, out="run")
    assert "`step` gave a reward of -1.5, where" in capsys.readouterr().out
    assert "hindsight = false" in Path("run/config.toml").read_text()
    for env in (Taxed, "Pendulum-v1"):
        with pytest.raises(briskrl.InputError, match="hindsight can't be used"):
            briskrl.train(env, algo="sac", settings={"hindsight": True})
