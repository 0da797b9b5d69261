"""The `rng` of a compiled environment: a NumPy `Generator`, with the methods that Numba lacks."""

from typing import Any

import numpy as np
from numba import types
from numba.core import cgutils
from numba.extending import overload_method, register_model
from numba.np.random.generator_core import NumPyRandomGeneratorTypeModel

from briskrl.kernels.simd import intrinsic

_cgutils: Any = cgutils  # these have no annotations
_method: Any = overload_method
_Numbas: Any = types.NumPyRandomGeneratorType
# As they begin NumPy's `bitgen_t`.
_MEMBERS = ("state", "fnptr_next_uint64", "fnptr_next_uint32", "fnptr_next_double")


class _Generator(_Numbas):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__("rng")
        self.name = "rng"


register_model(_Generator)(NumPyRandomGeneratorTypeModel)


def address_of_bits(bits: np.random.BitGenerator) -> int:
    return int(bits.ctypes.bit_generator.value)


@intrinsic
def generator_at(typing: Any, address: Any) -> Any:
    """Takes the result of `address_of_bits`. The bit generator must outlive it."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        words = builder.inttoptr(arguments[0], _cgutils.intp_t.as_pointer())
        generator = _cgutils.create_struct_proxy(signature.return_type)(context, builder)
        bits = _cgutils.create_struct_proxy(types.npy_bitgen)(context, builder)
        for k, name in enumerate(_MEMBERS):
            setattr(bits, name, builder.load(_cgutils.gep(builder, words, k)))
        generator.bit_generator = bits._getvalue()
        return generator._getvalue()

    return _Generator()(types.intp), emit


@intrinsic
def _plain(typing: Any, rng: Any) -> Any:
    """The same generator, with Numba's own methods."""
    return types.npy_rng(rng), lambda context, builder, signature, arguments: arguments[0]


def _is_none(kind: Any) -> bool:
    return kind is None or isinstance(kind, types.NoneType | types.Omitted)


def _has_several(*kinds: Any) -> bool:
    return any(isinstance(kind, types.Array | types.BaseTuple | types.List) for kind in kinds)


@_method(_Generator, "integers")
def _integers(rng, low, high=None, size=None, dtype=np.int64, endpoint=False):  # type: ignore[no-untyped-def]
    if _is_none(high):
        return lambda rng, low, high=None, size=None, dtype=np.int64, endpoint=False: _plain(
            rng
        ).integers(0, np.int64(low), size, dtype, endpoint)
    return lambda rng, low, high=None, size=None, dtype=np.int64, endpoint=False: _plain(
        rng
    ).integers(np.int64(low), np.int64(high), size, dtype, endpoint)


@_method(_Generator, "uniform")
def _uniform(rng, low=0.0, high=1.0, size=None):  # type: ignore[no-untyped-def]
    def each(rng, low=0.0, high=1.0, size=None):  # type: ignore[no-untyped-def]
        span = np.asarray(high) - np.asarray(low)
        return np.asarray(low) + span * rng.random(span.shape if size is None else size)

    if _has_several(low, high):
        return each
    return lambda rng, low=0.0, high=1.0, size=None: _plain(rng).uniform(low, high, size)


@_method(_Generator, "normal")
def _normal(rng, loc=0.0, scale=1.0, size=None):  # type: ignore[no-untyped-def]
    def each(rng, loc=0.0, scale=1.0, size=None):  # type: ignore[no-untyped-def]
        mean, deviation = np.asarray(loc), np.asarray(scale)
        shape = (mean + deviation).shape if size is None else size
        return mean + deviation * rng.standard_normal(shape)

    if _has_several(loc, scale):
        return each
    return lambda rng, loc=0.0, scale=1.0, size=None: _plain(rng).normal(loc, scale, size)


@_method(_Generator, "choice")
def _choice(rng, a, size=None, replace=True, p=None):  # type: ignore[no-untyped-def]
    def element(rng, a, size=None, replace=True, p=None):  # type: ignore[no-untyped-def]
        return np.asarray(a)[rng.choice(len(a), size, replace, p)]

    def index(rng, a, size=None, replace=True, p=None):  # type: ignore[no-untyped-def]
        if p is None:
            return rng.integers(a)
        if len(p) != a:
            raise ValueError("a and p must have the same size")
        sums = np.cumsum(np.asarray(p))
        if not abs(sums[-1] - 1) < 1e-4:
            raise ValueError("probabilities do not sum to 1")
        return np.sum(sums <= rng.random() * sums[-1])

    def indices(rng, a, size=None, replace=True, p=None):  # type: ignore[no-untyped-def]
        drawn, is_taken = np.empty(size, np.int64), np.zeros(0 if replace else a, np.bool_)
        possible = a if p is None else np.count_nonzero(np.asarray(p))
        if drawn.size > possible and not replace:
            raise ValueError("cannot take a larger sample than the population without replacement")
        for k in range(drawn.size):
            pick = rng.choice(a, None, True, p)
            while not replace and is_taken[pick]:
                pick = rng.choice(a, None, True, p)
            drawn.flat[k], is_taken[pick : pick + 1] = pick, True
        return drawn

    return element if _has_several(a) else index if _is_none(size) else indices
