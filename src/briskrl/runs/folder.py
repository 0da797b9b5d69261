"""Where each file of a run lives."""

import json
import os
import re
from pathlib import Path
from typing import Any

from briskrl.core.errors import InputError, unknown
from briskrl.runs import files
from briskrl.runs.checkpoints import FORMAT


def default_path(env: str, algo: str, seed: int) -> Path:
    name = env.rpartition(":")[2].replace("/", "-")
    if name.lower().endswith(".cfg"):
        name = Path(env).stem
    return Path("runs") / re.sub(r"[^\w.-]", "", f"{name}-{algo}-{seed}")


class RunFolder:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).expanduser()
        self.config = self.path / "config.toml"
        self.episodes = self.path / "episodes.csv"
        self.summary = self.path / "summary.json"
        self.best = self.path / "checkpoints" / "best.safetensors"
        self.latest = self.path / "checkpoints" / "latest.safetensors"

    def require_unused(self) -> None:
        try:
            is_used = self.path.exists() and not (
                self.path.is_dir() and not any(self.path.iterdir())
            )
        except OSError as error:
            raise InputError(f"can't use {self.path}: {error.strerror}.") from error
        if is_used:
            what = "holds a run already" if self.config.exists() else "exists and is not empty"
            raise InputError(f"{self.path} {what}. Choose another with --out, or remove it.")

    def create(self, config: str) -> None:
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            self.best.parent.mkdir()  # fails if another run has just taken the folder
        except OSError as error:
            raise InputError(f"can't make the run folder {self.path}: {error.strerror}.") from error
        files.replace(self.config, f"format = {FORMAT}\n{config}".encode())

    def write_summary(self, summary: dict[str, Any]) -> None:
        text = json.dumps({"format": FORMAT} | summary, indent=2)
        files.replace(self.summary, f"{text}\n".encode())

    def checkpoint(self, which: str) -> Path:
        """Until a run has evaluated its policy, its best checkpoint is the latest."""
        order = {"best": [self.best, self.latest], "latest": [self.latest]}
        if which not in order:
            raise unknown("checkpoint", which, order)
        for path in order[which]:
            if path.is_file():
                return path
        if self.config.is_file():
            raise InputError(f"the run in {self.path} has not saved a checkpoint yet.")
        raise InputError(f"there is no briskrl run in {self.path}.")
