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
from briskrl.core.processes import DETACHED
from briskrl.envs.doom import janitor
from briskrl.envs.doom.scenarios import Scenario, configure


class _Yard:
    """The folder that this process's engines work in. It lasts while any of them does."""

    def __init__(self) -> None:
        self._engines = 0

    def enter(self) -> str:
        if not self._engines:
            self._janitor = subprocess.Popen(
                [sys.executable, "-P", janitor.__file__],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                text=True,
                **DETACHED,  # whatever signals our group passes it by
            )
            assert self._janitor.stdout is not None
            self._folder: str = self._janitor.stdout.readline().rstrip("\n")
        self._engines += 1
        return self._folder

    def leave(self) -> None:
        self._engines -= 1
        if not self._engines:
            self._janitor.communicate()


_YARD = _Yard()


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
        folder, self._is_open = _YARD.enter(), True
        game.set_doom_config_path(str(Path(folder, "engine.ini")))
        unblock = _block_signals()
        try:
            with contextlib.chdir(folder):  # it makes a folder wherever it is started
                game.init()
            for _, instance in janitor.engines(folder, psutil.Process().children()):
                janitor.unlink_shared_memory(instance)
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
                _YARD.leave()
