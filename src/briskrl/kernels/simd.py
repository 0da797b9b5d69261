"""SIMD vectors: floats held in one or more registers, which Numba has no type for.

LLVM maps them onto whatever the processor has. Arrays are contiguous float32, and are indexed as if
flat. Indices are not checked.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir  # type: ignore[import-untyped]
from numba import types
from numba.core.registry import cpu_target
from numba.extending import intrinsic as _intrinsic
from numba.extending import models, register_model

intrinsic: Callable[[Any], Callable[..., Any]] = _intrinsic  # callers leave out `typing`

VECTOR = 16  # floats
# Four rows of sums must fit in the registers, and AVX-512 has four times AVX2's room.
_FEATURES = cpu_target.target_context.codegen().magic_tuple()[2]
WIDE_VECTOR = 4 * VECTOR if "+avx512f" in _FEATURES else VECTOR
SIDE = 16 if "+avx512f" in _FEATURES else 8  # of a square whose rows are one register each


class _Vector(types.Type):
    def __init__(self, count: int) -> None:
        super().__init__(f"{count} floats")
        self.count = count


def _vector(count: int) -> Any:
    return ir.VectorType(ir.FloatType(), count)


@register_model(_Vector)
class _Model(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, _vector(kind.count))  # type: ignore[no-untyped-call]


def _address(context: Any, builder: Any, kind: Any, array: Any, index: Any) -> Any:
    return builder.gep(context.make_array(kind)(context, builder, array).data, [index])


def _picks(indices: list[int]) -> Any:
    return ir.Constant(ir.VectorType(ir.IntType(32), len(indices)), indices)


@intrinsic
def zeros(typing: Any) -> Any:
    return _Vector(VECTOR)(), lambda *_: ir.Constant(_vector(VECTOR), None)


@intrinsic
def wide_zeros(typing: Any) -> Any:
    return _Vector(WIDE_VECTOR)(), lambda *_: ir.Constant(_vector(WIDE_VECTOR), None)


@intrinsic
def count_of(typing: Any, vector: Any) -> Any:
    return types.intp(vector), lambda context, *_: context.get_constant(types.intp, vector.count)


@intrinsic
def load(typing: Any, array: Any, start: Any, like: Any) -> Any:
    """As many floats as `like` has."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address = _address(context, builder, array, *arguments[:2])
        return builder.load(builder.bitcast(address, _vector(like.count).as_pointer()), align=4)

    return like(array, types.intp, like), emit


@intrinsic
def store(typing: Any, array: Any, start: Any, vector: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        address = _address(context, builder, array, *arguments[:2])
        pointer = builder.bitcast(address, _vector(vector.count).as_pointer())
        builder.store(arguments[2], pointer, align=4)

    return types.void(array, types.intp, vector), emit


def _by_element(emit: Callable[..., Any]) -> Callable[..., Any]:
    def operation(typing: Any, left: Any, right: Any) -> Any:
        return left(left, left), lambda context, builder, signature, pair: emit(builder, *pair)

    return intrinsic(operation)


add = _by_element(lambda builder, a, b: builder.fadd(a, b, flags=("contract",)))
subtract = _by_element(lambda builder, a, b: builder.fsub(a, b))
multiply = _by_element(lambda builder, a, b: builder.fmul(a, b, flags=("contract",)))
divide = _by_element(lambda builder, a, b: builder.fdiv(a, b, flags=("arcp",)))
maximum = _by_element(lambda builder, a, b: builder.select(builder.fcmp_ordered(">", a, b), a, b))


@intrinsic
def add_product(typing: Any, array: Any, index: Any, vector: Any, total: Any) -> Any:
    """`total + array[index] * vector`."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        number = builder.load(_address(context, builder, array, *arguments[:2]))
        blank = ir.Constant(_vector(vector.count), ir.Undefined)
        first = builder.insert_element(blank, number, ir.IntType(32)(0))
        factor = builder.shuffle_vector(first, blank, _picks([0] * vector.count))
        product = builder.fmul(factor, arguments[2], flags=("contract",))
        return builder.fadd(arguments[3], product, flags=("contract",))

    return vector(array, types.intp, vector, vector), emit


@intrinsic
def transpose_square(typing: Any, source: Any, start: Any, target: Any, target_start: Any) -> Any:
    """Copies SIDE rows by SIDE columns from one matrix to another, transposed."""
    pointer = _vector(SIDE).as_pointer()

    def rows(context: Any, builder: Any, kind: Any, array: Any, first: Any) -> list[Any]:
        matrix = context.make_array(kind)(context, builder, array)
        width = builder.extract_value(matrix.shape, 1)
        starts = (builder.add(first, builder.mul(width, width.type(k))) for k in range(SIDE))
        return [builder.bitcast(builder.gep(matrix.data, [at]), pointer) for at in starts]

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        square = [
            builder.load(at, align=4) for at in rows(context, builder, source, *arguments[:2])
        ]
        # Each round swaps one bit of the row's number with that bit of the column's.
        for bit in (1 << n for n in range(SIDE.bit_length() - 1)):
            square = [
                builder.shuffle_vector(
                    square[i & ~bit],
                    square[i | bit],
                    _picks([SIDE * bool(j & bit) + (j & ~bit | i & bit) for j in range(SIDE)]),
                )
                for i in range(SIDE)
            ]
        for row, at in zip(square, rows(context, builder, target, *arguments[2:]), strict=True):
            builder.store(row, at, align=4)

    return types.void(source, types.intp, target, types.intp), emit
