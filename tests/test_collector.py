"""Time limits, shaping, blanking and stalls are the same for every kind of environment."""

from functools import partial

import gymnasium
import numpy as np
import pytest
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from pettingzoo import ParallelEnv
from pettingzoo.utils import parallel_to_aec

from agent_tasks import Nim, Relay
from batch_tasks import Clock
from helpers import column, rollouts_of, rows, spec_for
from test_resume import go, latest

pytestmark = pytest.mark.slow


class Pair(ParallelEnv):
    """Two agents that each see a clock."""

    metadata, render_mode, possible_agents = {"name": "pair"}, None, ["a", "b"]

    def __init__(self, make):
        self.clock = make()

    def observation_space(self, agent):
        return self.clock.observation_space

    def action_space(self, agent):
        return self.clock.action_space

    def reset(self, seed=None, options=None):
        self.agents = ["a", "b"]
        return tuple(dict.fromkeys("ab", part) for part in self.clock.reset(seed=seed))

    def step(self, actions):
        result = self.clock.step(0)
        self.agents = [] if any(result[2:4]) else self.agents
        return tuple(dict.fromkeys("ab", part) for part in result)


def batch(make, mode):
    return SyncVectorEnv([make] * 4, autoreset_mode=mode)


KINDS = {
    "single": lambda make: make(),
    **{mode.name: partial(batch, mode=mode) for mode in AutoresetMode},
    "parallel": Pair,
    "turns": lambda make: parallel_to_aec(Pair(make)),
}
SMALL = {"rollout_length": 32, "hidden": [8], "workers": 0}


def each_kind(test):
    return pytest.mark.parametrize("kind", KINDS)(test)


def played(kind, make, rounds=3, **settings):
    run_spec = spec_for(lambda: KINDS[kind](make), **SMALL | settings)
    for _, (rollout,) in rollouts_of(run_spec, rounds):
        yield rollout


@each_kind
def test_a_time_limit_ends_episodes_on_their_final_observation(kind):
    turns, episodes = 2 if kind == "turns" else 1, []
    for rollout in played(kind, partial(Clock, 50), max_episode_steps=5 * turns, reward_scale=3):
        cells = rollout.steps()
        seen, age = rollout.observations[0].ravel(), rollout.episode_step.ravel()
        assert (seen[cells] == age[cells]).all() and age[cells].max() == 4
        assert (seen[cells + rollout.width] == age[cells] + 1).all()
        assert (rollout.reward.ravel()[cells + rollout.width] == 3).all()
        assert not rollout.terminal.any()
        episodes += rollout.episodes
    assert {(each.length, each.score, each.shaped) for each in episodes} == {(5 * turns, 5, 15)}


@pytest.mark.parametrize("mode", list(AutoresetMode))
def test_a_batch_whose_copies_are_cut_apart_plays_only_whole_episodes(train, mode):
    def make():
        return SyncVectorEnv([partial(Clock, n) for n in (2, 3, 3, 4, 9, 99)], autoreset_mode=mode)

    run = train(make, steps=600, max_episode_steps=5, eval_episodes=6)
    assert set(column(run, "Episode Length")) == {2, 3, 4, 5}
    assert (column(run, "Episode Length") == column(run, "Training Reward")).all()
    best = run.summary["best"]
    assert best["scores"] == [2, 3, 3, 4, 5, 5] and not any(best["capped"])


@each_kind
def test_frames_are_blanked(kind):
    *_, rollout = played(kind, partial(Clock, 99), blank_frames=0.5)
    cells = rollout.steps()[rollout.episode_step.take(rollout.steps()) > 0]
    assert 0.35 < np.mean(rollout.observations[0].ravel()[cells] == 0) < 0.65


def frozen():
    still = gymnasium.wrappers.TransformObservation(Clock(900), lambda seen: 0 * seen, None)
    return gymnasium.wrappers.TransformReward(still, lambda reward: 0.0)


@each_kind
def test_idle_steps_are_penalised_and_a_stall_is_cut(train, kind):
    *_, rollout = played(kind, frozen, idle_penalty=0.5)
    assert set(rollout.reward.ravel()[rollout.steps() + rollout.width]) == {-0.5}
    run = train(lambda: KINDS[kind](frozen), steps=1, stall_steps=60, eval_episodes=2, **SMALL)
    best = run.summary["best"]
    assert best["stalled"] == best["capped"] == [True] * 2 and max(best["lengths"]) < 130


@pytest.mark.parametrize(
    ("env", "settings"),
    [
        (Nim, {"memory": "lstm", "reward_scale": 2}),
        (Nim, {"algo": "dqn", "heatup_steps": 100, "stack": 2}),
        (partial(Relay, unequal=True), {"blank_frames": 0.2}),
    ],
)
def test_a_game_of_several_agents_resumes_exactly(env, settings):
    settings |= {"num_envs": 3, "rollout_length": 9, "hidden": [8], "steps": 600}
    whole = go(env, "whole", **settings)
    for stop_after in (2, 3, None):
        broken = go(env, "broken", stop_after, **settings)
    assert rows(whole, timings=False) == rows(broken, timings=False)
    np.testing.assert_equal(latest(whole)["policy"], latest(broken)["policy"])
