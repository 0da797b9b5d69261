"""E: the seconds that the bare emulator needs for 1,000,000 Pong steps on all usable cores."""

import multiprocessing
import random
import time

from ale_py import ALEInterface, LoggerMode, roms

from benchmarks.harness import Result
from briskrl.system.machine import usable_cores

SECONDS = 8


def _rate(seed: int) -> float:
    ALEInterface.setLoggerMode(LoggerMode.Error)
    ale = ALEInterface()
    ale.setInt("frame_skip", 4)
    ale.setFloat("repeat_action_probability", 0.0)
    ale.loadROM(str(roms.get_rom_path("pong")))
    actions, chance = ale.getMinimalActionSet(), random.Random(seed)
    steps, started = 0, time.perf_counter()
    while (elapsed := time.perf_counter() - started) < SECONDS:
        ale.act(chance.choice(actions))
        steps += 1
        if ale.game_over():
            ale.reset_game()
    return steps / elapsed


def measure() -> float:
    with multiprocessing.get_context("spawn").Pool(usable_cores()) as pool:
        return 1_000_000 / sum(pool.map(_rate, range(usable_cores())))


class Timer:
    """Gives runs, made one after another, the mean of an E measured before each and one after."""

    def __init__(self) -> None:
        self.e = measure()

    def __call__(self, run: Result) -> Result:
        before, self.e = self.e, measure()
        e = (before + self.e) / 2
        return run | {"E": e, "in_E": run["seconds"] / e}
