"""C headers against loaded policies, over whole episodes."""

import ctypes
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from gymnasium import spaces

import briskrl
from briskrl.storage import checkpoints
from owned_tasks import Windy
from tasks import Masked, Quiz, Shop

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not shutil.which("cc"), reason="needs cc")]
CALLER = """
#include "policy.h"
#include "policy.h"
static brain_state state;
void reset(void) { brain_reset(&state); }
int act(const float *observation, void *action, const unsigned char *mask) {
    (void)mask;
    return brain_act(&state, observation, action%s);
}
"""
FLAGS = ("-std=c99", "-Wall", "-Wextra", "-Werror", "-pedantic", "-O1", "-shared", "-fPIC")


def compiled(more=""):
    has_mask = "action, mask)" in Path("policy.h").read_text()
    Path("caller.c").write_text(CALLER % (", mask" * has_mask) + more)
    subprocess.run(["cc", *FLAGS, "caller.c", "-o", "caller.so", "-lm"], check=True)
    return ctypes.CDLL(str(Path("caller.so").absolute()))


def leaves(tree):
    if isinstance(tree, dict | tuple):
        parts = tree.values() if isinstance(tree, dict) else tree
        return np.concatenate([leaves(part) for part in parts])
    return np.ravel(tree)


def shaken(run):
    """An untrained policy takes nearly the same action everywhere."""
    state = checkpoints.read(path := run.path / "checkpoints" / "best.safetensors")
    weights = state["policy"]["weights"]
    noise = np.random.default_rng(1).normal(0, 0.4, weights.shape).astype(np.float32)
    checkpoints.write(path, {"policy": state["policy"] | {"weights": weights + noise}})
    return run


def assert_same_actions(run, env, steps=300):
    briskrl.export(run, "policy.h", name="brain")
    library, policy, done, taken = compiled(), briskrl.load(run), True, set()
    space = env.observation_space
    if isinstance(env, Windy):
        space = spaces.Dict(policy=space["policy"])
    is_whole = "int *action" in Path("policy.h").read_text()
    for step in range(steps):
        if done:
            observation, info = env.reset(seed=step)
            library.reset(), policy.reset()
        mask = info.get("action_mask")
        action = policy.act(observation, mask=mask)
        if isinstance(observation, dict):
            mask = observation.get("action_mask", mask)
        flat = np.float32(spaces.flatten(space, observation))
        flags = np.uint8([] if mask is None else leaves(mask))
        result = np.zeros(len(leaves(action)), np.intc if is_whole else np.float32)
        assert library.act(flat.ctypes, result.ctypes, flags.ctypes) == 0
        np.testing.assert_allclose(result, leaves(action), atol=1e-4)
        taken.add(result.tobytes())
        observation, _, *ends, info = env.step(action)
        done = any(ends)
    assert len(taken) > 1
    flat[-1] = np.nan
    assert library.act(flat.ctypes, result.ctypes, flags.ctypes) == 1


def quiz(observations, actions="discrete"):
    return lambda: Quiz(observations, actions, length=12)


CASES = {
    "nested": (quiz("nested", "multi-discrete"), {"stack": 3, "differences": True}),
    "multi-discrete": (quiz("multi-discrete", "multi-binary"), {"algo": "impala"}),
    "planes": (quiz("uneven planes", "open box"), {"algo": "a2c", "stack": 2}),
    "integer box": (quiz("multi-binary", "integer box"), {"hidden": []}),
    "td3": (quiz("box", "box"), {"algo": "td3"}),
    "sac": (quiz("discrete", "box"), {"algo": "sac"}),
    "mixed, with memory": (lambda: Shop("observation"), {"memory": "lstm", "memory_size": 5}),
    "r2d2": (Masked, {"algo": "r2d2", "layer_norm": True}),
    "histogram": (lambda: Masked("observation"), {"algo": "dqn", "value_bins": 9}),
    "wrapped": (Masked, {"algo": "pqn", "action_outputs": 8, "hidden": []}),
    "dfp": (quiz("box"), {"algo": "dfp", "network": "dfp", "hidden": [8]}),
    "asymmetric": (Windy, {}),
}


@pytest.mark.parametrize("case", CASES)
def test_a_header_acts_as_the_policy_does(train, case):
    make, settings = CASES[case]
    run = train(make, num_envs=2, rollout_length=16, steps=64, eval_episodes=0, **settings)
    assert_same_actions(shaken(run), make())


class Hostile(Quiz):
    KEY = "*/ #error ??/\n\\"

    def __init__(self):
        super().__init__()
        self.observation_space = spaces.Dict(
            [("z", spaces.Discrete(2)), (self.KEY, self.observation_space)]
        )

    def draw(self):
        return {self.KEY: super().draw(), "z": self.cue % 2}


def test_keys_keep_their_order_and_stay_in_comments(train):
    assert_same_actions(shaken(train(Hostile, steps=64, eval_episodes=0)), Hostile(), 30)


def test_what_a_header_cannot_hold_is_refused_by_name(train):
    run = train(Quiz, env_args={"observations": "grid"}, steps=64, eval_episodes=0)
    with pytest.raises(briskrl.InputError, match="the grid network"):
        briskrl.export(run, "policy.h")
    with pytest.raises(briskrl.InputError, match="--name must be"):
        briskrl.export(train(Quiz, steps=64), "policy.h", name="a-b")
    assert not Path("policy.h").exists()
