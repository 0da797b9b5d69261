"""Arrays in memory that two processes share. It can't outlive them."""

import math
import mmap
import os
import secrets
import sys
import tempfile

import numpy as np

from briskrl.core.arrays import CACHE_LINE, Arrays, Shapes


def create() -> int:
    """Returns a file descriptor or, on Windows, a number that names the memory while it is used."""
    if sys.platform == "win32":
        return secrets.randbits(128)
    if sys.platform == "linux":
        return os.memfd_create("briskrl")  # unlike /dev/shm, not capped at 64 MB in Docker
    with tempfile.TemporaryFile() as file:
        return os.dup(file.fileno())


def release(descriptor: int) -> None:
    if sys.platform != "win32":
        os.close(descriptor)


def attach(descriptor: int, shapes: Shapes, slots: int) -> list[Arrays]:
    places, size = [], CACHE_LINE
    for slot in range(slots):
        for name, (shape, dtype) in shapes.items():
            places.append((slot, name, size))
            size += -(-math.prod(shape) * np.dtype(dtype).itemsize // CACHE_LINE) * CACHE_LINE
    if sys.platform == "win32":
        memory = mmap.mmap(-1, size, tagname=f"briskrl-{descriptor}")
    else:
        if os.fstat(descriptor).st_size < size:
            os.ftruncate(descriptor, size)
        memory = mmap.mmap(descriptor, size)
    arrays: list[Arrays] = [{} for _ in range(slots)]
    for slot, name, offset in places:
        arrays[slot][name] = np.ndarray(*shapes[name], buffer=memory, offset=offset)
    return arrays
