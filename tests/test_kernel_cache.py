"""Whatever has become of the kernel cache, a kernel runs, and gives the same result."""

import errno
import importlib.util
import sys
from pathlib import Path

import numba
import numpy as np
import pytest

from briskrl.kernels.jit import timing_compilation

SOURCE = """
from briskrl.kernels.jit import kernel

@kernel
def double(x):
    return 2 * x
"""


@pytest.fixture
def load(tmp_path, monkeypatch):
    """Imports a module anew, so that its kernels have only the cache to go by."""
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path / "cache"))
    (path := tmp_path / "doubling.py").write_text(SOURCE)

    def call():
        spec = importlib.util.spec_from_file_location("doubling", path)
        monkeypatch.setitem(sys.modules, "doubling", importlib.util.module_from_spec(spec))
        spec.loader.exec_module(sys.modules["doubling"])
        return sys.modules["doubling"].double

    return call


def was_compiled(kernel):
    assert kernel(21) == 42
    return bool(kernel.stats.cache_misses)


def flipped(content):
    place = len(content) // 3
    return content[:place] + bytes([content[place] ^ 1]) + content[place + 1 :]


@pytest.mark.parametrize("suffix", ["nbi", "nbc"])
@pytest.mark.parametrize("damage", [lambda _: b"", lambda content: content[:-20], flipped])
def test_a_damaged_file_is_compiled_again_and_replaced(load, suffix, damage):
    assert was_compiled(load())
    (path,) = Path("cache").rglob(f"*.{suffix}")
    path.write_bytes(damage(path.read_bytes()))
    assert was_compiled(load()) and not was_compiled(load())


@pytest.mark.parametrize("suffix", ["nbi", "nbc"])
def test_a_kernel_runs_on_a_full_disk(load, monkeypatch, suffix):
    def full(path, mode):
        if f".{suffix}" in path and "w" in mode:
            raise OSError(errno.ENOSPC, "No space left on device")
        return Path(path).open(mode)

    with monkeypatch.context() as patch:
        patch.setattr("numba.core.caching.open", full, raising=False)
        assert was_compiled(load())
    assert was_compiled(load()) and not was_compiled(load())


def test_the_code_of_another_signature_is_not_used(load):
    double = load()
    assert (double(1), double(0.25)) == (2, 0.5)
    for_integers, for_floats = sorted(Path("cache").rglob("*.nbc"))
    for_integers.write_bytes(for_floats.read_bytes())
    assert type(load()(1)) is int


def test_no_other_kernels_code_can_stand_in_for_a_kernels_own(load):
    """A weak symbol gives way to any that is loaded already, which may round differently."""
    double = load()
    double(np.ones(3))
    (code,) = double.inspect_llvm().values()
    assert "define internal" in code and "define linkonce_odr" not in code


def test_a_kernel_that_another_process_is_compiling_is_waited_for(load, monkeypatch):
    other, ours = load(), load()
    assert ours.is_missing and not other.is_being_compiled and ours.is_being_compiled
    monkeypatch.setattr("briskrl.kernels.cache.time.sleep", lambda _: other(21))
    with timing_compilation() as seconds:
        assert not was_compiled(ours) and was_compiled(other) and seconds() > 0
    assert not ours.is_missing
