"""The process of one of several seeds. Its first argument is how many share the machine."""

import os
import signal
import sys
import threading

from briskrl.cli.main import main
from briskrl.pools.machine import share_machine


def _die_with_parent() -> None:
    os.read(0, 1)  # returns only when the parent's end closes
    os.killpg(0, signal.SIGKILL)


if __name__ == "__main__":
    share_machine(int(sys.argv.pop(1)))
    threading.Thread(target=_die_with_parent, daemon=True).start()
    main()
