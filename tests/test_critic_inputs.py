"""Inputs that only the critic sees."""

import numpy as np
import pytest
from gymnasium.vector import SyncVectorEnv

import briskrl
from helpers import spec_for
from owned_tasks import Crew, Windy


def windy_batch():
    return SyncVectorEnv([Windy] * 16)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("env", "algo", "steps"), [(Windy, "sac", 6000), (windy_batch, "ppo", 20_000)]
)
def test_the_critic_sees_its_key_and_the_policy_does_not(train, env, algo, steps):
    run, seen = train(env, algo=algo, steps=steps), np.float32([0.4])
    policy = briskrl.load(run, checkpoint="latest")
    calm, gale = ({"policy": seen, "critic": np.float32([wind])} for wind in (0, 0.6))
    assert policy.value(gale) - policy.value(calm) == pytest.approx(1.8, abs=0.3)
    actions = [policy.act(each)[0] for each in (calm, gale, {"policy": seen}, seen)]
    assert len({*actions}) == 1 and actions[0] == pytest.approx(0.4, abs=0.2)
    assert policy.act_batch([seen, seen]) == pytest.approx(actions[0], abs=1e-5)
    with pytest.raises(briskrl.InputError, match="'critic'"):
        policy.value(seen)
    shown, hidden = (briskrl.evaluate(run, env=Windy, env_args={"key": k}) for k in ("critic", ""))
    assert shown.scores == hidden.scores


@pytest.mark.slow
def test_a_games_state_can_be_the_critics(train):
    policy = briskrl.load(train(Crew, critic_inputs="state", steps=20_000), checkpoint="latest")
    assert policy.act(np.zeros(1, np.float32)) == 1


def test_other_keys_are_named_and_checked():
    assert spec_for(Windy, {"key": "wind"}).policy.features == 2
    assert spec_for(Windy, critic_inputs="none").policy.features == 2
    assert spec_for(Windy, {"key": "wind"}, critic_inputs="wind").policy.features == 1
    assert spec_for(Windy, algo="impala").policy.features == 1
    for key, message in (("wnd", "'wnd'.*wind"), ("wind,policy", "must leave the policy")):
        with pytest.raises(briskrl.InputError, match=message):
            spec_for(Windy, {"key": "wind"}, critic_inputs=key)
    with pytest.raises(briskrl.InputError, match="keys of a Dict"):
        spec_for("CartPole-v1", critic_inputs="state")


@pytest.mark.slow
def test_a_run_that_was_saved_with_no_such_setting_stays_as_it_was():
    run = briskrl.train(Windy, algo="ppo", steps=100, settings={"critic_inputs": None}, quiet=True)
    config = run.path / "config.toml"
    config.write_text(config.read_text().replace('critic_inputs = "none"\n', ""))
    child = briskrl.train(Windy, init_from=run, steps=100, quiet=True)
    with pytest.raises(briskrl.InputError, match="critic"):
        briskrl.load(child).act({"policy": np.float32([0])})
