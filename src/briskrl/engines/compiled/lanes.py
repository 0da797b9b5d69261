"""Sixteen floats held in vector registers, which Numba has no type for.

LLVM maps them onto whatever the processor has. Indices are not checked.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir  # type: ignore[import-untyped]
from numba import types
from numba.extending import intrinsic as _intrinsic
from numba.extending import models, register_model

intrinsic: Callable[[Any], Callable[..., Any]] = _intrinsic  # callers leave out `typing`

LANES = 16
_VECTOR = ir.VectorType(ir.FloatType(), LANES)


class _Lanes(types.Type):
    pass


@register_model(_Lanes)
class _Model(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, _VECTOR)  # type: ignore[no-untyped-call]


_LANES = _Lanes("lanes")


def _address(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    array = context.make_array(signature.args[0])(context, builder, arguments[0])
    return builder.gep(array.data, [arguments[1]])


@intrinsic
def zeros(typing: Any) -> Any:
    return _LANES(), lambda *_: ir.Constant(_VECTOR, None)


@intrinsic
def load(typing: Any, array: Any, start: Any) -> Any:
    """From a contiguous float32 array, indexed as if flat."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address = _address(context, builder, signature, arguments)
        return builder.load(builder.bitcast(address, _VECTOR.as_pointer()), align=4)

    return _LANES(array, types.intp), emit


@intrinsic
def store(typing: Any, array: Any, start: Any, lanes: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        address = _address(context, builder, signature, arguments)
        builder.store(arguments[2], builder.bitcast(address, _VECTOR.as_pointer()), align=4)

    return types.void(array, types.intp, _LANES), emit


@intrinsic
def add(typing: Any, left: Any, right: Any) -> Any:
    return _LANES(_LANES, _LANES), lambda context, builder, signature, pair: builder.fadd(*pair)


@intrinsic
def add_product(typing: Any, array: Any, index: Any, lanes: Any, total: Any) -> Any:
    """`total + array[index] * lanes`."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        number = builder.load(_address(context, builder, signature, arguments))
        blank, first = ir.Constant(_VECTOR, ir.Undefined), ir.IntType(32)(0)
        everywhere = ir.Constant(ir.VectorType(first.type, LANES), None)
        factor = builder.shuffle_vector(
            builder.insert_element(blank, number, first), blank, everywhere
        )
        product = builder.fmul(factor, arguments[2], flags=("contract",))
        return builder.fadd(arguments[3], product, flags=("contract",))

    return _LANES(array, types.intp, _LANES, _LANES), emit
