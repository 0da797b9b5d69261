"""Runs the last release, so that a benchmark can time it beside today's code."""

import os
import shutil
import subprocess
from functools import cache
from pathlib import Path
from typing import Any
from unittest import mock

from benchmarks.harness import ROOT, fresh_folder

RELEASE = "e7e2347"


@cache
def _source() -> Path:
    folder = Path(fresh_folder())
    archive = folder / "release.tar"
    subprocess.run(["git", "archive", RELEASE, "src", "-o", archive], cwd=ROOT, check=True)
    shutil.unpack_archive(archive, folder)
    return folder / "src"


def as_released() -> Any:
    """Within this context or decorator, a new process runs the last release."""
    return mock.patch.dict(os.environ, PYTHONPATH=str(_source()))
