"""The run that `--overwrite` replaces. It waits in a subfolder until the new one has started."""

import shutil
from pathlib import Path

from briskrl.core.errors import InputError
from briskrl.storage.folder import RunFolder
from briskrl.storage.trackers.feed import NAMES

_MARK = ".set-aside"  # tells our subfolder from one that the user gave the same name


def _run_files(folder: RunFolder) -> list[Path]:
    """Whatever else the user keeps there stays. The settings come last: they make it a run."""
    found = [*folder.root.glob("events.out.tfevents.*.briskrl"), *folder.root.glob("last-video.*")]
    found += [folder.root / f"{name}.id" for name in NAMES]
    found += [folder.summary, folder.episodes, folder.vitals, folder.curve, folder.crash]
    return [path for path in (*found, folder.best.parent, folder.config) if path.exists()]


def _remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink()


class Replaced:
    def __init__(self, folder: RunFolder) -> None:
        self._folder, self._aside = folder, RunFolder(folder.replaced)

    @property
    def exists(self) -> bool:
        return (self._aside.root / _MARK).exists()

    def set_aside(self) -> None:
        if self._aside.root.exists() and not self.exists:
            raise InputError(f"--overwrite needs the name {self._aside.path}. Move that away.")
        # If a whole run is waiting already, then the one in its place never started.
        is_waiting = self._aside.config.exists()
        self._aside.root.mkdir(exist_ok=True)
        (self._aside.root / _MARK).touch()
        for path in _run_files(self._folder):
            if is_waiting:
                _remove(path)
            else:
                path.rename(self._aside.root / path.name)

    def put_back(self) -> None:
        """Does nothing once it has been discarded."""
        if self.exists:
            for path in _run_files(self._folder):
                _remove(path)
            for path in _run_files(self._aside):
                path.rename(self._folder.root / path.name)
            self.discard()

    def discard(self) -> None:
        if self.exists:
            (self._aside.root / _MARK).unlink()
            shutil.rmtree(self._aside.root)
