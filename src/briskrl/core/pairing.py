"""Whether an objective's gradient kernel still stands for its loss.

An objective states the checksum of the loss that its kernel was tested against. If the loss is
edited or overridden, the checksum differs, and the loss itself runs.
"""

import linecache
import zlib
from types import FunctionType


def loss_checksum(objective: type) -> int:
    """Of the source of `loss`, and of the objective's methods and plain functions that it calls.

    A distribution has its own pair of `measure` methods, which only the tests hold equal.
    """
    checksum, functions = 0, [getattr(objective, "loss", None)]
    for function in functions:
        if not isinstance(function, FunctionType):
            continue
        code = function.__code__
        last = max(end or 0 for _, end, _, _ in code.co_positions())
        lines = linecache.getlines(code.co_filename)[code.co_firstlineno - 1 : last]
        checksum = zlib.crc32("".join(lines).encode(), checksum)
        for name in code.co_names:
            called = getattr(objective, name, function.__globals__.get(name))
            if isinstance(called, FunctionType) and called not in functions:
                functions.append(called)
    return checksum


def why_no_kernel(objective: type) -> str | None:
    if not hasattr(objective, "gradient"):
        return f"{objective.__name__} has no gradient kernel"
    if getattr(objective, "loss_checksum", None) != loss_checksum(objective):
        return f"the loss of {objective.__name__} is not the one that its kernel was written for"
    return None
