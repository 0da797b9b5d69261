"""The version of a run folder's format, which each of its files states."""

from briskrl.core.errors import InputError

FORMAT = 3


def require_readable(version: object, what: str = "it") -> None:
    if version not in range(1, FORMAT + 1):
        is_newer = isinstance(version, int) and version > FORMAT
        raise InputError(
            f"{what} has format {version!r:.20}, and this briskrl reads up to {FORMAT}."
            + " It needs a newer briskrl." * is_newer
        )
