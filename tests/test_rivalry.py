"""Self-play only on evidence, and a score for each side."""

import numpy as np
import pytest

import briskrl
from agent_tasks import Nim, Relay
from briskrl.envs.rivalry import compete
from helpers import spec_for

rng = np.random.default_rng(0)
WINS = rng.choice([-1.0, 1.0], (40, 1))


@pytest.mark.parametrize(
    ("returns", "is_competitive"),
    [
        (WINS * [1, -1], True),
        (WINS * [1, 1, -1, -1] + 5, True),
        (WINS[:5] * [1, -1], False),  # too few games to tell
        (WINS * [1, 1], False),
        (np.zeros((40, 2)), False),
        (rng.choice([-1.0, 1.0], (1, 1000)), False),
        (rng.choice([-1.0, 1.0], (40, 1000)), False),
        (rng.random((400, 2)) < 0.04, False),  # each is paid seldom, and so seldom with the other
    ],
)
def test_sides_compete_if_their_returns_cancel(returns, is_competitive):
    assert compete(returns.astype(float)) == is_competitive


class Unpaid(Nim):
    """Pays nothing in its first games. Then the last to move wins, alone or for both."""

    def __init__(self, shared):
        self.shared, self.games = shared, 0

    def reset(self, seed=None, options=None):
        super().reset()
        self.games += 1

    def _accumulate_rewards(self):
        self.rewards = {
            agent: (abs(reward) if self.shared else reward) * (self.games > 120)
            for agent, reward in self.rewards.items()
        }
        super()._accumulate_rewards()


@pytest.mark.slow
@pytest.mark.parametrize("shared", [True, False])
def test_a_game_turns_to_self_play_when_training_shows_a_loser(shared):
    assert not spec_for(Unpaid, {"shared": shared}).settings.agents.self_play
    job = {"env_args": {"shared": shared}, "steps": 2500, "out": "run", "quiet": True}
    job["settings"] = {"num_envs": 2, "rollout_length": 64, "workers": 0}
    run = briskrl.train(Unpaid, **job)
    assert run.stopped_by == "steps" and ("wins" in run.summary["best"]) != shared
    assert briskrl.train(Unpaid, **job).seconds == run.seconds


@pytest.mark.slow
def test_agents_that_score_differently_each_get_a_score(train):
    run = train(Relay, steps=3000)
    assert run.summary["best"]["sides"].keys() == {"early", "late"}
    assert "early: " in run.summary["final_score_basis"]
    assert briskrl.evaluate(run, env=Relay).details["sides"]["late"] > 2
