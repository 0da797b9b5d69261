"""Two things that a `step` often does, and that Numba lacks. Importing this adds them."""

from typing import Any

import numpy as np
from numba import types
from numba.extending import overload

_overload: Any = overload  # which has no annotations


def _float_of_flag(x: Any) -> Any:
    return (lambda x: 1.0 if x else 0.0) if isinstance(x, types.Boolean) else None


def _clip_of_number(a: Any, a_min: Any, a_max: Any) -> Any:
    are_numbers = all(isinstance(each, types.Number) for each in (a, a_min, a_max))
    return (lambda a, a_min, a_max: min(max(a, a_min), a_max)) if are_numbers else None


_overload(float, strict=False)(_float_of_flag)
_overload(np.clip, strict=False)(_clip_of_number)
