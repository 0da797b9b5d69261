"""A process that ends whatever an environment has started, if the run dies without closing it.

It is run as a script, so it imports nothing of ours.
"""

import os
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

_MARK = "BRISKRL_JANITOR"  # an environment variable, which finds those that left the family too
_NAP, _GRACE = 0.25, 1.5  # seconds


@contextmanager
def watching() -> Iterator[None]:
    """Watches the processes that are started within this block."""
    nowhere, before = subprocess.DEVNULL, os.environ.get(_MARK)
    janitor = subprocess.Popen(
        [sys.executable, "-P", __file__, str(os.getpid())],
        stdin=nowhere,
        stdout=nowhere,
        stderr=nowhere,
        start_new_session=True,  # whatever signals our group passes it by
    )
    os.environ[_MARK] = f"{os.getpid()}:{janitor.pid}"
    try:
        yield
    finally:
        os.environ.pop(_MARK, None)
        os.environ.update({_MARK: before} if before else {})
        janitor.kill()
        janitor.wait()


def main(parent: int) -> None:
    time.sleep(_NAP)  # a very short run is spared the import
    import psutil

    me, family = psutil.Process(), set()
    while os.getppid() == parent:
        with suppress(psutil.Error):
            family |= {p for p in psutil.Process(parent).children(recursive=True) if p != me}
        family = {process for process in family if process.is_running()}
        time.sleep(_NAP)
    mark = f"{parent}:{me.pid}"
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
    main(int(sys.argv[1]))
