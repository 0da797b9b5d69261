"""The state of the whole process that an environment may use as its own: the working folder, and
the global random generators.
"""

import os
import random
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

Snapshot = dict[str, Any]


class _Part(NamedTuple):
    get: Callable[[], Any]
    put: Callable[[Any], Any]
    seed: Callable[[int], Any]


def _numpy_state() -> tuple[Any, ...]:
    kind, keys, *rest = np.random.get_state()  # noqa: NPY002
    return kind, np.asarray(keys).tobytes(), *rest  # as bytes, so that two can be compared


def _put_numpy_state(state: Any) -> None:
    kind, keys, place, has_spare, spare = state
    np.random.set_state((kind, np.frombuffer(keys, "u4"), place, has_spare, spare))  # noqa: NPY002


def _put_torch_state(state: bytes) -> None:
    torch = sys.modules["torch"]
    torch.set_rng_state(torch.frombuffer(bytearray(state), dtype=torch.uint8))


_PARTS = {
    "folder": _Part(os.getcwd, os.chdir, lambda seed: None),
    "random": _Part(random.getstate, random.setstate, random.seed),
    "numpy": _Part(_numpy_state, _put_numpy_state, np.random.seed),
    "torch": _Part(
        lambda: sys.modules["torch"].get_rng_state().numpy().tobytes(),
        _put_torch_state,
        lambda seed: sys.modules["torch"].default_generator.manual_seed(seed),
    ),
}


def all_parts() -> tuple[str, ...]:
    return tuple(name for name in _PARTS if name != "torch" or name in sys.modules)


def take(parts: Iterable[str]) -> Snapshot:
    return {name: _PARTS[name].get() for name in parts}


def put(snapshot: Snapshot) -> None:
    for name, state in snapshot.items():
        _PARTS[name].put(state)


def reseed(parts: Iterable[str], seed: int) -> None:
    for name in parts:
        _PARTS[name].seed(seed % 2**32)


@contextmanager
def borrowed(seed: int) -> Iterator[None]:
    """Seeds the generators. Afterwards, all is as it was."""
    before = take(all_parts())
    reseed(before, seed)
    try:
        yield
    finally:
        put(before)
