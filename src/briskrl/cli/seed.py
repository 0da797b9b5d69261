"""The process of one of several seeds. Its first arguments are its parent, and how many seeds
share the machine.
"""

import sys

from briskrl.cli.main import main
from briskrl.core.processes import die_with
from briskrl.pools.machine import share_machine

if __name__ == "__main__":
    die_with(int(sys.argv.pop(1)))
    share_machine(int(sys.argv.pop(1)))
    main()
