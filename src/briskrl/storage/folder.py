"""Where each file of a run lives, and who may write there."""

import faulthandler
import json
import os
import re
import sys
import tomllib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, Literal

from filelock import BaseFileLock
from msgspec import Struct

from briskrl.core import secrets
from briskrl.core.arrays import State
from briskrl.core.errors import InputError, unknown, warn
from briskrl.storage import checkpoints, files
from briskrl.storage.checkpoints import Damaged
from briskrl.storage.formats import FORMAT
from briskrl.storage.seeds import SeedsFolder
from briskrl.storage.trackers.feed import NAMES
from briskrl.system.processes import command_line


class Entry(Struct):
    """A candidate of a race, and how it has done."""

    name: str = ""
    values: dict[str, Any] = {}  # the settings that make it, with "algo" among them
    is_reserve: bool = False
    status: Literal["waiting", "racing", "out", "diverged", "won"] = "waiting"
    steps: int = 0  # its own
    share: float = 0.0  # of the budget, that it has had
    # At each heat's end: the run's steps and seconds, and its own score.
    heats: list[tuple[int, float, float]] = []
    training: list[float] = []  # the mean of its latest training episodes, at those times

    @property
    def flags(self) -> str:
        """Those that train it alone."""
        words = ["--algo", str(self.values.get("algo"))]
        for key, value in self.values.items():
            text = str(value).lower() if isinstance(value, bool) else value
            words += ["--set", f"{key}={text}"] * (key != "algo")
        return command_line(words)


class Vitals(Struct):
    """vitals.json: what a diagnosis needs beyond episodes.csv."""

    steps: int = 0  # that were watched
    environment_seconds: float = 0.0  # of all actors together
    longest_episode: int = 0
    largest_reward: float = 0.0  # in size, after scaling and clipping
    observation_varies: bool = False
    has_masks: bool = False
    actions_matter: bool | None = None  # None: not tried
    has_dense_rewards: bool = False  # as far as a trial showed
    idle_reward: float | None = None  # if they are sparse, what doing nothing earns in a step
    first_scores: list[float] = []
    time: dict[str, float] = {}
    race: list[Entry] = []
    leader: int = 0  # the number of the candidate whose episodes tell how the run is doing
    given: list[str] = []  # the settings that the user chose, which all candidates share
    # Of continuous actions, lately: the largest range that any used, as a share of its bounds.
    action_spread: float | None = None
    ending_share: float | None = None  # of the latest episodes, that ended before a time limit
    has_gains: bool = False  # whether any reward has been positive


def default_path(env: str, algo: str, seed: int | str) -> Path:
    name = env.rpartition(":")[2].replace("/", "-")
    if name.lower().endswith(".cfg"):
        name = Path(env).stem
    return Path("runs") / re.sub(r"[^\w.-]", "", f"{name}-{algo}-{seed}")


def _with_format(config: str) -> str:
    return f"format = {FORMAT}\n{config}"


def _states_format(config: Path) -> bool:
    return config.is_file() and bool(re.search(rb"(?im)^\W*format\W*=", files.read_small(config)))


class RunFolder:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).expanduser()  # as it was typed, for messages
        self.root = self.path.absolute()  # since an environment may change the working folder
        self.config = self.root / "config.toml"
        self.episodes = self.root / "episodes.csv"
        self.summary = self.root / "summary.json"
        self.vitals = self.root / "vitals.json"
        self.curve = self.root / "curve.svg"
        self.crash = self.root / ".crash"  # is there while it trains, for a fatal fault's stack
        self.replaced = self.root / "replaced"
        self.best = self.root / "checkpoints" / "best.safetensors"
        self.latest = self.best.with_name("latest.safetensors")
        self.previous = self.best.with_name("previous.safetensors")
        self.replay = self.best.with_name("replay")
        self.has_saved = self.best.with_name(".saved")  # tells lost checkpoints from none so far
        self.is_policy = self.root / ".policy"  # marks a saved policy, which has no run to go on
        self._lock: BaseFileLock | None = None

    def former_best(self, steps: int) -> Path:
        return self.best.with_stem(f"best-{steps}")

    def former_bests(self) -> list[str]:
        """The names of the checkpoints that were the best until the task changed, oldest first."""
        names = (path.stem for path in self.best.parent.glob("best-*.safetensors"))
        return sorted((name for name in names if name[5:].isdecimal()), key=lambda n: int(n[5:]))

    def files(self) -> list[Path]:
        """Its own and none of the user's, in an order in which each needs only those before it."""
        found = [self.config, self.episodes, self.vitals, self.curve, self.crash]
        found += [self.root / f"{name}.{kind}" for name in NAMES for kind in ("id", "json")]
        found += [*self.root.glob("events.out.tfevents.*.briskrl"), *self.root.glob("last-video.*")]
        found += [path for path in self.replay.rglob("*.safetensors") if path.stem.isdecimal()]
        found += map(self.best.with_stem, self.former_bests())
        found += [self.best, self.previous, self.latest, self.has_saved, self.summary]
        return [path for path in found if path.is_file()]

    def claim(self) -> bool:
        """Says whether there is a run here, and if so keeps other processes out until `close`."""
        try:
            if not self._is_used():
                self._refuse_links()
                return False
            if self.is_policy.is_file():
                raise InputError(
                    f"{self.path} holds a saved policy. To train it further, give it as "
                    "--init-from, with another --out."
                )
            if self._has_results() and (_states_format(self.config) or self.has_saved.exists()):
                self._refuse_links()
                self._take_lock()
                return True
        except OSError as error:
            raise InputError(f"can't use {self.path}: {error.strerror}.") from error
        raise InputError(
            f"{self.path} exists and is not empty, but holds no run. Choose another with --out."
        )

    def create(self, config: str) -> None:
        try:
            self.best.parent.mkdir(parents=True, exist_ok=True)
            self._take_lock()
        except OSError as error:
            raise InputError(f"can't make the run folder {self.path}: {error.strerror}.") from error
        if self.config.exists():
            raise InputError(f"another process has just used {self.path}.")
        self.write_config(config)

    def reopen(self, config: str) -> None:
        self.best.parent.mkdir(exist_ok=True)
        self.summary.unlink(missing_ok=True)  # it would say that the run had ended
        old = self.config.read_text("utf-8-sig")
        if tomllib.loads(old) == tomllib.loads(_with_format(config)):
            return
        if re.search(r'^[^"\n]*#|#[^"\n]*$', old, re.MULTILINE):
            aside = files.set_aside(self.config)
            files.replace(aside, secrets.scrubbed(old).encode())  # an older release saved them
            warn(f"the settings have changed, so your comments on them are kept in {aside}.")
        self.write_config(config)

    @contextmanager
    def recording_crashes(self) -> Iterator[None]:
        was_enabled = faulthandler.is_enabled()
        with ExitStack() as stack:
            stack.callback(self.crash.unlink, missing_ok=True)
            file = stack.enter_context(self.crash.open("wb"))
            faulthandler.enable(file, all_threads=False)
            try:
                yield
            finally:
                faulthandler.disable()
                if was_enabled and sys.__stderr__:
                    faulthandler.enable(sys.__stderr__)

    def how_it_crashed(self) -> str | None:
        """A fatal fault's name and place, if that is how its last process ended."""
        if not self.crash.is_file():
            return None
        text = files.read_small(self.crash).decode(errors="replace")
        if not (fault := re.search(r"Fatal Python error: ([ -~]*)", text)):
            return None
        frames = re.findall(r'File "([ -~]*)", line (\d+) in ([ -~]*)', text)
        # The innermost frames may be of a library that only passed the call on.
        places = ", called from ".join(
            f"{name} ({Path(file).name}, line {line})" for file, line, name in frames[:3]
        )
        return f"its process crashed: {fault[1]}, in {places or 'compiled code'}."

    def close(self) -> None:
        if self._lock:
            self._lock.release()

    def write_config(self, config: str) -> None:
        files.replace(self.config, _with_format(config).encode())

    def write_summary(self, summary: dict[str, Any]) -> None:
        text = json.dumps({"format": FORMAT} | summary, indent=2)
        files.replace(self.summary, f"{text}\n".encode())

    def read_summary(self) -> dict[str, Any]:
        """Empty unless there is a whole one. Nothing in it is needed to resume."""
        with suppress(OSError, ValueError, TypeError, RecursionError):
            if self.summary.is_file():
                return {**json.loads(files.read_small(self.summary))}
        return {}

    def read_vitals(self) -> Vitals | None:
        # A power cut may leave it empty, since training doesn't wait for the disk.
        is_there = self.vitals.is_file() and self.vitals.stat().st_size
        return files.read_json(self.vitals, Vitals) if is_there else None

    def saves(self, only: str | None = None) -> Iterator[tuple[Path, State]]:
        """The latest checkpoint and the one before, as far as they are whole.

        It is an error if all that are there are damaged.
        """
        faults, paths = [], [path for path in (self.latest, self.previous) if path.exists()]
        for path in paths:
            try:
                state = checkpoints.read(path, only)
            except Damaged as fault:
                faults.append(str(fault))
                continue
            if faults:
                warn(f"{faults[0]}. Falling back to the checkpoint before it.")
            yield path, state
        if faults and len(faults) == len(paths):
            raise InputError(f"{'. '.join(faults)}. There is no other to fall back to.")

    def policy(self, which: str) -> tuple[Path, State]:
        if which not in (names := ("best", "latest", *self.former_bests())):
            raise unknown("checkpoint", which, names)
        if which != "latest" and (path := self.best.with_stem(which)).exists():
            return path, checkpoints.read(path, "policy")
        for found in self.saves("policy"):
            return found
        if self.config.is_file():
            is_replacing = (self.replaced / self.config.name).is_file()
            older = f" The one that it is to replace is in {self.path / self.replaced.name}."
            raise InputError(
                f"the run in {self.path} has not saved a checkpoint yet.{older * is_replacing}"
            )
        if (seeds := SeedsFolder(self.path)).roll.is_file():
            raise InputError(f"{self.path} holds several seeds. Name one, such as {seeds.run(0)}.")
        raise InputError(f"there is no briskrl run in {self.path}.")

    def _has_results(self) -> bool:
        """A copy of a run's config.toml alone doesn't make a folder a run."""
        return self.best.parent.is_dir() or self.summary.is_file()

    def _is_used(self) -> bool:
        if not self.root.is_dir():
            return self.root.exists()
        # What a run leaves if it is killed before it has written its settings.
        traces = {".lock", ".config.toml.partial", "checkpoints"}
        if (self.replaced / self.config.name).is_file():
            traces.add(self.replaced.name)
        if any(path.name not in traces for path in self.root.iterdir()):
            return True
        return self.best.parent.exists() and any(self.best.parent.iterdir())

    def _refuse_links(self) -> None:
        """A link in someone else's run could have us write anywhere."""
        for folder in (self.root, self.best.parent, self.replay, *self.replay.glob("*-*")):
            for path in folder.glob("*"):
                if path.is_symlink() or not (path.is_file() or path.is_dir()):
                    raise InputError(f"{path} is not a plain file, so no run is written there.")

    def _take_lock(self) -> None:
        self._lock = self._lock or files.lock(
            self.root, busy=f"{self.path} is in use: another process is training it."
        )
