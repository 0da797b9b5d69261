"""Scores come from beneath the wrappers that rescale rewards, or end a game at each life."""

import os

import gymnasium
import numpy as np
import pytest
from gymnasium import wrappers
from gymnasium.vector import AsyncVectorEnv

import briskrl
from batch_tasks import MODES, Clock, batch_of, clocks
from helpers import collect, column, spec_for


class OwnScaler(gymnasium.RewardWrapper):
    def __init__(self, env):
        super().__init__(env)
        self.running_var, self.count = 1.0, 0

    def reward(self, reward):
        self.count += 1
        self.running_var += (9 * reward**2 - self.running_var) / self.count
        return reward / self.running_var**0.5


def normalized():
    """Pays 3 for each of 4 steps: the first wrapper is a part of the task."""
    env = wrappers.TransformReward(Clock(4), lambda reward: 3 * reward)
    return wrappers.TransformReward(wrappers.NormalizeReward(env), lambda reward: min(reward, 2))


def vec_normalized():
    from stable_baselines3.common.vec_env import VecNormalize

    return VecNormalize(clocks("sb3", (12, 12)), norm_obs=False)


FACTORIES = {
    "single": normalized,
    "look-alike": lambda: OwnScaler(Clock(12)),
    "vector": lambda: wrappers.vector.NormalizeReward(clocks(lengths=(12, 12))),
    "vector clip": lambda: wrappers.vector.ClipReward(clocks("SameStep", (12, 12)), 0, 0.5),
    "VecNormalize": vec_normalized,
    "subprocesses": lambda: AsyncVectorEnv([normalized] * 2, context="fork"),
    **{mode: lambda m=mode: batch_of([normalized] * 2, m) for mode in MODES if mode != "torch"},
}


@pytest.mark.parametrize("case", FACTORIES)
def test_it_learns_from_the_wrappers_rewards_and_is_scored_by_the_raw_ones(case):
    if case == "subprocesses" and not hasattr(os, "fork"):
        pytest.skip("needs fork")
    run_spec = spec_for(FACTORIES[case], rollout_length=30)
    episodes = collect(run_spec)[0].episodes
    assert {(e.score, *e.info) for e in episodes} == {(12, "clock")}
    assert all(episode.shaped != 12 for episode in episodes)
    assert run_spec.task.altered_scores is None


@pytest.mark.parametrize("case", ["single", "vector"])
def test_evaluation_is_raw_too(train, caplog, case):
    run = train(FACTORIES[case], steps=300, rollout_length=30)
    assert set(column(run, "Training Reward")) == {12} == {run.summary["best"]["mean"]}
    assert briskrl.evaluate(run, 2, env=FACTORIES[case]).scores == [12, 12]
    assert not caplog.text


@pytest.mark.posix
def test_scores_that_cant_be_had_raw_are_described():
    only = FACTORIES["subprocesses"]()
    assert spec_for(lambda: only).task.altered_scores


class Arcade(gymnasium.Env):
    """Pays 10 a step, and has three lives of 4 steps."""

    observation_space, action_space = Clock.observation_space, Clock.action_space
    ale = property(lambda self: self)

    def lives(self):
        return 3 - self.t // 4

    def reset(self, *, seed=None, options=None):
        self.t = 0
        return np.float32([0]), {}

    def step(self, action):
        self.t += 1
        return np.float32([self.t]), 10.0, self.t == 12, False, {}


class RestartsAtEachLife(gymnasium.Wrapper):
    """As AtariPreprocessing does, with `terminal_on_life_loss`."""

    def step(self, action):
        lives = self.unwrapped.lives()
        seen, reward, _, truncated, info = self.env.step(action)
        return seen, np.sign(reward), self.unwrapped.lives() < lives, truncated, info


def by_lives():
    from stable_baselines3.common.atari_wrappers import ClipRewardEnv, EpisodicLifeEnv

    return ClipRewardEnv(EpisodicLifeEnv(Arcade()))


@pytest.mark.parametrize("mode", ["single", "NextStep", "SameStep", "Disabled", "sb3"])
@pytest.mark.parametrize("make", [by_lives, lambda: RestartsAtEachLife(Arcade())])
def test_an_episode_is_a_whole_game_and_a_lost_life_is_terminal_alone(make, mode):
    factory = make if mode == "single" else lambda: batch_of([make] * 2, mode)
    rollout, _ = collect(spec_for(factory, rollout_length=40))
    assert {episode.score for episode in rollout.episodes} == {120}
    game = slice(rollout.episodes[0].row + 1)
    assert (rollout.terminal[game, 0].sum(), rollout.last[game, 0].sum()) == (3, 1)
    assert rollout.reward.max() == 1


def test_a_game_that_was_cut_is_not_taken_up_by_the_next():
    env = spec_for(by_lives).task.make()
    for steps in (5, 1):
        env.reset()
        for _ in range(steps):
            env.step([0])
    assert env.call(("t", (), {})) == 1


def ale_batch():
    from ale_py.vector_env import AtariVectorEnv

    return AtariVectorEnv("asterix", 1, episodic_life=True, img_height=8, img_width=8)


def pool():
    envpool = pytest.importorskip("envpool")
    options = {"episodic_life": True, "reward_clip": True, "img_height": 8, "img_width": 8}
    return envpool.make_gymnasium("Asterix-v5", num_envs=1, **options)


@pytest.mark.slow
@pytest.mark.parametrize("make", [ale_batch, pool])
def test_the_emulators_own_batches(make):
    """Asterix has three lives, and pays 50 at a time."""
    task = spec_for(make).task
    batch, rng, steps = task.make_batch(), np.random.default_rng(0), []
    batch.reset(0)
    while not (steps and steps[-1].last[0]):
        steps.append(batch.step(np.float32([[rng.integers(9)]])))
    rewards, terminal, _, raw = np.sum(steps, axis=0).ravel()
    assert (raw, terminal, task.altered_scores) == (50 * rewards, 3, None)
    assert rewards > 0
