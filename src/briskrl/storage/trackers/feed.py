"""The run's end of a tracker."""

import json
import queue
import subprocess
import sys
import threading
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from briskrl.core.errors import ending, require_extra, unknown, warn
from briskrl.system.processes import DETACHED

NAMES = ("wandb", "mlflow")
_SECONDS_TO_FINISH = 60.0


def chosen(log: str | Iterable[str] | None) -> tuple[str, ...]:
    """The trackers that the user has named, which are known and installed."""
    given = [log] if isinstance(log, str) else log or ()
    names = {name.strip().lower(): None for each in given for name in str(each).split(",")}
    for name in names:
        if name not in NAMES:
            raise unknown("tracker", name, NAMES)
        require_extra(f"--log {name}", name, name)
    return tuple(names)


class Feed:
    def __init__(self, name: str, folder: Path, settings: Mapping[str, Any]) -> None:
        self._name = name
        self._lines: queue.SimpleQueue[str | None] = queue.SimpleQueue()
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", f"{__package__}.serve", name, str(folder)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            text=True,
            **DETACHED,  # after a Ctrl-C, it still has the summary to send
        )
        self._is_open = True
        self._send(settings=settings)
        self._listener = threading.Thread(target=self._listen, daemon=True)
        self._listener.start()
        threading.Thread(target=self._relay, daemon=True).start()

    def write(self, steps: int, scalars: Mapping[str, float]) -> None:
        self._send(steps=steps, scalars=scalars)

    def conclude(self, summary: Mapping[str, Any]) -> None:
        self._send(summary=summary)

    def close(self) -> None:
        self._lines.put(None)
        try:
            self._listener.join(_SECONDS_TO_FINISH)
            self._fail(f"it had not finished after {_SECONDS_TO_FINISH:g} s")
        finally:
            self._is_open = False
            self._process.kill()

    def _send(self, **message: Any) -> None:
        if self._is_open:
            self._lines.put(json.dumps(message, default=repr) + "\n")

    def _relay(self) -> None:
        assert self._process.stdin
        with suppress(OSError), self._process.stdin as pipe:  # `_listen` says how it died
            for line in iter(self._lines.get, None):
                pipe.write(line)
                pipe.flush()

    def _listen(self) -> None:
        assert self._process.stdout
        with self._process.stdout as pipe:
            cause = pipe.read().strip()
        if status := self._process.wait():
            self._fail(cause or f"its process {ending(status)}")
        self._is_open = False

    def _fail(self, cause: str) -> None:
        if self._is_open:
            self._is_open = False
            warn(f"logging to {self._name} failed: {cause.rstrip('.')}. The run folder has it all.")
