"""The user's `--env-arg` values, for a game that we open ourselves."""

from typing import Any, TypeVar

import msgspec

from briskrl.core.errors import InputError, unknown

Described = TypeVar("Described", bound=msgspec.Struct)


def with_arguments(
    kind: type[Described], known: dict[str, Any], arguments: dict[str, Any], family: str, name: str
) -> Described:
    """The first field of `kind` says which game it is, and is no argument."""
    for key in arguments:
        if key not in kind.__struct_fields__[1:]:
            raise unknown(f"{family} argument", key, kind.__struct_fields__[1:])
    try:
        return msgspec.convert(known | arguments, kind)
    except msgspec.ValidationError as error:
        raise InputError(f"bad argument for {name}: {error}.") from error
