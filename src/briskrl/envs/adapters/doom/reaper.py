"""A process that outlasts its parent by a moment, to clear away the parent's Doom engines.

An engine whose controller is killed waits for ever, and leaves its shared memory behind. Run as a
script, this makes a folder and prints its path. When its input closes, however that comes about, it
kills every process that works in the folder, and removes their files.
"""

import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any


def engines(folder: str, processes: Any) -> Iterator[tuple[Any, str]]:
    """Each engine among psutil's `processes` that was started for `folder`, with its id."""
    import psutil

    for process in processes:
        with suppress(psutil.Error, ValueError):
            words = process.cmdline()
            if Path(words[words.index("-config") + 1]).parent == Path(folder):
                yield process, words[words.index("+viz_instance_id") + 1]


def unlink_shared_memory(instance: str) -> None:
    """Those who have it open keep it."""
    for kind in ("SM", "MQCtr", "MQDoom"):
        Path("/dev/shm", f"ViZDoom{kind}{instance}").unlink(missing_ok=True)


def main() -> None:
    folder = tempfile.mkdtemp(prefix="briskrl-doom-")
    with suppress(BrokenPipeError):
        print(folder, flush=True)
        sys.stdin.read()
    import psutil

    for process, instance in engines(folder, psutil.process_iter()):
        with suppress(psutil.Error):
            process.kill()
        unlink_shared_memory(instance)
    shutil.rmtree(folder, ignore_errors=True)


if __name__ == "__main__":
    main()
