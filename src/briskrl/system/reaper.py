"""A process that ends whatever an environment has started, if the run dies without closing it.

It is run as a script, and then imports nothing of ours.
"""

import os
import secrets
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

_MARK = "BRISKRL_REAPER"  # an environment variable, which finds those that left the family too
_NAP, _GRACE = 0.25, 1.5  # seconds


@contextmanager
def watching() -> Iterator[None]:
    """Watches the processes that are started within this block."""
    from briskrl.system.processes import DETACHED

    nowhere, before = subprocess.DEVNULL, os.environ.get(_MARK)
    mark = secrets.token_hex(8)
    reaper = subprocess.Popen(
        [sys.executable, "-P", __file__, str(os.getpid()), mark],
        stdin=nowhere,
        stdout=nowhere,
        stderr=nowhere,
        **DETACHED,  # whatever signals our group passes it by
    )
    os.environ[_MARK] = mark
    try:
        yield
    finally:
        os.environ.pop(_MARK, None)
        os.environ.update({_MARK: before} if before else {})
        reaper.kill()
        reaper.wait()


def main(parent: int, mark: str) -> None:
    time.sleep(_NAP)  # a very short run is spared the import
    import psutil

    me, family = psutil.Process(), set()
    with suppress(psutil.Error):
        run = psutil.Process(parent)
        while run.is_running() and run.status() != psutil.STATUS_ZOMBIE:
            family |= set(run.children(recursive=True)) - {me, *me.parents()}
            family = {process for process in family if process.is_running()}
            time.sleep(_NAP)
    family |= {
        p for p in psutil.process_iter(["environ"]) if (p.info["environ"] or {}).get(_MARK) == mark
    }
    left = []
    for process in family:
        with suppress(psutil.Error):  # the user's script may have had children before the run
            left += [process] if process.create_time() >= me.create_time() else []
    # Workers get a moment to close their environments themselves.
    for end in (psutil.Process.terminate, psutil.Process.kill):
        left = psutil.wait_procs(left, timeout=_GRACE)[1]
        for process in left:
            with suppress(psutil.Error):
                end(process)


if __name__ == "__main__":
    main(int(sys.argv[1]), sys.argv[2])
