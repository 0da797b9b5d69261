"""Every random stream of a run is derived from (seed, role, index), so none depends on another."""

import zlib

import numpy as np


def generator(seed: int, role: str, index: int = 0, *more: int) -> np.random.Generator:
    key = (zlib.crc32(role.encode()), index, *more)
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=key))


def draw_seed(rng: np.random.Generator) -> int:
    """A seed for other people's code, some of which takes only 31 bits."""
    return int(rng.random() * 2**31)
