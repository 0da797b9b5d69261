"""A policy that refuses to play is noticed, and is not the best."""

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

import briskrl
from briskrl.acting.loops import LoopBreaker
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


def never_serves(train, **settings):
    np.savez("waits.npz", observations=np.arange(3), actions=np.zeros(3, int))
    cloned = {"demonstrations": "waits.npz", "cloning_updates": 20, "steps": 0}
    return train(f"{__file__}:Serve", eval_episodes=2, eval_max_steps=300, **cloned | settings)


def test_a_greedy_policy_leaves_a_loop_alike_in_evaluation_and_when_loaded(train):
    assert never_serves(train).summary["best"]["capped"] == [True, True]
    run = never_serves(train, loop_steps=20)
    best, policy, env = run.summary["best"], briskrl.load(run), Serve()
    assert best["scores"] == [-3, -3] and 60 <= best["lengths"][0] < 100
    for act in (policy.act, policy.act, lambda seen: policy.act_batch([seen, 0])[0]):
        (seen, _), actions, is_over = env.reset(), [], False
        policy.reset()
        while not is_over:
            assert policy.probabilities(seen).argmax() == 0
            actions.append(act(seen))
            seen, _, is_over, *_ = env.step(actions[-1])
        assert len(actions) == best["lengths"][0] and not any(actions[:20])


@pytest.mark.parametrize(("period", "is_loop"), [(1, True), (900, True), (1100, False)])
def test_a_loop_is_a_run_of_recent_observations(period, is_loop):
    now = Rollout.empty(PolicySpec(parts=(Part((1,), "float32"),), actions=ActionSpec((3,))), 0, 1)
    loops, taken = LoopBreaker(50), []
    now.mask[:] = [True, False, True]
    for step in range(1300):
        now.observations[0][:], now.episode_step[:], now.action[:] = step % period, step, 0
        loops(now, 0)
        loops(now, 0)  # as a rollout's last row is selected again
        taken.append(now.action.item())
    assert not any(taken[: period + 49])
    assert set(taken) == ({0, 2} if is_loop else {0})


def test_loop_steps_needs_a_discrete_action(train):
    with pytest.raises(briskrl.InputError, match="loop_steps is for one agent with a Discrete"):
        train("Pendulum-v1", loop_steps=10)
