"""A run's processes share an Atari game's evaluation."""

import math
import os
import signal

import pytest
from torch import nn

from briskrl.pools.local import LocalPool

pytestmark = pytest.mark.slow
SHORT = {"steps": 1, "num_envs": 2, "rollout_length": 8, "eval_episodes": 5, "eval_max_steps": 700}


def played(train, env, workers):
    best = train(env, workers=workers, **SHORT).summary["best"]
    return best["scores"], best["lengths"]


@pytest.mark.parametrize("env", ["SpaceInvaders-v4", "AssaultDeterministic-v4"])
def test_the_scores_are_those_of_one_process_even_if_a_worker_dies(train, monkeypatch, env):
    run_errands, turns = LocalPool.run_errands, []

    def counted(pool, errands):
        turns.append(sorted(errands))
        if len(turns) == 2:
            os.kill(pool._processes[1]._process.pid, signal.SIGKILL)
        return run_errands(pool, errands)

    monkeypatch.setattr(LocalPool, "run_errands", counted)
    scores, lengths = played(train, env, workers=0)
    assert not turns and len({*zip(scores, lengths, strict=True)}) > 1
    assert played(train, env, workers=1) == (scores, lengths)
    assert turns[:2] == [[0, 1]] * 2


def test_an_encoder_that_only_the_callers_process_defines_reaches_the_others(train):
    def encoder(shape):
        return nn.Sequential(nn.Flatten(), nn.Linear(math.prod(shape), 8))

    settings = SHORT | {"workers": 1, "eval_episodes": 2, "eval_max_steps": 50}
    assert train("ALE/Pong-v5", encoder=encoder, **settings).summary["best"]["lengths"] == [50, 50]


def test_a_signal_waits_for_the_turn_and_the_run_goes_on(cli, monkeypatch):
    run_errands, turns = LocalPool.run_errands, []

    def interrupted(pool, errands):
        if not turns:
            signal.raise_signal(signal.SIGINT)
        turns.append(run_errands(pool, errands))
        return turns[-1]

    monkeypatch.setattr(LocalPool, "run_errands", interrupted)
    words = [f"--set={key}={value}" for key, value in (SHORT | {"workers": 1}).items()]
    assert cli("train", "ALE/SpaceInvaders-v5", *words)[0] == 130 and set(turns[0]) == {0, 1}
    status, out, _ = cli("train", "ALE/SpaceInvaders-v5", *words)
    assert status == 0 and "Final score" in out
