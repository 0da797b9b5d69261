"""What was released keeps working: its run folders, and its public names."""

import argparse
import dataclasses
import inspect
import json
import shutil
from functools import cached_property

import numpy as np
import onnxruntime
import pytest

import briskrl
import released
from briskrl import extend
from briskrl.algorithms import BUILT_IN
from briskrl.cli import parser
from briskrl.settings.algorithms import built_in_annotations as annotations
from helpers import column, rows

RELEASED = [
    pytest.param(folder / name, actions, id=f"{folder.name}-{name}")
    for folder in sorted(released.FIXTURES.glob("format-?"))
    for name, actions in json.loads((folder / "actions.json").read_text()).items()
]
# Members of `briskrl.extend`'s classes that only the built-in algorithms and the trainer use.
UNDOCUMENTED = {"design", "why_no_kernels", "keep", "needs", "optimizer_spec", "gradient"}
UNDOCUMENTED |= {"start_from", "count", "join", "rows", "by_cell", "warmup", "critic_rate"}


@pytest.mark.slow
@pytest.mark.parametrize(("folder", "actions"), RELEASED)
def test_a_released_run_acts_as_it_did_and_goes_on(cli, folder, actions):
    shutil.copytree(folder, "run")
    name = folder.name
    np.testing.assert_allclose(released.actions(name, "run"), actions, atol=1e-5)
    status, said, _ = cli("eval", "run", "--episodes=1", "--json")
    assert status == 0 and json.loads(said)["lengths"][0] > 0
    assert cli("diagnose", "run")[0] == 0

    before, summary = rows("run"), released.train(name, "run", released.STEPS).summary
    assert not summary["resumed_at"]
    run = released.train(name, "run", 2 * released.STEPS)
    assert run.summary["resumed_at"] == [summary["steps"]]
    assert run.summary["updates"] > summary["updates"] > 0
    assert rows(run)[: len(before) - 1] == before[:-1] and len(rows(run)) > len(before)
    assert column(run, "Episode #").tolist() == list(range(1, run.summary["episodes"] + 1))


@pytest.mark.slow
@pytest.mark.parametrize(("folder", "actions"), RELEASED)
def test_a_released_run_exports(cli, folder, actions):
    assert cli("export", folder, "--out=policy.onnx")[0] == 0
    session, taken = onnxruntime.InferenceSession("policy.onnx"), []
    state = {x.name: np.zeros((1, x.shape[1]), "float32") for x in session.get_inputs()[1:]}
    for observation in released.observations(folder.name):
        action, *after = session.run(None, {"observation": observation[None]} | state)
        state = dict(zip(state, after, strict=True))
        taken.append(action[0])
    np.testing.assert_allclose(taken, actions, atol=1e-5)


def members(name, value):
    if dataclasses.is_dataclass(value) and inspect.isclass(value):
        yield name, [field.name for field in dataclasses.fields(value)]
    elif inspect.isfunction(value):
        yield name, [key for key in inspect.signature(value).parameters if key != "self"]
    else:
        yield name, []
    for key, inner in vars(value).items() if inspect.isclass(value) else ():
        if (
            key[0] != "_"
            and key not in UNDOCUMENTED
            and (inspect.isfunction(inner) or isinstance(inner, property | cached_property))
        ):
            yield from members(f"{name}.{key}", inner)


def surface():
    found = {}
    for name in briskrl.__all__:
        found |= members(f"briskrl.{name}", getattr(briskrl, name))
    for name in extend.__all__:
        found |= members(f"briskrl.extend.{name}", getattr(extend, name))
    (commands,) = (a for a in parser.build()._actions if isinstance(a, argparse._SubParsersAction))
    for name, command in commands.choices.items():
        words = (action.option_strings or [action.metavar] for action in command._actions[1:])
        found[f"briskrl {name}"] = sorted(word for each in words for word in each)
    shared = set.intersection(*(set(annotations(algo)) for algo in BUILT_IN))
    found["settings"] = sorted(shared)
    for algo in BUILT_IN:
        found[f"settings of {algo}"] = sorted(set(annotations(algo)) - shared)
    return {name: " ".join(words) for name, words in found.items()}


def test_the_public_names_are_those_listed():
    """Add to the list with care: a name that a release's manual shows must stay."""
    assert surface() == json.loads((released.FIXTURES / "public.json").read_text())
