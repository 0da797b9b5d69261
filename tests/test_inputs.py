"""No old result passes for that of changed inputs, and nothing else passes for a change."""

import dataclasses
import threading
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch

import briskrl
from briskrl.commands.tune import search
from briskrl.envs import sources
from briskrl.run.plan.fingerprint.content import Content
from briskrl.run.plan.fingerprint.inputs import Fingerprint
from helpers import TASKS
from tasks import Counter


@dataclasses.dataclass
class Market:
    prices: object
    lock: object = None


class Trader(Counter):
    def __init__(self, data):
        super().__init__()


def go(env, steps=50, **options):
    settings = {"num_envs": 2, "rollout_length": 8, "workers": 0, "cloning_updates": 2}
    return briskrl.train(env, steps=steps, out="run", quiet=True, settings=settings, **options)


def series(middle):
    values = np.zeros(30_000)
    values[20_000] = middle
    return values


KINDS = {
    "array": series,
    "list": lambda x: series(x).tolist(),
    "records": lambda x: [{"price": each} for each in series(x)],
    "tensor": lambda x: torch.tensor(series(x)),
    "object": lambda x: Market(series(x)),
    "unpicklable": lambda x: Market(series(x), threading.Lock()),
    "function": lambda x: lambda: x,
    "generator": np.random.default_rng,
    "set": lambda x: {("a", x), ("b", 0)},
}


@pytest.mark.parametrize("kind", KINDS)
def test_a_checksum_goes_by_content(kind):
    first, same, other = (Content(KINDS[kind](x)).parts for x in (1, 1, 2))
    assert first == same != other


def test_a_changed_argument_is_refused_by_name():
    first = go(Trader, env_args={"data": series(1)})
    assert go(Trader, env_args={"data": series(1)}).seconds == first.seconds
    for steps in (50, 100):
        with pytest.raises(briskrl.InputError, match="argument data has changed.*--overwrite"):
            go(Trader, steps, env_args={"data": series(2)})


def test_a_changed_data_file_is_noticed():
    Path("prices.csv").write_text("1")
    go(Trader, env_args={"data": "prices.csv"})
    Path("prices.csv").write_text("22")
    with pytest.raises(briskrl.InputError, match="the file prices.csv has changed"):
        go(Trader, env_args={"data": "prices.csv"})


def test_changed_demonstrations_are_refused_and_missing_ones_are_not():
    def write(action):
        np.savez("shown.npz", observations=np.zeros((9, 4)), actions=np.full(9, action))

    write(0)
    go("CartPole-v1", 0, demonstrations="shown.npz")
    write(1)
    with pytest.raises(briskrl.InputError, match="demonstrations has changed.*--overwrite"):
        go("CartPole-v1", 0, demonstrations="shown.npz")
    Path("shown.npz").unlink()
    assert go("CartPole-v1", 30, demonstrations="shown.npz").summary["resumed_at"]


def test_an_encoder_counts_by_its_layers_and_any_weights_that_were_set():
    def encoder(activation=torch.nn.Tanh):
        return torch.nn.Sequential(torch.nn.Linear(4, 8), activation())

    loaded = encoder()
    loaded.load_state_dict(encoder().state_dict())
    usual = Content(encoder()).parts
    assert usual == Content(encoder()).parts != Content(encoder(torch.nn.ReLU)).parts
    assert usual != Content(loaded).parts


BUSY = """
from tasks import Counter
SEEN, CONFIG = [], {{"pay": {pay}, "steps": 0}}
def note(log): log.append(1)
class Busy(Counter):
    made = [0]
    def step(self, action):
        note(SEEN)
        CONFIG["steps"] += 1
        self.made[0] += 1
        open("steps.log", "a").write(".")
        self.reward = CONFIG["pay"]
        return super().step(action)
"""


@pytest.mark.slow
def test_what_an_environment_changes_as_it_runs_is_no_edit(caplog):
    Path("busy.py").write_text(BUSY.format(pay=1))
    go("busy.py:Busy")
    assert go("busy.py:Busy", 100).seconds == go("busy.py:Busy", 100).seconds
    assert "has changed" not in caplog.text
    Path("busy.py").write_text(BUSY.format(pay=2))
    with pytest.raises(briskrl.InputError, match="code of the environment has changed"):
        go("busy.py:Busy", 100)


@pytest.mark.slow
def test_a_search_refuses_an_edit_and_its_config_works_from_anywhere(cli, monkeypatch):
    monkeypatch.setattr(search, "MOST_TRIALS", 1)
    source = "from tasks import Counter\ndef make(api_key): return Counter(reward={})\n"
    Path("mine.py").write_text(source.format(1))
    cli("train", f"{TASKS}:Counter", "--steps=1", "--out=parent")
    words = ["tune", "mine.py:make", "--steps=50", "--seconds=99", "--init-from=parent", "--out=s"]
    words += ["--env-arg=api_key=hunter22"]
    said = cli(*words)[1]
    assert "api_key=***" in said
    assert not any(b"hunter22" in path.read_bytes() for path in Path("s").rglob("*.*"))
    assert cli(*words)[0] == 0 and "api_key: has changed" in cli(*words[:-1], words[-1] + "3")[2]
    Path("mine.py").write_text(source.format(2))
    assert "code of the environment has changed" in cli(*words)[2]

    Path("elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")
    assert "api_key was a secret" in cli("train", "--config=../s/best.toml")[2]
    assert cli("train", "--config=../s/best.toml", words[-1])[0] == 0


@pytest.mark.parametrize(
    ("source", "is_edit"),
    [
        ("X = {{'pay': {}}}\ndef f(): X.update(steps=len(X))", True),
        ("X = {}\ndef f():\n    global X\n    X += 1", True),
        ("import gymnasium\nX = gymnasium.spaces.Discrete({})\ndef f(): return X", True),
        ("import time  # {}\nX = f'{{time.time_ns()}}.log'\ndef f(): return X", False),
        ("import numpy  # {}\nX = numpy.random.RandomState()\ndef f(): return X", False),
    ],
)
def test_a_global_counts_by_its_definition_where_its_value_would_mislead(source, is_edit):
    def checksums(number):
        Path(name := f"module{number}.py").write_text(source.format(number))
        return Content(sources.find(f"{name}:f")).parts

    assert (checksums(1) != checksums(2)) == is_edit


def test_a_folder_of_data_counts_by_all_that_is_under_it():
    Path("prices/train").mkdir(parents=True)
    seen = []
    for name, text in (("train/a.csv", "1"), ("train/a.csv", "22"), ("b.csv", "")):
        Path("prices", name).write_text(text)
        now = Fingerprint({"it": {"data_dir": "prices"}}, known={})
        assert all(now.changes_since(old) for old in seen)
        seen.append(now.checksums)


def test_an_object_that_wraps_an_array_is_told_by_that_array():
    def wrapping(numbers):
        return Content(SimpleNamespace(__wrapped__=np.array(numbers))).parts

    assert wrapping([1, 2]) == wrapping([1, 2]) != wrapping([])
