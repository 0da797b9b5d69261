"""How briskrl fails."""

import difflib
import errno
import importlib.util
import logging
import os
import reprlib
import traceback
from collections.abc import Iterable

from briskrl.core.secrets import scrubbed


class InputError(ValueError):
    """What the user asked for can't be done. The message names the cause; the exit status is 2."""

    def __str__(self) -> str:
        return scrubbed(super().__str__())


class RunError(RuntimeError):
    """A run that had started failed. The exit status is 1."""

    def __str__(self) -> str:
        return scrubbed(super().__str__())


class EnvFault(RunError):
    """An environment broke. The message says in which instance, and at which step."""


class WorkerLost(RunError):
    """A worker died or hung. What the learner holds is still sound."""


class Diverged(RunError):
    """The weights are no longer of use, and must not be saved."""


class Hung(BaseException):
    """Is raised inside an environment that has hung, whose own handlers must let it pass."""


class Terminated(SystemExit):
    """We were told to stop. Any other SystemExit comes from the user's code."""


_NEAR = 0.66  # how alike two names must be, for one to be suggested for the other
HUNG_STATUS = 124
"""With which a worker exits, if an environment has hung where no exception can reach it."""
FAULTS = (Exception, Hung, SystemExit)
MALFORMED = (ArithmeticError, AttributeError, LookupError, RecursionError, TypeError, ValueError)
"""What reading a tree raises, if it has not the shape that was written."""


def unknown(kind: str, name: str, known: Iterable[str]) -> InputError:
    """The error for a name that isn't known, with the nearest ones that are."""
    by_lower = {option.lower(): option for option in known}
    near = difflib.get_close_matches(name.lower(), by_lower, n=1, cutoff=_NEAR)
    message = f"unknown {kind} {name!r}."
    if near:
        message += f" Did you mean {by_lower[near[0]]!r}?"
    if len(by_lower) <= 10 or (not near and len(by_lower) <= 60):
        message += f" Choose from: {', '.join(by_lower.values())}."
    return InputError(message)


def raised(where: str, error: BaseException) -> BaseException:
    """The error for one of the user's code's FAULTS, with its traceback."""
    if isinstance(error, Terminated | EnvFault):
        return error
    if isinstance(error, InputError | RunError):
        return (Diverged if isinstance(error, Diverged) else EnvFault)(f"{where}: {error}")
    if isinstance(error, Hung):
        stack = "".join(traceback.format_tb(error.__traceback__)[:-1]).rstrip()
        return EnvFault(f"{where}: {error} It hung at:\n{stack}")
    return EnvFault(f"{where}:\n{''.join(traceback.format_exception(error)).rstrip()}")


def ending(status: int) -> str:
    """How a process ended, in words."""
    return f"was killed by signal {-status}" if status < 0 else f"exited with status {status}"


def short_repr(value: object) -> str:
    return " ".join(reprlib.repr(value).split())


def brief(message: str) -> str:
    """One line, without any traceback."""
    first, *others = scrubbed(message).strip().splitlines() or [""]
    return " ".join([first, *others[-1:]])[:500]


def is_out_of_room(message: str) -> bool:
    """Goes by the text, which is all that is left of an error in another process."""
    return any(os.strerror(code) in message for code in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG))


def installed(package: str) -> str | None:
    """Its version."""
    from importlib import metadata

    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return None


def require_torch(what: str) -> None:
    """The light install has none."""
    if not importlib.util.find_spec("torch"):
        raise InputError(f"{what} needs PyTorch, which is not installed. Run: pip install torch")


def require_extra(what: str, extra: str, *modules: str) -> None:
    if missing := [name for name in modules if not importlib.util.find_spec(name)]:
        raise InputError(
            f"{what} needs {' and '.join(missing)}. Install briskrl's `{extra}` extra."
        )


def warn(message: str) -> None:
    """Goes to standard error even in a quiet run, unless the caller has set logging up."""
    logging.getLogger("briskrl").warning("briskrl: warning: %s", scrubbed(message))
