"""The built wheel, and the manual."""

import os
import re
import zipfile
from pathlib import Path

from hatchling.builders.wheel import WheelBuilder

from briskrl.settings.resolve import annotations
from briskrl.settings.schema import ALGORITHMS
from helpers import python

ROOT = Path(__file__).parent.parent


def test_the_wheel_trains_and_caches_its_kernels_where_it_cannot_write(tmp_path):
    (wheel,) = WheelBuilder(str(ROOT)).build(directory=str(tmp_path), versions=["standard"])
    site = tmp_path / "site"
    zipfile.ZipFile(wheel).extractall(site)
    (site / "briskrl/kernels/__pycache__").touch()  # stops even root from writing a cache there
    code = """
import sys, briskrl
briskrl.train("CartPole-v1", steps=3000, out=sys.argv[1])
print(briskrl.__file__)
"""
    env = os.environ | {
        "PYTHONPATH": str(site),
        "HOME": str(tmp_path),
        "XDG_CACHE_HOME": str(tmp_path),
    }
    first, second = (python(code, out, env=env) for out in ("first", "second"))
    assert str(site) in first
    assert first.count("Compiling") == 1 and "Compiling" not in second


def test_the_manual_lists_every_setting():
    manual = (ROOT / "docs" / "settings.md").read_text()
    assert [
        key for algo in ALGORITHMS for key in annotations(algo) if f"`{key}`" not in manual
    ] == []


def test_the_manuals_python_examples_run():
    for page in (ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))):
        if examples := re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL):
            Path(page.stem).mkdir()
            assert "Results are in" in python("\n".join(examples), cwd=page.stem), page
