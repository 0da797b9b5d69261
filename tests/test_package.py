"""The built wheel, and the manual."""

import os
import re
import runpy
import shlex
import shutil
import zipfile
from pathlib import Path

import pytest
from hatchling.builders.wheel import WheelBuilder
from numba.core.caching import UserWideCacheLocator

import briskrl
from benchmarks import publish
from briskrl.algorithms import BUILT_IN
from briskrl.settings.algorithms import built_in_annotations as annotations
from briskrl.settings.meanings import by_topic
from helpers import python

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


@pytest.mark.slow
def test_the_wheel_trains_and_caches_its_kernels_where_it_cannot_write(tmp_path):
    (wheel,) = WheelBuilder(str(ROOT)).build(directory=str(tmp_path), versions=["standard"])
    site = tmp_path / "site"
    zipfile.ZipFile(wheel).extractall(site)
    for package in site.rglob("__init__.py"):
        package.with_name("__pycache__").touch()  # stops even root from writing a cache there
    # Only one module is left to compile.
    source = Path(briskrl.__file__).parent
    for cached in source.rglob("*.nb[ic]"):
        if not cached.name.startswith("moments."):
            module = site / "briskrl" / cached.parent.relative_to(source).with_name("any.py")
            folder = tmp_path / "numba" / UserWideCacheLocator.get_suitable_cache_subpath(module)
            folder.mkdir(parents=True, exist_ok=True)
            shutil.copy(cached, folder)
    code = """
import sys, briskrl
briskrl.train("CartPole-v1", algo="ppo", steps=3000, out=sys.argv[1])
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


def test_every_setting_has_one_meaning():
    explained = sorted(key for meanings in by_topic().values() for key in meanings)
    assert explained == sorted({key for algo in BUILT_IN for key in annotations(algo)})


def test_the_manuals_tables_are_those_of_the_results():
    pages, results = [page.read_text() for page in PAGES], publish.load()
    assert sum(page.count("<!-- table: ") for page in pages) == len(publish.TABLES)
    assert [publish.filled(page, results) for page in pages] == pages


def test_the_manuals_links_lead_somewhere():
    for page in PAGES:
        for path, part in re.findall(
            r'(?:\]\(|src=")([\w./-]*)(?:#([\w-]+))?[)"]', page.read_text()
        ):
            target = page.parent / path if path else page
            assert target.exists(), (page, path)
            titles = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE) if part else []
            anchors = [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles]
            assert not part or part in anchors, (page, path, part)


@pytest.mark.slow
@pytest.mark.parametrize(
    "page", [page for page in PAGES if "```python" in page.read_text()], ids=lambda page: page.stem
)
def test_the_manuals_python_examples_run(page, capsys):
    examples = re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL)
    Path("example.py").write_text("\n".join(examples))
    runpy.run_path("example.py", run_name="__main__")
    assert "Results are in" in capsys.readouterr().out


@pytest.mark.slow
@pytest.mark.parametrize(
    "page", [page for page in PAGES if "```sh" in page.read_text()], ids=lambda page: page.stem
)
def test_the_manuals_short_commands_run(cli, page):
    """Those that need a file of the user's, a cluster or minutes are in blocks with no language."""
    shutil.copytree(ROOT / "examples", "examples")
    blocks = re.findall(r"```sh\n(.*?)```", page.read_text(), re.DOTALL)
    for line in "".join(blocks).splitlines():
        program, *words = shlex.split(line, comments=True)
        status, _, errors = cli(*words)
        assert (program, status) == ("briskrl", 0), (line, errors)
