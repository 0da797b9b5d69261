"""Several agents: their trajectories by hand, their policies, and self-play."""

import json

import numpy as np
import pytest

import agent_tasks
import briskrl
from agent_tasks import Nim, Relay, Script
from briskrl.algorithms.returns import gae
from briskrl.insight import history
from briskrl.run.train.opponents import OpponentPool
from briskrl.storage import checkpoints
from helpers import column, rollouts_of, rows, spec_for

GAMES = agent_tasks.__file__


def test_returns_by_hand_when_turns_do_not_alternate():
    """a acts at turns 0, 1 and 3, and is paid 1, 2 + 3, and 4 + 5. b acts at 2 and 4, and is paid
    30 + 40, and 50. What b was paid before its first turn counts in its return, and for no step.
    With gamma 0.5 and a value of 100 a turn, b's time limit is worth 500.
    """
    ((_, (r,)),) = rollouts_of(spec_for(Script, num_envs=1, rollout_length=8), rounds=1)
    value, advantage = 100 * r.observations[0][:, :, 0], np.empty_like(r.value)
    gae(r.reward, value, r.last, r.terminal, 0.5, 1.0, advantage)
    assert (value + advantage)[:3, 0].tolist() == [5.75, 9.5, 9]
    assert (value + advantage)[:2, 1].tolist() == [220, 300]
    episode = r.episodes[0]
    assert (episode.length, episode.score) == (5, 82.5)
    assert episode.info == {"Score is the mean of": 2, "Return/a": 15, "Return/b": 150}


@pytest.mark.parametrize("length", [1, 2, 7])
def test_an_action_waits_across_rollouts_for_its_reward(length):
    run_spec = spec_for(Script, algo="dqn", num_envs=1, rollout_length=length)
    for agent, (rollout,) in rollouts_of(run_spec, rounds=30):
        replay = agent.store.replay
        replay.add(rollout)
    for b, (seen, paid) in enumerate([([0, 1, 3, 5], [0, 1, 5, 9]), ([2, 4, 5], [0, 70, 50])]):
        count = replay.written[b]
        assert count > 10
        assert replay.observations[0][:count, b, 0].tolist() == np.resize(seen, count).tolist()
        assert replay.reward[:count, b].tolist() == np.resize(paid, count).tolist()


@pytest.mark.slow
def test_agents_come_and_go_and_a_limit_cuts_them_all():
    ((_, (r,)),) = rollouts_of(spec_for(Relay, num_envs=1, rollout_length=7), rounds=1)
    assert r.episode_step[:6].T.tolist() == [[0, 1, 2, 0, 1, 2], [0, 1, 2, 3, 0, 1]]
    assert (r.terminal[2, 0], r.terminal[3, 1], r.last[3, 1]) == (True, False, True)
    run_spec = spec_for(Script, num_envs=1, rollout_length=7, max_episode_steps=3)
    ((_, (r,)),) = rollouts_of(run_spec, rounds=1)
    assert (r.reward[:3, 0].tolist(), r.reward[:2, 1].tolist()) == ([0, 1, 5], [0, 30])
    assert r.last[2, 0] and r.last[1, 1] and not r.terminal.any()


@pytest.mark.slow
def test_a_game_is_played_alike_under_any_actor():
    run_spec = spec_for(Relay, num_envs=3, rollout_length=9, stack=2)
    *_, (_, (whole,)) = rollouts_of(run_spec, rounds=3)
    *_, (_, (part,)) = rollouts_of(run_spec, rounds=3, numbers=[2])
    is_step = ~part.last
    assert np.array_equal(whole.last[:, 4:], part.last)
    assert np.array_equal(whole.action[:, 4:][is_step], part.action[is_step])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("algo", "arguments", "settings"),
    [
        ("ppo", {"unequal": True}, {"workers": 1}),
        ("dqn", {"contrary": True}, {"share_policy": False}),
    ],
)
def test_agents_learn_policies_of_their_own_and_resume(cli, algo, arguments, settings):
    words = [f"{GAMES}:Relay", "--algo", algo, "--out", "run", "--set=horizon=20000"]
    words += [f"--env-arg={k}={v}" for k, v in arguments.items()]
    words += [f"--set={k}={v}" for k, v in (settings | {"num_envs": 4}).items()]
    assert cli("train", *words, "--steps", 6000)[0] == 0
    status, out, _ = cli("train", *words, "--steps", 12_000)
    assert (status, "Resuming" in out, "the replay" in out.split("Resuming")[1]) == (0, True, False)
    assert briskrl.evaluate("run", 20, env=Relay).mean == 2.5
    last = rows("run")[-1]
    returns = [float(last[f"Info/Return/{agent}"]) for agent in ("early", "late")]
    assert float(last["Training Reward"]) == np.mean(returns)
    assert np.all(np.diff(column("run", "Total steps")) >= 0)

    policy = briskrl.load("run")
    assert policy.act(1, agent="early") == 1
    assert (np.sum(policy.act(1, agent="late")) > 0) == ("unequal" in arguments)
    for agent, message in ((None, "say who acts"), ("lat", "Did you mean 'late'")):
        with pytest.raises(briskrl.InputError, match=message):
            policy.act(1, agent=agent)
    assert "Name an agent" in cli("export", "run", "--out", "policy.onnx")[2]


@pytest.mark.slow
@pytest.mark.parametrize("algo", ["ppo", "dqn"])
def test_self_play_solves_nim(train, cli, algo):
    run = train(f"{GAMES}:Nim", algo=algo, steps=12_000, num_envs=8, hidden=[32], eval_episodes=20)
    policy = briskrl.load(run)
    moves = [policy.act(pile, mask=[1, 1], agent="second") + 1 for pile in (2, 4, 5, 7)]
    assert moves == [2, 1, 2, 1]
    assert run.summary["recent_mean"] > 0.3  # against itself it would be 0
    assert (
        len(checkpoints.read(run.path / "checkpoints/latest.safetensors")["opponents"]["members"])
        > 4
    )

    named = ("--env", f"{GAMES}:Nim", "--episodes", 40)
    result = json.loads(cli("eval", run.path, *named, "--opponent", "random", "--json")[1])
    assert result["seats"]["first"] == {"wins": 20, "draws": 0, "losses": 0}
    assert result["wins"] + result["losses"] == 40
    out = cli("eval", run.path, *named, "--opponent", run.path)[1]
    assert "As second: 0 wins (0.0%), 0 draws (0.0%), 20 losses" in out
    scores = history.read(history.Source(run.path)).table["training reward"].values
    assert len(scores) == column(run, "Info/Against random").sum() < len(rows(run)) / 4


@pytest.mark.slow
def test_self_play_resumes_with_its_opponents():
    def go(out, steps):
        settings = {"num_envs": 8, "hidden": [32], "horizon": 6000, "workers": 0}
        run = briskrl.train(f"{GAMES}:Nim", steps=steps, out=out, settings=settings, quiet=True)
        return checkpoints.read(run.path / "checkpoints/latest.safetensors")["opponents"]["members"]

    before, after = go("run", 3000), go("run", 6000)
    assert len(after) > len(before) > 1
    np.testing.assert_equal(after[: len(before)], before)


def test_the_pool_spreads_over_the_whole_run():
    pool = OpponentPool(size=4, seed=0)
    for step in range(30):
        pool.order({"weights": np.array([step])})
    assert [member["weights"][0] for member in pool.state()["members"]] == [0, 8, 16, 24]


@pytest.mark.slow
@pytest.mark.dependencies
@pytest.mark.parametrize(
    ("env", "is_competitive", "policies"),
    [
        ("pettingzoo.classic.tictactoe_v3:env", True, 1),
        ("classic/rps-v2", True, 1),
        ("mpe2.simple_spread_v4:env", False, 1),
        ("mpe2.simple_speaker_listener_v4:parallel_env", False, 2),
    ],
)
def test_pettingzoos_own_games_need_no_flags(cli, tmp_path, env, is_competitive, policies):
    status, out, _ = cli("train", env, "--steps", 1500, "--set=num_envs=2", "--set=eval_episodes=2")
    said = "1 policy, for: " if policies == 1 else f"{policies} policies, for: "
    assert (status, "self-play" in out, said in out) == (0, is_competitive, True)
    (run,) = (tmp_path / "runs").iterdir()
    assert not run.name.startswith("env")
    status, out, _ = cli("eval", run, "--episodes", 2)
    assert (status, "Against random" in out) == (0, is_competitive)


@pytest.mark.parametrize(
    ("game", "fault", "message"),
    [
        (Script, "mask", "for b, the action mask allows no action"),
        (Script, "shape", "for a, observation has shape"),
        (Script, "nan", "for b, the reward is nan"),
        (Script, "stranger", "'c', which is not in `agents`"),
        (Script, "undying", "_was_dead_step"),
        (Script, "vanishes", "never had a last turn"),
        (Relay, "reset", "and not .observations, infos"),
        (Relay, "silent", "neither terminated nor truncated"),
    ],
)
def test_a_breach_gets_one_message(train, cli, tmp_path, game, fault, message):
    with pytest.raises(briskrl.InputError, match=message):
        train(game, env_args={"fault": fault}, steps=100)
    assert not list(tmp_path.iterdir())
    status, out, _ = cli("check", f"{GAMES}:{game.__name__}", f"--env-arg=fault={fault}")
    assert (status, "1 problem" in out) == (1, True)


@pytest.mark.slow
def test_what_cant_work_is_refused(train):
    with pytest.raises(briskrl.InputError, match="asynchronous impala"):
        train(Relay, algo="impala", share_policy=False)
    with pytest.raises(briskrl.InputError, match="several agents"):
        train("CartPole-v1", self_play=True)
    run = train("CartPole-v1", steps=100)
    with pytest.raises(briskrl.InputError, match="--opponent is for several agents"):
        briskrl.evaluate(run, opponent="random")
    with pytest.raises(briskrl.InputError, match="no policy for the spaces of first"):
        briskrl.evaluate(train(Nim, steps=100, eval_episodes=2), env=Nim, opponent=run)


@pytest.mark.slow
@pytest.mark.parametrize("settings", [{"algo": "a3c"}, {"algo": "apex"}, {"memory": "lstm"}])
def test_other_learners_take_turns_too(train, settings):
    run = train(Nim, steps=3000, num_envs=4, eval_episodes=2, **settings)
    assert run.summary["updates"] > 0
