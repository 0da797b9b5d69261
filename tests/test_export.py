"""Exported policies against loaded ones, over whole episodes."""

from pathlib import Path

import gymnasium
import numpy as np
import onnxruntime
import pytest
from gymnasium import spaces
from torch import nn

import briskrl
from briskrl.envs.spaces import text
from tasks import Masked, Quiz, Shop

pytestmark = pytest.mark.slow

TYPES = {"float": "float32", "double": "float64"}


def encoder(shape):
    return nn.Sequential(nn.Linear(shape[0], 8), nn.BatchNorm1d(8), nn.Tanh())


def pong():
    import ale_py  # noqa: F401

    return gymnasium.make("ALE/Pong-v5", max_num_frames_per_episode=400)


def doom():
    import vizdoom.gymnasium_wrapper  # noqa: F401

    return gymnasium.make("VizdoomBasic-MultiBinary-v1", frame_skip=20)


def feed(session, observation, info):
    """Each input that the environment shows, as a batch of three."""
    for given in session.get_inputs():
        kind, *path = given.name.split(".")
        if kind in ("observation", "mask"):
            value = observation if kind == "observation" else info["action_mask"]
            for key in path:
                value = value[int(key) if isinstance(value, tuple) else key]
            value = text.bits(value) if isinstance(value, str) else value
            dtype = given.type[7:-1]
            yield given.name, np.array([value] * 3, TYPES.get(dtype, dtype))


def assert_same_actions(run, env, **options):
    policy, session = briskrl.load(run, **options), onnxruntime.InferenceSession("policy.onnx")
    kept = [given for given in session.get_inputs() if given.name in ("history", "memory")]
    outputs, taken = ["action", *(f"next_{given.name}" for given in kept)], set()
    for seed in range(3):
        (observation, info), done = env.reset(seed=seed), False
        policy.reset()
        state = {given.name: np.zeros((3, given.shape[1]), np.float32) for given in kept}
        while not done:
            actions, *after = session.run(outputs, dict(feed(session, observation, info)) | state)
            state = dict(zip(state, after, strict=True))
            action = policy.act(observation, mask=info.get("action_mask"))
            assert (actions.dtype, actions.shape) == (action.dtype, (3, *action.shape))
            np.testing.assert_allclose(actions[2], action, rtol=0, atol=1e-5)
            taken.add(action.tobytes())
            observation, _, *ends, info = env.step(action)
            done = any(ends)
    env.close()
    assert len(taken) > 1


def quiz(observations, actions="discrete"):
    return lambda: Quiz(observations, actions, length=12)


BRIEF = {"num_envs": 2, "rollout_length": 16, "steps": 64}
CASES = {
    "sac": (quiz("box", "box"), {"algo": "sac", "heatup_steps": 10}),
    "mask and memory": (Masked, {"algo": "r2d2", "heatup_steps": 100, "stack": 2}),
    "mask in the observation": (
        lambda: Masked("observation"),
        {"algo": "dqn", "action_outputs": 8},
    ),
    "continuous": ("Pendulum-v1", {"algo": "impala", "stack": 3, "differences": True}),
    "text": (quiz("text"), {}),
    "integers": (quiz("integers", "open box"), {"algo": "a3c"}),
    "nested": (quiz("nested", "multi-discrete"), {"algo": "a2c", "engine": "torch"}),
    "image": (quiz("image", "multi-binary"), {"network": "impala", "epochs": 2, "steps": 2000}),
    "goal": (
        quiz("box"),
        {"algo": "dfp", "goal": "reward=-1", "random_goals": "signed", "steps": 4000},
    ),
    "atari": ("ALE/Pong-v5", {"algo": "apex", "learning_rate": 1e-9, "heatup_steps": 0, **BRIEF}),
    "doom": ("basic", {"algo": "dfp", **BRIEF}),
}


@pytest.mark.dependencies
@pytest.mark.parametrize("case", CASES)
def test_the_exported_policy_acts_as_the_loaded_one(train, cli, case):
    env, settings = CASES[case]
    run = train(env, **({"steps": 1000, "eval_episodes": 0} | settings))
    status, output, errors = cli("export", run.path, "--out=policy.onnx")
    assert status == 0 and "Input observation" in output, errors
    assert str(Path(briskrl.__file__).parent).encode() not in Path("policy.onnx").read_bytes()
    stock = {"atari": pong, "doom": doom, "continuous": lambda: gymnasium.make(env)}
    assert_same_actions(run, stock.get(case, env)())


@pytest.mark.parametrize("mask", ["info", "observation"])
def test_each_part_of_a_mixed_action_is_an_output(train, mask):
    run, env = train(Shop, env_args={"mask": mask}, steps=600, eval_episodes=0), Shop(mask)
    session = onnxruntime.InferenceSession(briskrl.export(run, "policy.onnx"))
    names, policy = ["action.price", "action.order.0", "action.order.1"], briskrl.load(run)
    for seed in range(20):
        seen, info = env.reset(seed=seed)
        action = policy.act(seen, mask=info.get("action_mask"))
        found = session.run(names, dict(feed(session, seen, info)))
        for ours, theirs in zip((action["price"], *action["order"]), found, strict=True):
            np.testing.assert_allclose(theirs[2], ours, atol=1e-5, strict=True)


class Numbered(gymnasium.Env):
    """Its action's keys are numbers, out of order. Each part has one legal choice."""

    action_space = spaces.Dict([(1, spaces.Discrete(3)), (0, spaces.Discrete(3))])

    def __init__(self, is_tuple):
        flags = spaces.MultiBinary(3)
        mask = spaces.Tuple([flags] * 2) if is_tuple else spaces.Dict({0: flags, 1: flags})
        self.observation_space, self.is_tuple = spaces.Dict(action_mask=mask), is_tuple

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        flags = np.eye(3, dtype=np.int8)[self.np_random.permutation(3)[:2]]
        return {"action_mask": tuple(flags) if self.is_tuple else dict(enumerate(flags))}, {}

    def step(self, action):
        return self.reset()[0], 0.0, True, False, {}


@pytest.mark.parametrize("is_tuple", [False, True])
def test_a_mask_is_paired_with_an_action_whose_keys_are_numbers(train, is_tuple):
    run = train(Numbered, env_args={"is_tuple": is_tuple}, eval_episodes=0, **BRIEF)
    session = onnxruntime.InferenceSession(briskrl.export(run, "policy.onnx"))
    seen, _ = Numbered(is_tuple).reset(seed=0)
    inputs = {f"observation.action_mask.{k}": seen["action_mask"][k][None] for k in (0, 1)}
    found = np.ravel(session.run(["action.0", "action.1"], inputs))
    assert dict(enumerate(found)) == briskrl.load(run).act(seen)


def test_a_custom_encoder_must_be_handed_over(train, cli):
    run = train(Quiz, encoder=encoder, steps=1500)
    assert "Hand it over again" in cli("export", run.path, "--out=policy.onnx")[2]
    assert "must end in .onnx" in cli("export", run.path, "--out=policy.pt")[2]
    assert cli("export", run.path, "--out=policy.onnx", f"--encoder={__file__}:encoder")[0] == 0
    assert_same_actions(run, Quiz(length=12), encoder=encoder)
