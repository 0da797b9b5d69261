"""The ranges that settings and saved files share. msgspec checks them."""

import copyreg
import functools
from typing import Annotated, Any

from msgspec import Meta


def _reduce(meta: Meta) -> tuple[Any, ...]:
    """A user's settings class goes whole to a worker, with these, which msgspec can't pickle."""
    return functools.partial(Meta, **dict(meta.__rich_repr__())), ()


copyreg.pickle(Meta, _reduce)

MOST_AGENTS = 1024

Count = Annotated[int, Meta(ge=1)]
Natural = Annotated[int, Meta(ge=0)]
Positive = Annotated[float, Meta(gt=0)]
Weight = Annotated[float, Meta(ge=0)]
Fraction = Annotated[float, Meta(ge=0, le=1)]
Floor = Annotated[float, Meta(gt=0, le=1)]
Width = Annotated[int, Meta(ge=1, le=16384)]
Widths = Annotated[tuple[Width, ...], Meta(max_length=32)]
Stack = Annotated[int, Meta(ge=1, le=256)]
Seconds = Annotated[float, Meta(gt=0, le=1e6)]
Side = Annotated[int, Meta(ge=8, le=256)]
Span = Annotated[int, Meta(ge=1, le=1000)]
