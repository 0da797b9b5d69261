"""Gymnasium-Robotics, whose Fetch tasks work with only some versions of MuJoCo."""

import pytest


@pytest.mark.slow
@pytest.mark.dependencies
def test_fetch_trains(train):
    run = train("gymnasium_robotics:FetchReach-v4", algo="sac", steps=60, eval_episodes=0)
    assert run.stopped_by == "steps"
