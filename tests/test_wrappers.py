"""`--wrapper`, and `wrappers=[...]`."""

import functools
import json
import tomllib
from pathlib import Path

import gymnasium
import pytest

import briskrl
from helpers import column
from tasks import Counter

CODE = """
import gymnasium
def double(env): return gymnasium.wrappers.TransformReward(env, lambda reward: 2 * reward)
def add(env): return gymnasium.wrappers.TransformReward(env, lambda reward: reward + 1)
def forgets(env): pass
def breaks(env): raise KeyError("licence")
"""
BOTH = ("--wrapper=mine.py:double", "--wrapper=mine.py:add")
BRIEF = ("CartPole-v1", "--steps=600", "--out=run")


@pytest.fixture(autouse=True)
def code(scratch_folder):
    Path("mine.py").write_text(CODE)


@pytest.mark.slow
def test_they_go_on_in_order_on_workers_and_in_eval(cli):
    assert cli("train", *BRIEF, *BOTH, "--set=workers=1")[0] == 0
    scores, lengths = column("run", "Training Reward"), column("run", "Episode Length")
    assert len(scores) and (scores == 3 * lengths).all()
    status, _, errors = cli("eval", "run")
    assert status == 2 and "eval run --wrapper mine.py:double --wrapper mine.py:add" in errors
    result = json.loads(cli("eval", "run", *BOTH, "--json")[1])
    assert result["scores"] == [3 * length for length in result["lengths"]]
    bare = briskrl.evaluate("run", wrappers=[])
    assert bare.scores == bare.lengths


def test_a_resume_needs_the_same_ones_and_notices_an_edit(cli):
    cli("train", *BRIEF, *BOTH)
    assert "wrappers: was [double,add], now [add]" in cli("train", *BRIEF, BOTH[1])[2]
    assert "already finished" in cli("train", "--config=run/config.toml", "--out=run")[1]
    Path("mine.py").write_text(CODE.replace("2 *", "20 *"))
    assert "code of the environment has changed" in cli("train", *BRIEF, *BOTH)[2]


def test_gymnasiums_own_need_no_naming(train):
    run = train("CartPole-v1", wrappers=[gymnasium.wrappers.TimeAwareObservation], steps=300)
    assert briskrl.evaluate(run, 2).mean > 0
    assert briskrl.load(run).act([0, 0, 0, 0, 1]) in (0, 1)


def test_one_from_python_is_handed_over_again():
    capped = [functools.partial(gymnasium.wrappers.TimeLimit, max_episode_steps=2)]
    run = briskrl.train(Counter, wrappers=capped, steps=200, quiet=True)
    with pytest.raises(briskrl.InputError, match=r"env=... and wrappers=\[...\]"):
        briskrl.evaluate(run, env=Counter)
    assert briskrl.evaluate(run, env=Counter, wrappers=capped).mean == 2


@pytest.mark.slow
def test_a_search_keeps_them():
    job = {"seconds": 1, "steps": 300, "space": {"gamma": [0.9]}}
    search = briskrl.tune("CartPole-v1", wrappers=["mine.py:add"], **job)
    assert tomllib.loads(search.config.read_text())["wrappers"] == [f"{Path.cwd()}/mine.py:add"]


@pytest.mark.parametrize(
    ("env", "wrapper", "cause"),
    [
        ("CartPole-v1", "mine.py:forgets", "mine.py:forgets returned a NoneType"),
        ("CartPole-v1", "mine.py:breaks", "mine.py:breaks failed: KeyError"),
        ("CartPole-v1", "mine.py:doubel", "double"),
        ("CartPole-v1", "TimeLimit", "should be file.py:Name or module:name"),
        ("CartPole-v1", "gymnasium.wrappers:TimeLimit", "max_episode_steps"),
        ("ALE/Pong-v5", "mine.py:add", "no Gymnasium environment to wrap"),
    ],
)
@pytest.mark.parametrize("command", ["train", "check"])
def test_a_bad_one_is_refused(cli, command, env, wrapper, cause):
    status, _, errors = cli(command, env, "--wrapper", wrapper)
    assert status == 2 and cause in errors and not Path("runs").exists()
