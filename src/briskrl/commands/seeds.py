"""`briskrl train --seeds`: one run for each seed, each in a process of its own."""

import os
import queue
import subprocess
import sys
import threading
from collections import deque
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import IO

import msgspec

from briskrl.commands.train import Training
from briskrl.core import secrets
from briskrl.core.errors import InputError, RunError, brief, ending
from briskrl.envs import sources
from briskrl.insight.score import FinalScore, Score, shown
from briskrl.run.display import OPENING
from briskrl.storage.folder import RunFolder, default_path
from briskrl.storage.seeds import Roll, SeedsFolder
from briskrl.system.interrupts import Stop, stopping
from briskrl.system.machine import usable_cores
from briskrl.system.output import tolerant_output
from briskrl.system.processes import ASK_TO_STOP, DETACHED, command_line, end_family

_ERROR = "briskrl: error: "
_Line = tuple[int, bool, str | None]  # the seed, whether it is an error, and None at the end


class _Child:
    def __init__(self, seed: int, words: list[str], lines: "queue.SimpleQueue[_Line]") -> None:
        self.errors: deque[str] = deque(maxlen=200)  # from its own message on, if it has one
        self.streams = 2
        self._is_cleared = False
        # In a session of its own, a Ctrl-C reaches it once, from us: two would stop it unsaved.
        self.process = subprocess.Popen(
            [sys.executable, "-P", "-m", "briskrl.cli.seed", *words],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            errors="replace",
            **DETACHED,
        )

        def relay(stream: IO[str], is_error: bool) -> None:
            for line in stream:
                lines.put((seed, is_error, line.rstrip("\n")))
            lines.put((seed, is_error, None))

        for job in ((self.process.stdout, False), (self.process.stderr, True)):
            threading.Thread(target=relay, args=job, daemon=True).start()

    def clear(self) -> None:
        """Ends it, and whatever its environments have started, which would hold its pipes open."""
        if not self._is_cleared:
            self._is_cleared = True
            end_family(self.process.pid)
            self.process.wait()

    @property
    def message(self) -> str:
        said = "\n".join(self.errors).removeprefix(_ERROR)
        return said or f"its process {ending(self.process.returncode)}."


class _Seeds:
    def __init__(
        self, folder: SeedsFolder, roll: Roll, count: int, width: int, words: Sequence[str]
    ) -> None:
        self._folder, self._roll = folder, roll
        self._waiting = deque(range(count))
        self._width, self._words = width, words
        self._children: dict[int, _Child] = {}
        self._lines: queue.SimpleQueue[_Line] = queue.SimpleQueue()
        self._is_accepted = False  # whether any seed has got past the checks of the input
        self.refusal: str | None = None
        self.failed: list[int] = []

    def run(self, stop: Stop) -> None:
        is_stopping = False
        try:
            while self._children or (self._waiting and not (is_stopping or self.refusal)):
                if stop.signal and not is_stopping:
                    is_stopping = True
                    for child in self._children.values():
                        child.process.send_signal(ASK_TO_STOP)
                # The first goes alone, so that bad input is refused before anything is written.
                room = (self._width if self._is_accepted else 1) - len(self._children)
                for _ in range(0 if is_stopping else min(room, len(self._waiting))):
                    self._start(self._waiting.popleft())
                for child in self._children.values():
                    if child.process.poll() is not None:
                        child.clear()
                try:
                    self._hear(*self._lines.get(timeout=0.2), is_stopping)
                except queue.Empty:
                    continue
        finally:
            for child in self._children.values():
                child.clear()

    def _start(self, seed: int) -> None:
        own = [f"--seed={seed}", f"--out={self._folder.run(seed)}"]
        first = [str(os.getpid()), str(self._width), self._roll.overwrite or ""]
        words = [*first, "train", *own, *self._words]
        self._children[seed] = _Child(seed, words, self._lines)

    def _hear(self, seed: int, is_error: bool, line: str | None, is_stopping: bool) -> None:
        child = self._children[seed]
        if line is None:
            child.streams -= 1
            if not child.streams:
                self._bury(seed, is_stopping)
        elif is_error and (child.errors or line.startswith((_ERROR, "Traceback"))):
            child.errors.append(line)
        else:
            print(f"[seed {seed}] {line}", file=sys.stderr if is_error else sys.stdout, flush=True)
            if line.startswith(OPENING) and not is_error:
                self._note(seed, None)

    def _bury(self, seed: int, is_stopping: bool) -> None:
        child = self._children.pop(seed)
        status = child.process.wait()
        child.clear()
        if status == 2 and not self._is_accepted:
            self.refusal = child.message
        elif status and not is_stopping:
            print(f"[seed {seed}] failed: {child.message}", file=sys.stderr, flush=True)
            self.failed.append(seed)
            self._note(seed, brief(child.message))
        elif not status:
            self._note(seed, None)

    def _note(self, seed: int, failure: str | None) -> None:
        self._is_accepted = True
        self._roll.failures.pop(seed, None)
        self._roll.failures |= {seed: failure} if failure else {}
        self._folder.write(self._roll)


def _train_here(
    folder: SeedsFolder, roll: Roll, count: int, words: Sequence[str], stop: Stop
) -> list[int]:
    """Returns the seeds that failed."""
    width = min(count, usable_cores())
    seeds = _Seeds(folder, roll, count, width, words)
    seeds.run(stop)
    if seeds.refusal:
        is_shared = width > 1 and "is usable here" in seeds.refusal
        raise InputError(seeds.refusal + f" ({width} seeds share the memory.)" * is_shared)
    return seeds.failed


@tolerant_output()
def train_seeds(training: Training, count: int, words: Sequence[str]) -> None:
    """`words` are the same request, as the arguments of `train` that every seed gets.

    They leave out --overwrite.
    """
    request = training.request()
    usual = default_path(sources.name_of(request.require_env()), request.label, "seeds")
    folder = SeedsFolder(Path(training.out).expanduser() if training.out else usual)
    with closing(folder), stopping() as stop, stop.allowing(grace=None):
        roll = folder.claim()
        training = replace(
            training,
            overwrite=roll.begin(secrets.scrubbed(repr(words)), training.overwrite),
            overwrite_id=roll.overwrite,
        )
        roll.seeds = max(roll.seeds, count)
        if training.cluster is None:
            own = ["--overwrite"] * training.overwrite
            failed = _train_here(folder, roll, count, [*own, *words], stop)
        else:
            from briskrl.commands.cluster_seeds import spread_seeds

            failed = spread_seeds(training, folder, roll, count, stop)
        if roll.overwrite and not (stop.signal or failed):
            roll.overwrite = None
            folder.write(roll)
    if stop.signal:
        raise stop.exception()
    for seed in range(count):
        summary = RunFolder(folder.run(seed)).read_summary()
        best = msgspec.convert(summary.get("best"), Score | None)
        final = FinalScore.of(best, summary.get("recent_mean"))
        scored = f"final score {shown(final.value)}. {final.basis}" if final else "no score"
        print(f"Seed {seed}: {'failed' if seed in failed else scored}")
    report = ["briskrl", "report", str(folder.path), "--out", "report.html"]
    print(f"To compare them: {command_line(report)}")
    if failed:
        names = ", ".join(map(str, sorted(failed)))
        raise RunError(f"{len(failed)} of {count} seeds failed: {names}.")
