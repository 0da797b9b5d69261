"""The process of one of several seeds. Its first arguments are its parent, how many seeds
share the machine, and the id of any command that overwrites them.
"""

import sys

from briskrl.cli.main import main
from briskrl.system.machine import share_machine
from briskrl.system.processes import die_with

if __name__ == "__main__":
    die_with(int(sys.argv.pop(1)))
    share_machine(int(sys.argv.pop(1)))
    main(overwrite_id=sys.argv.pop(1))
