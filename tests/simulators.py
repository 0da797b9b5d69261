"""Environments with the habits of real simulators. Each pays 1 a step for repeating its cue."""

import argparse
import ctypes
import multiprocessing
import os
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import gymnasium
import numpy as np
from gymnasium import spaces


class Parrot(gymnasium.Env):
    observation_space = spaces.Box(0, 1, (1,))
    action_space = spaces.Discrete(2)
    length = 8

    def draw(self):
        return self.np_random.integers(2)

    def show(self):
        self.cue = self.draw()
        return np.float32([self.cue])

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.count = 0
        return self.show(), {}

    def step(self, action):
        reward, self.count = float(action == self.cue), self.count + 1
        return self.show(), reward, self.count >= self.length, False, {}


class Greedy(Parrot):
    """Uses its arguments up."""

    def __init__(self, options):
        self.length = options["lengths"].pop() if options["lengths"] else 99


class Licensed(Parrot):
    """There are only so many seats, for all processes together."""

    def __init__(self, folder, seats=1):
        self.seat = Path(folder, f"{os.getpid()}-{id(self)}.seat")
        if len(list(Path(folder).glob("*.seat"))) >= seats:
            raise OSError("no licence is free")
        self.seat.touch()

    def close(self):
        self.seat.unlink()


class Singleton(Parrot):
    """All the instances of a process count the same steps."""

    steps = [0]
    count = property(lambda self: self.steps[0], lambda self, n: self.steps.__setitem__(0, n))

    def __init__(self, is_seeded=True):
        self.own = None if is_seeded else np.random.default_rng()

    def draw(self):
        return (self.own or self.np_random).integers(2)


class Nomad(Parrot):
    """Keeps its cue in a file, in a folder of its own that it moves to."""

    def __init__(self, home):
        os.chdir(tempfile.mkdtemp(dir=home))
        self.note = Path.cwd()

    def draw(self):
        assert Path.cwd() == self.note
        return super().draw()


class LateNomad(Parrot):
    episodes = 0

    def reset(self, **options):
        self.episodes += 1
        if self.episodes == 70:
            os.chdir(tempfile.gettempdir())
        return super().reset(**options)


def echo(pipe):
    while True:
        pipe.send(pipe.recv())


class Parent(Parrot):
    def __init__(self, method):
        context = multiprocessing.get_context(method)
        self.pipe, theirs = context.Pipe()
        self.child = context.Process(target=echo, args=(theirs,), daemon=True)
        self.child.start()
        theirs.close()

    def draw(self):
        self.pipe.send(super().draw())
        return self.pipe.recv()

    def close(self):
        self.child.terminate()
        self.child.join()


class Litterer(Parrot):
    def draw(self):
        self.scene = [np.ones(20_000)]
        self.scene.append(self.scene)
        return super().draw()


class Gambler(Parrot):
    """Draws from the global generators, and parses the command line."""

    def __init__(self):
        argparse.ArgumentParser().parse_args()

    def draw(self):
        return (np.random.randint(2) + random.randrange(2)) % 2  # noqa: NPY002


class Crasher(Parrot):
    """Starts a child that would outlive it. Once there is a file `crash`, it segfaults."""

    def __init__(self):
        self.child = subprocess.Popen([sys.executable, "-S", "-c", "import time; time.sleep(99)"])
        Path("child").write_text(str(self.child.pid))

    def step(self, action):
        if Path("crash").exists():
            ctypes.string_at(0)
        return super().step(action)

    def close(self):
        self.child.kill()
        self.child.wait()


class Endless(Parrot):
    length, nap = 10**9, 0.0

    def step(self, action):
        time.sleep(self.nap)
        return super().step(action)


class Chatty(Parrot):
    def reset(self, **options):
        print("a new episode" * 10)
        return super().reset(**options)


def normalized():
    return gymnasium.wrappers.NormalizeReward(gymnasium.wrappers.NormalizeObservation(Parrot()))
