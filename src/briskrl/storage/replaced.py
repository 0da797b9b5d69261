"""The run that `--overwrite` replaces. It waits in a subfolder until the new one is whole."""

import shutil
from contextlib import suppress

from briskrl.core.errors import InputError
from briskrl.storage.folder import RunFolder

_MARK = ".set-aside"  # tells our subfolder from one that the user gave the same name


def _move(source: RunFolder, target: RunFolder) -> None:
    """The settings go last, so a folder that has them has lost nothing that isn't in the other."""
    for path in reversed(source.files()):
        moved = target.root / path.relative_to(source.root)
        moved.parent.mkdir(parents=True, exist_ok=True)
        path.rename(moved)


def _remove(folder: RunFolder) -> None:
    for path in reversed(folder.files()):
        path.unlink()


def _prune(folder: RunFolder) -> None:
    for path in (*folder.replay.glob("policy-*"), folder.replay):
        with suppress(OSError):  # it is gone, or holds something
            path.rmdir()


class Replaced:
    def __init__(self, folder: RunFolder) -> None:
        self._folder, self._aside = folder, RunFolder(folder.replaced)

    @property
    def exists(self) -> bool:
        return (self._aside.root / _MARK).exists()

    def set_aside(self) -> None:
        if self._aside.root.exists() and not self.exists:
            raise InputError(f"--overwrite needs the name {self._aside.path}. Move that away.")
        if self._aside.config.exists():  # a run is waiting, so the one in its place was never whole
            _remove(self._folder)
        else:
            self._aside.root.mkdir(exist_ok=True)
            (self._aside.root / _MARK).touch()
            _move(self._folder, self._aside)
        _prune(self._folder)

    def put_back(self) -> None:
        """Does nothing once it has been discarded."""
        if self.exists and self._aside.config.exists():
            _remove(self._folder)
            _prune(self._folder)
            _move(self._aside, self._folder)
        self.discard()

    def discard(self) -> None:
        if self.exists:
            self._aside.config.unlink(missing_ok=True)
            _remove(self._aside)
            shutil.rmtree(self._aside.root)
