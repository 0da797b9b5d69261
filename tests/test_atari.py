"""Atari: ids, equality with ale-py's own environment, and scores."""

import json

import gymnasium
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import briskrl
from briskrl.core.rollout import Rollout
from briskrl.envs.adapters.atari import environment as atari
from briskrl.envs.adapters.atari import ids as atari_ids
from briskrl.envs.spaces.codecs import Codec, Screen, Screens
from helpers import collect, rows, spec_for


@pytest.mark.parametrize(
    ("id", "skip", "sticky", "shows"),
    [
        ("PongDeterministic-v4", 4, 0, "rgb"),
        ("PongDeterministic-v0", 4, 0.25, "rgb"),
        ("SpaceInvadersDeterministic-v4", 3, 0, "rgb"),
        ("PongNoFrameskip-v4", 4, 0, "rgb"),
        ("Pong-v4", (2, 5), 0, "rgb"),
        ("Pong-v0", (2, 5), 0.25, "rgb"),
        ("ALE/Pong-v5", 4, 0.25, "rgb"),
        ("ALE/Pong-ram-v5", 4, 0.25, "ram"),
        ("Pong-ramDeterministic-v4", 4, 0, "ram"),
    ],
)
def test_ids_keep_their_meaning(id, skip, sticky, shows):
    game = atari_ids.parse(id, {})
    assert (game.frameskip, game.repeat_action_probability, game.obs_type) == (skip, sticky, shows)


@pytest.mark.parametrize("preset", ["fast", "sb3"])
@pytest.mark.parametrize("id", ["PongDeterministic-v4", "PongNoFrameskip-v4", "ALE/Pong-v5"])
def test_frames_are_skipped_once(id, preset):
    task = spec_for(id, preset=preset).task
    ale = atari.load(task.source)
    env = task.make(ale)
    env.reset()
    before = ale.getEpisodeFrameNumber()
    for _ in range(100):
        env.step([0])
    assert ale.getEpisodeFrameNumber() - before == 400
    assert (before > 0) == ("NoFrameskip" in id or (preset == "fast" and "v4" in id))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("id", "stock", "settings"),
    [
        ("BreakoutDeterministic-v4", "Breakout", {}),
        ("AirRaidDeterministic-v4", "AirRaid", {"preset": "paper"}),  # PAL, and 250 rows
        ("Breakout-ramDeterministic-v4", "Breakout", {}),
        ("BreakoutNoFrameskip-v4", "Breakout", {"preset": "sb3", "noop_max": 0}),
    ],
)
def test_training_sees_what_a_loaded_policy_will(id, stock, settings):
    run_spec = spec_for(id, life_loss_terminal=False, **{"noop_max": 0} | settings)
    pooled = run_spec.settings.atari.max_pool
    theirs = gymnasium.make(
        f"ALE/{stock}-v5",
        repeat_action_probability=0,
        frameskip=1 if pooled else 4,
        obs_type="ram" if "-ram" in id else "rgb",
    )
    theirs = gymnasium.wrappers.MaxAndSkipObservation(theirs, 4) if pooled else theirs
    ours, codec, now = (
        run_spec.task.make(),
        Codec(run_spec.task.interface),
        Rollout.empty(run_spec.policy, 0, 2),
    )
    done, total = True, 0
    for action in np.random.default_rng(0).integers(4, size=400):
        if done:
            (frame, _), done = theirs.reset(), False
            ours.reset()
        else:
            frame, reward, done, *_ = theirs.step(action)
            assert ours.step([action]) == (reward, done, done)
            total += reward
        ours.show(now, 0, 0)
        codec.write(frame, now.observations, now.history, 1)
        assert done or (now.observations[0][-1, 0] == now.observations[0][-1, 1]).all()
    assert total > 0


@given(st.integers(1, 30), st.integers(1, 30), st.integers(1, 12), st.integers(1, 12))
def test_shrinking_is_the_area_average(height, width, rows, columns):
    screens, frame = (
        Screens(Screen((height, width), (rows, columns))),
        np.zeros(rows * columns, np.uint8),
    )
    screens.grey[:] = np.random.default_rng(0).integers(256, size=(height, width))
    screens.shrink(frame)
    fine = screens.grey.repeat(rows, 0).repeat(columns, 1).reshape(rows, height, columns, width)
    np.testing.assert_allclose(frame, fine.mean((1, 3)).ravel(), atol=0.5001)


class FakeConsole:
    """Three lives of five frames, each frame paying 7."""

    def __init__(self, timeout=99):
        self.timeout, self.pressed, self.first_state = timeout, [], 0

    def restoreState(self, state):
        self.frame = state

    def reset_game(self):
        self.frame = 0

    def act(self, action):
        self.frame += 1
        self.pressed.append(action)
        return 7

    def lives(self):
        return 3 - self.frame // 5

    def game_over(self, with_truncation=True):
        return self.lives() == 0 or (with_truncation and self.frame >= self.timeout)

    def getMinimalActionSet(self):
        return [0, 1]

    def getRAM(self, out):
        out[:] = self.frame


@pytest.mark.parametrize(
    ("timeout", "episode", "terminals"),
    [(99, (105, 15, 15), [5, 10, 15]), (8, (56, 8, 8), [5, 14])],
)
def test_scores_are_raw_and_whole_game(monkeypatch, timeout, episode, terminals):
    monkeypatch.setattr(atari, "load", lambda game: FakeConsole(timeout))
    run_spec = spec_for("Pong-ram-v4", {"frameskip": 1}, noop_max=0, num_envs=1, rollout_length=32)
    rollout, _ = collect(run_spec)
    assert [(e.score, e.shaped, e.length) for e in rollout.episodes[:2]] == [episode] * 2
    assert np.flatnonzero(rollout.terminal[:16]).tolist() == terminals
    assert rollout.reward.max() == 1


def test_sticky_actions_hold_a_quarter_of_frames(monkeypatch):
    console = FakeConsole()
    monkeypatch.setattr(atari, "load", lambda game: console)
    env = spec_for("ALE/Pong-ram-v5").task.make()
    env.reset()
    for step in range(4000):
        env.step([step % 2])
    late = np.reshape(console.pressed, (-1, 4)) != np.arange(4000)[:, None] % 2
    np.testing.assert_allclose(late.mean(0), 0.25 ** np.arange(1, 5), atol=0.02)


@pytest.mark.slow
def test_seed_zero_repeats_and_games_differ():
    def frames(seed):
        run_spec = spec_for("ALE/Breakout-ram-v5", num_envs=2, rollout_length=200, seed=seed)
        return collect(run_spec)[0].observations[0]

    first = frames(0)
    assert (first == frames(0)).all()
    assert (first != frames(1)).any() and (first[:, 0] != first[:, 1]).any()


@pytest.mark.slow
def test_a_pong_run_from_end_to_end(cli, tmp_path):
    status, out, _ = cli(
        "train",
        "PongDeterministic-v4",
        "--steps",
        2400,
        "--set",
        "num_envs=2",
        "--set",
        "rollout_length=256",
    )
    run = tmp_path / "runs" / "PongDeterministic-v4-auto-0"
    summary = json.loads((run / "summary.json").read_text())
    assert status == 0 and "no longer registers" in out
    assert "frameskip 4, repeat_action_probability 0," in out
    assert summary["protocol"]["frameskip"] == 4 and summary["network"] == "medium"
    assert rows(run) and all(-21 <= float(row["Training Reward"]) <= -15 for row in rows(run))

    env, policy = gymnasium.make("ALE/Pong-v5", repeat_action_probability=0), briskrl.load(run)
    (frame, _), length, done = env.reset(), 0, False
    while not done:
        frame, _, done, *_ = env.step(policy.act(frame))
        length += 1
    assert length > 700 and "scored from varied starts" in out
    with pytest.raises(briskrl.InputError, match=r"\(210, 160, 3\)"):
        policy.act(np.zeros((84, 84)))
    result = json.loads(cli("eval", run, "--episodes", 1, "--env", "ALE/Pong-v5", "--json")[1])
    assert result["protocol"]["repeat_action_probability"] == 0.25


@pytest.mark.parametrize(
    ("id", "given", "chosen"),
    [
        ("ALE/Pong-v5", {}, {"horizon": 400_000, "steps": 2_000_000, "idle_penalty": 0}),
        ("PongDeterministic-v4", {"target": 0}, {"horizon": 400_000, "noop_max": 30}),
        ("ALE/Pong-v5", {"seconds": 3600}, {"learning_rate": 1e-3, "minibatch_size": 512}),
        ("ALE/Pong-v5", {"seconds": 3600, "steps": 1000}, {"learning_rate": 1.5e-3}),
        ("ALE/DoubleDunk-v5", {}, {"idle_penalty": 0.02}),
    ],
)
def test_the_recipe_follows_the_budget_and_the_games_traits(id, given, chosen):
    settings = spec_for(id, **given).settings.flat()
    assert {key: settings[key] for key in chosen} == chosen


@pytest.mark.slow
def test_only_a_step_that_changes_nothing_is_penalised():
    def rewards(penalty):
        run_spec = spec_for("ALE/Breakout-v5", num_envs=2, rollout_length=60, idle_penalty=penalty)
        return collect(run_spec)[0]

    plain, penalised = rewards(0), rewards(0.5)
    frames = plain.observations[0][plain.history :]
    is_idle = (frames[1:] == frames[:-1]).all(2)
    assert 0 < is_idle.mean() < 1
    assert ((plain.reward - penalised.reward)[1:] == 0.5 * is_idle).all()
