"""How briskrl fails."""

import difflib
import traceback
from collections.abc import Iterable


class InputError(ValueError):
    """What the user asked for can't be done. The message names the cause; the exit status is 2."""


class RunError(RuntimeError):
    """A run that had started failed. The exit status is 1."""


class WorkerLost(RunError):
    """A worker died or hung. What the learner holds is still sound."""


def unknown(kind: str, name: str, known: Iterable[str]) -> InputError:
    """The error for a name that isn't known, with the nearest ones that are."""
    by_lower = {option.lower(): option for option in known}
    near = difflib.get_close_matches(name.lower(), by_lower, n=1, cutoff=0.5)
    message = f"unknown {kind} {name!r}."
    if near:
        message += f" Did you mean {by_lower[near[0]]!r}?"
    if len(by_lower) <= 10 or (not near and len(by_lower) <= 60):
        message += f" Choose from: {', '.join(by_lower.values())}."
    return InputError(message)


def raised(where: str, error: Exception) -> RunError:
    """The error for an exception in the user's code, with its traceback."""
    if isinstance(error, InputError | RunError):
        return RunError(f"{where}: {error}")
    return RunError(f"{where}:\n{''.join(traceback.format_exception(error)).rstrip()}")
