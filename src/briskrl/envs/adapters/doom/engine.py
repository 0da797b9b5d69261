"""Starts and stops ViZDoom's engine processes, so that none outlives the process that owns it."""

import contextlib
import signal
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

import psutil
import vizdoom

from briskrl.core.errors import InputError
from briskrl.envs.adapters.doom import reaper
from briskrl.envs.adapters.doom.scenarios import Scenario, configure
from briskrl.system.processes import DETACHED


class _WorkingFolder:
    """The folder that this process's engines work in. It lasts while any of them does."""

    def __init__(self) -> None:
        self._engines = 0

    def enter(self) -> str:
        if not self._engines:
            self._reaper = subprocess.Popen(
                [sys.executable, "-P", reaper.__file__],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                text=True,
                **DETACHED,  # whatever signals our group passes it by
            )
            assert self._reaper.stdout is not None
            self._folder: str = self._reaper.stdout.readline().rstrip("\n")
        self._engines += 1
        return self._folder

    def leave(self) -> None:
        self._engines -= 1
        if not self._engines:
            self._reaper.communicate()


_WORKING_FOLDER = _WorkingFolder()


def _block_signals() -> Callable[[], object]:
    """The engine inherits the mask, and so lives through a Ctrl-C until the run has saved."""
    if sys.platform == "win32":
        return lambda: None
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, (signal.SIGINT, signal.SIGTERM))
    return lambda: signal.pthread_sigmask(signal.SIG_SETMASK, mask)


class Engine:
    def __init__(self, scenario: Scenario) -> None:
        game = self.game = configure(scenario)
        # The engine draws no final frame at its own time limit, so the environment keeps the time.
        self.timeout: int = game.get_episode_timeout()
        game.set_episode_timeout(0)
        folder, self._is_open = _WORKING_FOLDER.enter(), True
        game.set_doom_config_path(str(Path(folder, "engine.ini")))
        unblock = _block_signals()
        try:
            with contextlib.chdir(folder):  # it makes a folder wherever it is started
                game.init()
            for _, instance in reaper.engines(folder, psutil.Process().children()):
                reaper.unlink_shared_memory(instance)
        except (
            vizdoom.FileDoesNotExistException,
            vizdoom.ViZDoomErrorException,
            vizdoom.ViZDoomUnexpectedExitException,
        ) as error:
            self.close()
            raise InputError(f"ViZDoom can't start {scenario.path}: {error}") from error
        finally:
            try:
                unblock()
            except BaseException:  # a signal had been waiting
                self.close()
                raise

    def close(self) -> None:
        if self._is_open:
            self._is_open = False
            try:
                self.game.close()
            finally:
                _WORKING_FOLDER.leave()
