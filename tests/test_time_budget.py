"""`--seconds` plans the schedules."""

import time
import tomllib
from contextlib import nullcontext
from functools import partial

import numba
import numpy as np
import pytest

import briskrl
from briskrl import Progress
from briskrl.kernels.jit import timing_compilation
from briskrl.run.display import Display
from briskrl.run.train.clock import Clock
from briskrl.settings.schema import Limits, RunSettings
from helpers import column
from tasks import Counter

JOB = {
    "learning_rate_floor": 0.1,
    "num_envs": 4,
    "rollout_length": 8,
    "workers": 0,
    "eval_episodes": 0,
    "learning_rate": 1e-3,
}


@pytest.fixture
def tick(monkeypatch):
    """A callback that makes each round take a second, and is all that moves the clock."""
    now = [0.0]
    monkeypatch.setattr(
        "briskrl.run.train.clock.perf_counter", lambda: now.append(0) or now[0] + len(now) * 1e-9
    )
    monkeypatch.setattr("briskrl.commands.train.Clock", lambda started, compiling: Clock(now[0]))
    return lambda progress: now.__setitem__(0, now[0] + 1)


def test_the_horizon_is_where_the_pace_leads():
    timed = RunSettings(env="", horizon=None, horizon_seconds=62)
    assert timed.horizon_at(steps=1000, seconds=12, start_up=2) == 6000
    assert timed.horizon_at(steps=1000, seconds=122, start_up=2) == 500
    assert RunSettings(env="", horizon=900, horizon_seconds=62).horizon_at(100, 3, 2) == 900


@pytest.mark.slow
@pytest.mark.parametrize("algo", ["ppo", "a3c"])
def test_the_rate_reaches_its_floor_when_the_time_ends(train, tick, algo):
    rates = column(train(Counter, algo=algo, seconds=40, callback=tick, **JOB), "Learning Rate/Min")
    assert (np.diff(rates) < 0).all()
    assert rates[len(rates) // 2] == pytest.approx(0.55e-3, rel=0.1) and rates[-1] < 0.16e-3


def test_epsilon_falls_over_its_share_of_the_time(train, tick):
    exploring = {"heatup_steps": 0, "epsilon_fraction": 0.5, "epsilon_end": 0}
    run = train(Counter, algo="dqn", seconds=40, callback=tick, **exploring, **JOB)
    assert (column(run, "Epsilon") > 0).mean() == pytest.approx(0.5, abs=0.06)


@pytest.mark.slow
def test_a_resumed_run_keeps_to_its_time(tick, capsys):
    def go(seconds, until):
        def callback(progress):
            tick(progress)
            return progress.seconds < until

        job = {"algo": "ppo", "out": "run", "settings": JOB, "callback": callback}
        return briskrl.train(Counter, seconds=seconds, **job)

    assert column(go(40, 20), "Learning Rate/Min")[-1] == pytest.approx(0.55e-3, rel=0.1)
    rates = column(go(40, 99), "Learning Rate/Min")
    assert (np.diff(rates) < 0).all() and rates[-1] < 0.16e-3
    assert column(go(50, 99), "Learning Rate/Min")[-1] == pytest.approx(0.1e-3)
    assert "horizon of 40 s, and stay at their floors" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("limits", "has_steps", "seconds"),
    [({}, False, 0.1), ({"target": 9}, False, 0.1), ({"steps": 99}, True, "none")],
)
def test_other_limits_keep_a_horizon_in_steps(train, limits, has_steps, seconds):
    run = train(Counter, seconds=0.1, **limits, **JOB)
    saved = tomllib.loads((run.path / "config.toml").read_text())
    assert (saved["horizon"] != "none", saved["horizon_seconds"]) == (has_steps, seconds)


def test_compiling_counts_as_start_up(tick):
    compiled = []
    clock = Clock(0.0, lambda: sum(compiled))
    tick(None)
    compiled.append(0.75)
    clock.charge("learning")
    tick(None)
    clock.charge("learning")
    assert clock.spent["start-up"] == pytest.approx(0.75)
    assert clock.spent["learning"] == pytest.approx(1.25)


def test_compiling_is_timed():
    with timing_compilation() as compiling:
        assert compiling() == 0
        numba.njit(lambda x: x + 1)(1)
        assert compiling() > 0


def test_compiling_does_not_count_against_the_budget(train, monkeypatch):
    started = time.perf_counter()
    slow = partial(nullcontext, lambda: min(time.perf_counter() - started, 0.5))
    monkeypatch.setattr("briskrl.commands.train.timing_compilation", slow)
    summary = train(Counter, seconds=0.1).summary
    assert summary["compiling_seconds"] > 0.4 and summary["updates"]
    assert summary["seconds"] - summary["compiling_seconds"] >= 0.1


def test_the_time_left_leaves_out_compiling(capsys):
    display, limits = Display(quiet=False), Limits(steps=3000)
    display.update(Progress(1000, 2.0, 0, 0, None, None), 1.0, limits, 3000)
    display.update(Progress(2000, 63.0, 0, 0, None, None), 61.0, limits, 3000)
    assert "0:00:01 left" in capsys.readouterr().out
