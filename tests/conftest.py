import gc
import itertools
import os

import pytest
from hypothesis import settings

import briskrl
from briskrl.cli.main import run

# Numba, PyTorch and the rest leave millions of objects, which each full collection would visit.
gc.set_threshold(200_000, 20, 100)
# PyTorch's threads would spin on the core that the other tests need.
os.environ.setdefault("GOMP_SPINCOUNT", "1000")

settings.register_profile("quick", derandomize=True, max_examples=40, deadline=None, database=None)
settings.load_profile("quick")


def pytest_collection_finish():
    """This process has loaded its BLAS by now. Those that it starts need no spinning threads."""
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    gc.freeze()


def pytest_runtest_setup(item):
    if item.get_closest_marker("posix") and os.name != "posix":
        pytest.skip("needs POSIX signals, files or terminals")
    # Box2D has no wheel for ARM Linux.
    given = getattr(getattr(item, "callspec", None), "params", {})
    if given.get("env") in ("LunarLander-v3", "BipedalWalker-v3"):
        pytest.importorskip("Box2D")


@pytest.fixture(autouse=True)
def scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def train(tmp_path):
    """`briskrl.train`, of PPO, quiet and inline, into a new folder, with settings as keywords."""
    numbers = itertools.count()

    def call(env=None, *, env_args=None, encoder=None, callback=None, config=None, **values):
        options = {"env_args": env_args, "encoder": encoder, "callback": callback, "config": config}
        out = tmp_path / f"run{next(numbers)}"
        values = {"workers": 0, "threads": 1} | values
        if not (config or values.get("init_from")):
            values.setdefault("algo", "ppo")
        return briskrl.train(env, settings=values, out=out, quiet=True, **options)

    return call


@pytest.fixture
def cli(capsys):
    """Runs a command in this process. Returns its status, output and errors."""

    def call(*words):
        capsys.readouterr()
        return run([str(word) for word in words]), *capsys.readouterr()

    return call
