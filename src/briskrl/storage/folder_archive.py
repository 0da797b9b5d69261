"""A run folder as bytes, to travel between machines that share no disk."""

from collections.abc import Iterable
from pathlib import Path

from briskrl.storage import files
from briskrl.storage.folder import RunFolder
from briskrl.storage.replaced import Replaced

FolderArchive = dict[str, bytes]  # by each file's path in the folder, in the order to write them


def pack(folder: Path, extra: Iterable[Path] = ()) -> FolderArchive:
    """The run's own files, and none that the user has added."""
    run = RunFolder(folder)
    paths = (*extra, *run.files())
    return {path.relative_to(run.root).as_posix(): path.read_bytes() for path in paths}


def has_checkpoint(archive: FolderArchive) -> bool:
    return any(name.endswith(RunFolder("").latest.name) for name in archive)


def unpack(archive: FolderArchive, folder: Path, is_new_run: bool = False) -> None:
    """Writes it as a run would have, so that the folder can be resumed at every moment."""
    run = RunFolder(folder)
    replaced = Replaced(run)
    if is_new_run and run.config.exists():
        replaced.set_aside()
    run.summary.unlink(missing_ok=True)
    run.best.parent.mkdir(parents=True, exist_ok=True)
    for name, content in archive.items():
        files.deliver(run.root / name, content)
    for path in run.files():
        if path.relative_to(run.root).as_posix() not in archive:
            path.unlink()
    if has_checkpoint(archive):
        replaced.discard()
