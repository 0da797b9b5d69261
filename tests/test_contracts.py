"""Environments that bend their library's contract, and what is said about those that break it."""

from contextlib import closing
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from pettingzoo import ParallelEnv

import briskrl
from agent_tasks import Script
from briskrl.envs.probe import EnvProbe
from briskrl.storage import checkpoints
from helpers import rollouts_of, spec_for


class Deathmatch(ParallelEnv):
    """Pays each agent 1 on each of 6 steps. `falls` are terminated on step 2, and play on."""

    metadata = {"name": "deathmatch"}
    possible_agents = ["x", "y"]

    def __init__(self, falls="", flag=True, empties=True, moves=None):
        self.falls, self.flag, self.empties, self.moves = falls, flag, empties, moves

    def observation_space(self, agent):
        return spaces.Discrete(9)

    def action_space(self, agent):
        return self.moves if self.moves and agent == "y" else spaces.Discrete(2)

    def reset(self, seed=None, options=None):
        self.agents, self.t = ["x", "y"], 0
        return dict.fromkeys("xy", 0), {}

    def step(self, actions):
        assert set(actions) == {"x", "y"}
        self.t += 1
        ends = {a: self.t >= 6 or (self.t == 2 and a in self.falls and self.flag) for a in "xy"}
        if self.t >= 6 and self.empties:
            self.agents = []
        seen, rewards, cuts = (dict.fromkeys("xy", value) for value in (self.t, 1, False))
        return seen, rewards, ends, cuts, {}


def first_rollout(env, arguments, **settings):
    run_spec = spec_for(env, arguments, num_envs=1, rollout_length=30, self_play=False, **settings)
    ((_, (rollout,)),) = rollouts_of(run_spec, rounds=1)
    return rollout


@pytest.mark.parametrize("falls", ["y", "xy"])
def test_an_agent_that_stays_in_agents_starts_a_new_trajectory(falls):
    rollout = first_rollout(Deathmatch, {"falls": falls})
    assert {(e.length, e.score) for e in rollout.episodes} == {(6, 6)}
    assert rollout.episode_step[:8, 1].tolist() == [0, 1, 2, 0, 1, 2, 3, 4]
    assert np.flatnonzero(rollout.terminal[:8, 1]).tolist() == [2, 7]
    cut = first_rollout(Deathmatch, {"falls": falls}, max_episode_steps=2)
    assert {(e.length, e.score) for e in cut.episodes} == {(2, 2)}


def test_a_game_that_never_empties_agents_still_ends():
    episodes = first_rollout(Deathmatch, {"empties": False}).episodes
    assert {e.score for e in episodes} == {6} == {e.length for e in episodes[1:]}


def test_an_ending_that_is_nan_is_refused_by_name():
    with pytest.raises(briskrl.InputError, match="`terminations` has nan for y"):
        spec_for(Deathmatch, {"falls": "y", "flag": np.nan})


class Forgetful(Script):
    def __init__(self, forgets):
        super().__init__()
        self.forgets = forgets

    def step(self, action):
        mover = self.agent_selection
        before = self._cumulative_rewards[mover]
        super().step(action)
        if self.forgets == "clearing" and action is not None:
            self._cumulative_rewards[mover] += before

    def _accumulate_rewards(self):
        if self.forgets != "accumulating":
            super()._accumulate_rewards()


def test_a_reward_that_is_never_cleared_counts_once():
    right, found = first_rollout(Script, {}), first_rollout(Forgetful, {"forgets": "clearing"})
    assert (found.reward == right.reward).all()
    assert found.episodes[0].score == right.episodes[0].score


@pytest.mark.parametrize("forgets", ["clearing", "accumulating"])
def test_check_holds_last_against_the_sum_of_rewards(cli, forgets):
    status, out, _ = cli("check", f"{__file__}:Forgetful", f"--env-arg=forgets={forgets}")
    assert status == 1 and "disagrees with the sum of `rewards`" in out


def test_any_text_can_be_a_key_in_a_checkpoint():
    state = {
        "seats": {"$array": "x", "entries": {"$array": None, "entries": {}}},
        "a/b": {"c": np.zeros(1)},
        "a": {"b/c": np.ones(1), "\udc80": np.ones(1), "$array": np.ones(1)},
    }
    checkpoints.write(Path("state"), state)
    assert checkpoints.read(Path("state")) == state


class Strict(gymnasium.Env):
    """Only one of its actions is legal."""

    observation_space, action_space = spaces.Discrete(1), spaces.Discrete(50)

    def __init__(self, has_mask=True, observation_space=None):
        self.info = {"action_mask": np.arange(50) == 7} if has_mask else {}
        self.observation_space = observation_space or self.observation_space

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return 0, {key: mask.copy() for key, mask in self.info.items()}

    def step(self, action):
        if action != 7:
            raise ValueError("forbidden move")
        return 0, 1.0, True, False, {}


@pytest.mark.slow
def test_check_doesnt_blame_an_environment_for_its_own_illegal_action(cli):
    status, out, _ = cli("check", f"{__file__}:Strict")
    assert status == 0 and "forbidden" not in out
    assert "`check` chose" in cli("check", f"{__file__}:Strict", "--env-arg=has_mask=false")[1]


@pytest.mark.parametrize(
    ("env", "arguments", "message"),
    [
        (
            Deathmatch,
            {"moves": spaces.Text(3)},
            r"for y, the action space is a Text\(1, 3.*Discrete",
        ),
        (Strict, {"observation_space": (4,)}, "is a tuple, and must be from .*Box, Discrete"),
        (
            Strict,
            {"observation_space": spaces.Dict(cards=spaces.Sequence(spaces.Discrete(5)))},
            r"observation\['cards'\] is a Sequence\(Discrete\(5\).*These work: Box",
        ),
    ],
)
def test_a_refused_space_is_named_with_those_that_work(env, arguments, message):
    with pytest.raises(briskrl.InputError, match=message), closing(EnvProbe(env, arguments)) as p:
        assert p.traits
