"""Jobs that can't fit, and numbers as people type them."""

import os
import subprocess
from pathlib import Path

import pytest

from briskrl.run.plan import prepare
from briskrl.settings.layers import Layer
from briskrl.settings.resolve import Request
from helpers import COMMAND, python


@pytest.mark.parametrize(
    ("settings", "advice"),
    [
        ("memory=lstm memory_size=16384", "Lower hidden or memory_size"),
        ("hidden=16384,16384", "Lower hidden"),
        ("epochs=1e9", "Lower epochs"),
        ("workers=4095 num_envs=4096", "Lower workers"),
        ("hidden=4096,4096 minibatch_size=1e6 rollout_length=1e5", "Lower minibatch_size"),
    ],
)
def test_a_job_that_cannot_fit_is_refused_with_the_need_and_the_limit(
    cli, monkeypatch, settings, advice
):
    monkeypatch.setattr(prepare, "usable_memory", lambda: 16 * 10**9)
    status, _, error = cli("train", "CartPole-v1", *(f"--set={pair}" for pair in settings.split()))
    assert status == 2 and "GB of memory, but 16.0 GB is usable" in error and advice in error
    assert not list(Path().iterdir())


@pytest.mark.slow
def test_a_limit_on_address_space_counts():
    words = [*COMMAND, "train", "CartPole-v1", "--set=hidden=4096,4096", "--set=engine=compiled"]
    result = subprocess.run(
        ["sh", "-c", 'ulimit -v 2000000; exec "$@"', "sh", *words], capture_output=True, text=True
    )
    assert result.returncode == 2 and "(ulimit -v) is 2.0 GB" in result.stderr


@pytest.mark.slow
@pytest.mark.parametrize(
    "settings",
    [
        {"hidden": [1500, 1500], "engine": "compiled", "epochs": 1},
        {"hidden": [1000], "rollout_length": 1000, "minibatch_size": 16_000, "epochs": 1},
    ],
    ids=["weights", "activations"],
)
def test_the_estimate_is_near_the_measured_peak(settings):
    code = f"""
import briskrl, pathlib
settings = {settings} | dict(workers=0, eval_episodes=0, normalize_observations=False)
briskrl.train("CartPole-v1", steps=1, settings=settings, out="run", overwrite=True)
print(pathlib.Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0])
"""
    usual = {key: value for key, value in os.environ.items() if not key.startswith("MALLOC_")}
    said = python(code, env=usual)
    said = python(code, env=usual) if "Compiling" in said else said
    estimate = float(said.split("Memory: about ")[1].split(" MB")[0]) * 1e6
    assert estimate == pytest.approx(int(said.split()[-1]) * 1024, rel=0.3)


@pytest.mark.parametrize(("text", "count"), [("1M", 10**6), ("2.5k", 2500), ("100,000", 10**5)])
def test_a_count_may_be_typed_as_people_write_it(text, count):
    assert Request([Layer({"steps": text})]).values["steps"] == count


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("--steps=1e30", "No number may be over 9.2e+18"),
        ("--steps=1,5", "as in 0.5, 100000 or 1e6"),
        ("--seconds=1m", "as in 0.5, 100000 or 1e6"),
        ("--set=learning_rate=0,001", "as in 0.5, 100000 or 1e6"),
    ],
)
def test_a_refused_number_shows_the_limit_or_a_form_that_works(cli, flag, message):
    assert message in cli("train", "CartPole-v1", flag)[2]
