"""Compiles the kernels that every run needs on other cores, while this process does the rest."""

import gc
import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

from briskrl.engines.compiled.workspace import learning_kernels
from briskrl.kernels import mlp, optimisers
from briskrl.kernels.pointers import address_of
from briskrl.system.processes import DETACHED

_MOST_HELPERS = 4  # which is about as many as there are slow kernels


@contextmanager
def compiling_ahead(cores: int) -> Iterator[None]:
    """Does nothing if they are cached, or can't be."""
    slow = [each for each, _ in learning_kernels(mlp, optimisers.adam)]
    with ExitStack() as stack:
        for _ in range(min(cores - 1, _MOST_HELPERS, sum(each.is_missing for each in slow))):
            quiet: Any = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
            command = [sys.executable, "-P", "-m", __name__]
            variables = os.environ | {"OPENBLAS_NUM_THREADS": "1"}
            with suppress(OSError):
                helper = subprocess.Popen(command, env=variables, **quiet, **DETACHED)
                stack.enter_context(helper)
                stack.callback(helper.kill)
        yield


def serve() -> None:
    """It starts with those that a run needs last, so that the two meet halfway."""
    gc.disable()
    for each, kinds in reversed(learning_kernels(mlp, optimisers.adam)):
        if not each.is_being_compiled:
            address_of(each, *kinds)


if __name__ == "__main__":
    serve()
