"""A policy that refuses to play is noticed, and is not the best."""

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

import briskrl
from briskrl.acting.rules import StallWatch
from briskrl.core.rollout import Rollout
from briskrl.core.specs import ActionSpec, Part, PolicySpec


class Serve(gymnasium.Env):
    """Nothing happens until action 1 serves, which loses a point. A game is 3 points."""

    observation_space = spaces.Discrete(4)
    action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.lost = 0
        return 0, {}

    def step(self, action):
        self.lost += int(action)
        return self.lost, -float(action), self.lost == 3, False, {}


@pytest.mark.slow
def test_where_idling_is_penalised_a_stall_is_cut_reported_and_not_the_best(train, cli):
    penalised = {"stall_steps": 500, "idle_penalty": 1e-4}
    np.savez("serves.npz", observations=np.arange(3), actions=np.ones(3, int))
    start = {"demonstrations": "serves.npz", "cloning_updates": 20, "epsilon_start": 1}
    start |= {"learning_rate": 5e-3, "warmup_steps": 0, "gamma": 0.9}
    run = train(f"{__file__}:Serve", algo="dqn", steps=5000, eval_episodes=2, **penalised | start)
    assert run.summary["best"]["mean"] == -3  # and not the latest policy's 0
    result = briskrl.evaluate(run, 2, env=Serve, checkpoint="latest")
    assert (result.scores, result.details["stalled"]) == ([0, 0], [True, True])
    assert max(result.lengths) < 600
    out = cli("eval", run.path, "--env", f"{__file__}:Serve", "--checkpoint", "latest")[1]
    assert "10 of 10 episodes stalled" in out


def test_new_sights_or_rewards_are_no_stall():
    now = Rollout.empty(PolicySpec(parts=(Part((1,), "float32"),), actions=ActionSpec((2,))), 0, 1)

    def stalls(seen, reward):
        watch, found = StallWatch(100), []
        for step in range(400):
            now.observations[0][:] = seen(step)
            now.reward[:] = reward(step)
            found.append(watch.has_stalled(now, 0, 0))
        return np.any(found)

    assert stalls(lambda step: step % 7, lambda step: 0)
    assert not stalls(lambda step: step // 50, lambda step: 0)
    assert not stalls(lambda step: 0, lambda step: step % 90 == 0)
